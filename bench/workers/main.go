package main

import (
	measure "bench/common"
)

func main() {
	jobs, results := make(chan int), make(chan int)
	for range 4 {
		go func() {
			for n := range jobs {
				results <- n * n
			}
		}()
	}
	measure.TimeEach(500000, func(count int) {
		go func() {
			for n := 1; n <= count; n++ {
				jobs <- n
			}
			close(jobs)
		}()
		sum := 0
		for range count {
			sum += <-results
		}
		measure.Check(sum == count*(count+1)*(2*count+1)/6)
	})
}
