package main

import (
	measure "bench/common"
	"sync"
)

var group sync.WaitGroup

func work() { group.Done() }

func main() {
	measure.TimeEach(1000000, func(count int) {
		group.Add(count)
		for range count {
			go work()
		}
		group.Wait()
	})
}
