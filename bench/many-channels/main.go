package main

import (
	measure "bench/common"
)

const channels = 2000

type record struct {
	id         int
	user, text string
}

func main() {
	inboxes, sums := make([]chan record, channels), make(chan int, channels)
	for i := range inboxes {
		inbox := make(chan record, 16)
		inboxes[i] = inbox
		go func() {
			sum := 0
			for record := range inbox {
				sum += record.id
			}
			sums <- sum
		}()
	}
	measure.TimeEach(600000, func(count int) {
		rounds := count / channels
		for id := 1; id <= rounds; id++ {
			for _, inbox := range inboxes {
				inbox <- record{id, "ada", "hello, everyone"}
			}
		}
		for _, inbox := range inboxes {
			close(inbox)
			measure.Check(<-sums == rounds*(rounds+1)/2)
		}
	})
}
