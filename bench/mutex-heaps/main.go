package main

import (
	measure "bench/common"
	"runtime"
	"sync"
)

const goroutines = 100

func main() {
	runtime.GOMAXPROCS(2) // On one P, nothing contends.
	var mutex sync.Mutex
	total := 0
	measure.TimeEach(1000000, func(count int) {
		var done sync.WaitGroup
		for range goroutines {
			done.Go(func() {
				for range count / goroutines {
					mutex.Lock()
					total++
					mutex.Unlock()
				}
			})
		}
		done.Wait()
		measure.Check(total == count)
	})
}
