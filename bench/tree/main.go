package main

import (
	measure "bench/common"
)

func node(parent chan int, first, leaves int) {
	if leaves == 1 {
		parent <- first
		return
	}
	children, share, sum := make(chan int, 10), leaves/10, 0
	for child := range 10 {
		go node(children, first+child*share, share)
	}
	for range 10 {
		sum += <-children
	}
	parent <- sum
}

func main() {
	measure.TimeEach(1000000, func(leaves int) {
		root := make(chan int, 1)
		go node(root, 0, leaves)
		measure.Check(<-root == leaves*(leaves-1)/2)
	})
}
