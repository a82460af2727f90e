// The group does what errgroup.WithContext does, with the standard library alone.
package main

import (
	"context"
	"sync"
	"time"

	measure "bench/common"
)

func handle(ctx context.Context, request int) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var parts [3]int
	var group sync.WaitGroup
	for i := range parts {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			if err := ctx.Err(); err != nil {
				cancel(err)
				return
			}
			parts[i] = request + i + 1
		}(i)
	}
	group.Wait()
	return parts[0] + parts[1] + parts[2], context.Cause(ctx)
}

func main() {
	measure.TimeEach(200000, func(count int) {
		for request := 1; request <= count; request++ {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			sum, err := handle(ctx, request)
			cancel()
			measure.Check(err == nil && sum == 3*request+6)
		}
	})
}
