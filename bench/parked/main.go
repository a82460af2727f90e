package main

import (
	measure "bench/common"
	"fmt"
	"sync"
)

var (
	gate    = make(chan int)
	arrived sync.WaitGroup
)

func wait() {
	arrived.Done()
	<-gate
}

func main() {
	count, before := measure.Scaled(1000000), measure.Resident()
	arrived.Add(count)
	for range count {
		go wait()
	}
	arrived.Wait()
	fmt.Println(float64(measure.Resident()-before) / float64(count))
}
