package main

import (
	measure "bench/common"
)

func main() {
	measure.TimeEach(2000000, func(count int) {
		var cases [4]chan int
		for producer := range cases {
			ch := make(chan int)
			cases[producer] = ch
			go func() {
				for range count / 4 {
					ch <- 1
				}
			}()
		}
		sum := 0
		for range count {
			var value int
			select {
			case value = <-cases[0]:
			case value = <-cases[1]:
			case value = <-cases[2]:
			case value = <-cases[3]:
			}
			sum += value
		}
		measure.Check(sum == count)
	})
}
