package main

import (
	measure "bench/common"
	"sync"
)

const callers = 100

type user struct {
	id   int
	name string
}

type greeting struct {
	id   int
	text string
}

func run(u user) greeting {
	result := make(chan greeting, 1)
	go func() { result <- greeting{u.id, "hello, " + u.name} }()
	return <-result
}

func main() {
	measure.TimeEach(300000, func(count int) {
		var done sync.WaitGroup
		for range callers {
			done.Go(func() {
				for id := range count / callers {
					measure.Check(run(user{id, "ada"}).id == id)
				}
			})
		}
		done.Wait()
	})
}
