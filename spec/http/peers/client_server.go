// client_server CERT KEY: serves HTTP/1.1, and HTTP/2 over TLS, until its input ends. It prints the
// two URLs.
package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// Each request for /hold sends here once it has arrived, and again once it has been canceled.
var events = make(chan string, 1000)

func number(request *http.Request, name string) int {
	value, _ := strconv.Atoi(request.FormValue(name))
	return value
}

// Line n of the body is n in 15 digits.
func count(writer io.Writer, request *http.Request) {
	var block []byte
	for i, lines := 1, number(request, "lines"); i <= lines; i++ {
		block = fmt.Appendf(block, "%015d\n", i)
		if i%1024 == 0 || i == lines {
			writer.Write(block)
			block = block[:0]
		}
	}
}

func main() {
	http.HandleFunc("/echo", func(writer http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		time.Sleep(time.Duration(number(request, "delay")) * time.Microsecond)
		writer.Header().Set("X-Method", request.Method)
		writer.Header().Set("X-Peer", request.RemoteAddr)
		writer.Header().Set("X-Token", request.Header.Get("X-Token"))
		writer.Write(body)
	})
	http.HandleFunc("/count", func(writer http.ResponseWriter, request *http.Request) {
		count(writer, request)
	})
	http.HandleFunc("/gzip", func(writer http.ResponseWriter, request *http.Request) {
		if !strings.Contains(request.Header.Get("Accept-Encoding"), "gzip") {
			http.Error(writer, "gzip was not asked for", http.StatusNotAcceptable)
			return
		}
		writer.Header().Set("Content-Encoding", "gzip")
		packer, _ := gzip.NewWriterLevel(writer, gzip.BestSpeed)
		count(packer, request)
		packer.Close()
	})
	http.HandleFunc("/abort", func(writer http.ResponseWriter, request *http.Request) {
		count(writer, request)
		writer.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	http.HandleFunc("/hold", func(writer http.ResponseWriter, request *http.Request) {
		events <- "arrived"
		<-request.Context().Done()
		events <- "canceled"
	})
	http.HandleFunc("/event", func(writer http.ResponseWriter, request *http.Request) {
		io.WriteString(writer, <-events)
	})
	http.Handle("/moved", http.RedirectHandler("/echo", http.StatusTemporaryRedirect))

	log.SetOutput(io.Discard)
	plain, _ := net.Listen("tcp", "127.0.0.1:0")
	secure, _ := net.Listen("tcp", "127.0.0.1:0")
	go http.Serve(plain, nil)
	go http.ServeTLS(secure, nil, os.Args[1], os.Args[2])
	fmt.Printf("http://%s\nhttps://%s\n", plain.Addr(), secure.Addr())
	io.Copy(io.Discard, os.Stdin)
}
