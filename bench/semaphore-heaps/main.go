package main

import (
	measure "bench/common"
	"runtime"
	"sync"
	"sync/atomic"
)

const tasks = 100

func main() {
	permits := make(chan struct{}, 8)
	var total atomic.Int64
	measure.TimeEach(500000, func(count int) {
		var done sync.WaitGroup
		for range tasks {
			done.Go(func() {
				for range count / tasks {
					permits <- struct{}{}
					runtime.Gosched()
					total.Add(1)
					<-permits
				}
			})
		}
		done.Wait()
		measure.Check(total.Load() == int64(count/tasks*tasks))
	})
}
