package main

import (
	measure "bench/common"
	"fmt"
)

const writers = 8

func main() {
	log := make(chan string, 256)
	measure.TimeEach(1000000, func(count int) {
		for writer := 1; writer <= writers; writer++ {
			go func() {
				for n := 1; n <= count/writers; n++ {
					log <- fmt.Sprintf("writer %d has done item %d", writer, n)
				}
			}()
		}
		for range count / writers * writers {
			measure.Check(len(<-log) >= 24)
		}
	})
}
