package main

import (
	"fmt"
	"time"

	measure "bench/common"
)

func main() {
	count, start := measure.Scaled(500), time.Now()
	for range count {
		time.Sleep(time.Millisecond)
	}
	fmt.Println(float64(time.Since(start)/time.Duration(count) - time.Millisecond))
}
