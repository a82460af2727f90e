package main

import (
	measure "bench/common"
)

const size = 8192

func main() {
	chunks, done := make(chan string, 16), make(chan int)
	go func() {
		bytes := 0
		for chunk := range chunks {
			bytes += len(chunk)
		}
		done <- bytes
	}()
	measure.TimeEach(200000, func(count int) {
		source := make([]byte, 2*size)
		for i := range count {
			chunks <- string(source[i%size : i%size+size])
		}
		close(chunks)
		measure.Check(<-done == count*size)
	})
}
