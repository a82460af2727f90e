package main

import (
	"bytes"
	"fmt"
	"net"
)

const header = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 62\r\n\r\n"

var blankLine = []byte("\r\n\r\n")

// Its buffers are far smaller than bufio's, to show Go at its leanest.
func respond(conn net.Conn) {
	defer conn.Close()
	input, length := make([]byte, 256), 0
	output := []byte(header)
	for {
		head, rest, found := bytes.Cut(input[:length], blankLine)
		if found {
			output = append(output[:len(header)], head...)
			if _, err := conn.Write(output); err != nil {
				return
			}
			length = copy(input, rest)
			continue
		}
		if length == len(input) {
			input = append(input, make([]byte, length)...)
		}
		count, err := conn.Read(input[length:])
		if err != nil {
			return
		}
		length += count
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Println(listener.Addr())
	for {
		conn, err := listener.Accept()
		if err != nil {
			panic(err)
		}
		go respond(conn)
	}
}
