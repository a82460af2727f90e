package main

import (
	"sync"

	measure "bench/common"
)

const subscribers = 2000

type record struct {
	id         int
	room, text string
}

func main() {
	var channels [subscribers]chan *record
	var sums [subscribers]int
	var finished sync.WaitGroup
	finished.Add(subscribers)
	for i := range channels {
		channels[i] = make(chan *record, 64)
		go func() {
			sum := 0
			for r := range channels[i] {
				sum += r.id
			}
			sums[i] = sum
			finished.Done()
		}()
	}
	measure.TimeEach(10000*subscribers, func(count int) {
		records := count / subscribers
		for id := 1; id <= records; id++ {
			r := &record{id, "lobby", "hello, everybody"}
			for _, ch := range channels {
				ch <- r
			}
		}
		for _, ch := range channels {
			close(ch)
		}
		finished.Wait()
		for _, sum := range sums {
			measure.Check(sum == records*(records+1)/2)
		}
	})
}
