package main

import (
	"sync"

	measure "bench/common"
)

func double(n int) int { return 2 * n }

const count = 500000

func main() {
	items := make([]int, measure.Scaled(count))
	for i := range items {
		items[i] = i
	}
	var results []int
	measure.TimeEach(count, func(int) {
		results = make([]int, len(items))
		var group sync.WaitGroup
		for i, item := range items {
			group.Add(1)
			go func(i, item int) {
				defer group.Done()
				results[i] = double(item)
			}(i, item)
		}
		group.Wait()
	})
	for i := range items {
		measure.Check(results[i] == 2*i)
	}
}
