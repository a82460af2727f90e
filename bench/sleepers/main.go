package main

import (
	measure "bench/common"
	"fmt"
	"sync"
	"time"
)

var group sync.WaitGroup

func sleeper() {
	for range 10 {
		time.Sleep(10 * time.Millisecond)
	}
	group.Done()
}

func main() {
	count, start := measure.Scaled(100000), measure.CPU()
	group.Add(count)
	for range count {
		go sleeper()
	}
	group.Wait()
	fmt.Println((measure.CPU() - start).Seconds() * 1000)
}
