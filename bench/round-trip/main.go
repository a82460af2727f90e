package main

import (
	measure "bench/common"
)

func main() {
	ping, pong := make(chan int), make(chan int)
	measure.TimeEach(2000000, func(count int) {
		go func() {
			for range count {
				pong <- <-ping + 1
			}
		}()
		n := 0
		for range count {
			ping <- n
			n = <-pong
		}
		measure.Check(n == count)
	})
}
