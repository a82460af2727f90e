package main

import (
	measure "bench/common"
	"sync"
)

const batch = 1000

var group sync.WaitGroup

func work() { group.Done() }

func main() {
	measure.TimeEach(3000000, func(count int) {
		for range count / batch {
			group.Add(batch)
			for range batch {
				go work()
			}
			group.Wait()
		}
	})
}
