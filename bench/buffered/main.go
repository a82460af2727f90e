package main

import (
	measure "bench/common"
)

func main() {
	measure.TimeEach(10000000, func(count int) {
		ch, sum := make(chan int, 1024), 0
		go func() {
			for n := 1; n <= count; n++ {
				ch <- n
			}
		}()
		for range count {
			sum += <-ch
		}
		measure.Check(sum == count*(count+1)/2)
	})
}
