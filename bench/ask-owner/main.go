package main

import (
	measure "bench/common"
	"sync"
)

const callers = 100

type request struct {
	n     int
	reply chan int
}

func main() {
	requests := make(chan request)
	go func() {
		for request := range requests {
			request.reply <- request.n + 1
		}
	}()
	measure.TimeEach(300000, func(count int) {
		var done sync.WaitGroup
		for range callers {
			done.Go(func() {
				for n := range count / callers {
					reply := make(chan int, 1)
					requests <- request{n, reply}
					measure.Check(<-reply == n+1)
				}
			})
		}
		done.Wait()
	})
}
