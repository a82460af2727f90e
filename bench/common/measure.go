// Package measure is what the Go programs of the workloads share. See measure.lua.
package measure

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"time"
)

// Scaled returns count, or less under `bench/run --quick`.
func Scaled(count int) int {
	scale, err := strconv.ParseFloat(os.Getenv("BENCH_SCALE"), 64)
	if err != nil {
		return count
	}
	return int(math.Ceil(float64(count) * scale))
}

// TimeEach calls fn with count scaled, and prints the real nanoseconds that it took for each.
func TimeEach(count int, fn func(count int)) {
	count = Scaled(count)
	start := time.Now()
	fn(count)
	fmt.Println(float64(time.Since(start)) / float64(count))
}

// Resident returns the bytes of this process that are in memory.
func Resident() int {
	var size, pages int
	text, err := os.ReadFile("/proc/self/statm")
	Check(err == nil)
	fmt.Sscan(string(text), &size, &pages)
	return pages * os.Getpagesize()
}

// Check ends the program unless ok.
func Check(ok bool) {
	if !ok {
		panic("wrong result")
	}
}
