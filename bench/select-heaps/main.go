package main

import (
	measure "bench/common"
)

const producers = 8

func main() {
	measure.TimeEach(1000000, func(count int) {
		var cases [producers]chan int
		each := count / producers
		for i := range cases {
			cases[i] = make(chan int, 16)
			go func() {
				for n := 1; n <= each; n++ {
					cases[i] <- n
				}
			}()
		}
		sum := 0
		for range each * producers {
			var n int
			select {
			case n = <-cases[0]:
			case n = <-cases[1]:
			case n = <-cases[2]:
			case n = <-cases[3]:
			case n = <-cases[4]:
			case n = <-cases[5]:
			case n = <-cases[6]:
			case n = <-cases[7]:
			}
			sum += n
		}
		measure.Check(sum == producers*each*(each+1)/2)
	})
}
