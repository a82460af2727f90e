package main

import (
	measure "bench/common"
)

func main() {
	first := make(chan int, 64)
	last := first
	for range 3 {
		input, output := last, make(chan int, 64)
		go func() {
			for n := range input {
				output <- n + 1
			}
			close(output)
		}()
		last = output
	}
	measure.TimeEach(1000000, func(count int) {
		go func() {
			for n := 1; n <= count; n++ {
				first <- n
			}
			close(first)
		}()
		sum := 0
		for n := range last {
			sum += n
		}
		measure.Check(sum == count*(count+7)/2)
	})
}
