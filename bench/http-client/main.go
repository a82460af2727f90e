package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	measure "bench/common"
)

// It has gmp's timeout, and keeps as many connections.
var client = &http.Client{
	Timeout:   30 * time.Second,
	Transport: &http.Transport{MaxIdleConnsPerHost: 100},
}

func work(count int) {
	for i := 1; i <= count; i++ {
		id := strconv.Itoa(i)
		request, err := http.NewRequest("GET", os.Args[1], nil)
		measure.Check(err == nil)
		request.Header.Set("User-Agent", "bench/1.0")
		request.Header.Set("Accept", "application/json")
		request.Header.Set("Accept-Language", "en")
		request.Header.Set("Authorization", "Bearer 0123456789abcdef")
		request.Header.Set("X-Request-Id", id)
		response, err := client.Do(request)
		measure.Check(err == nil)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		measure.Check(err == nil && response.StatusCode == 200 && string(body) == id)
		measure.Check(response.Header.Get("Content-Type") == "text/plain")
	}
}

func run(workers, count int) {
	var group sync.WaitGroup
	for i := 0; i < workers; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			work(count)
		}()
	}
	group.Wait()
}

func main() {
	workers := 50
	if len(os.Args) > 2 {
		workers, _ = strconv.Atoi(os.Args[2])
	}
	run(workers, 2)
	count, start := measure.Scaled(100000/workers), measure.CPU()
	run(workers, count)
	fmt.Println(float64(measure.CPU()-start) / float64(count*workers))
}
