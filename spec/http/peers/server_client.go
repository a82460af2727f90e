// Go's net/http as a client of server_peers_spec.lua's server: server_client URL FOLDER [CA_FILE].
// It prints nothing unless something is wrong.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"
)

var base = os.Args[1]
var transport = &http.Transport{ExpectContinueTimeout: time.Hour, MaxIdleConnsPerHost: 20}
var client = &http.Client{Transport: transport}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect[T comparable](got, wanted T) {
	if got != wanted {
		panic(fmt.Sprintf("got %.200v, wanted %.200v", got, wanted))
	}
}

// Returns the status, a space and the body.
func ask(method, path string, body io.Reader, headers ...string) string {
	request := must(http.NewRequest(method, base+path, body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply := must(client.Do(request))
	defer reply.Body.Close()
	return fmt.Sprint(reply.StatusCode, " ", string(must(io.ReadAll(reply.Body))))
}

func bodies() {
	long := strings.Repeat("0123456789", 300000)
	expect(ask("POST", "/echo", strings.NewReader(long)), "200 "+long)
	expect(ask("POST", "/echo", io.MultiReader(strings.NewReader(long))), "200 "+long) // Chunked.
	expect(ask("POST", "/echo", strings.NewReader("x"), "Expect", "100-continue"), "200 x")
	tooLong := bytes.NewReader(make([]byte, 8<<20+1))
	expect(ask("POST", "/echo", tooLong, "Expect", "100-continue")[:3], "413")
	expect(ask("HEAD", "/stream", nil), "200 ")
	expect(ask("GET", "/stream", nil), "200 one two")
	expect(ask("DELETE", "/stream", nil)[:3], "405")
}

func forms() {
	encoded := url.Values{"name": {"a&b é"}}.Encode()
	const kind = "application/x-www-form-urlencoded"
	expect(ask("POST", "/form", strings.NewReader(encoded), "Content-Type", kind), "200 a&b é")
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	form.WriteField("name", "two\r\nlines")
	must(form.CreateFormFile("file", `say "hi".txt`)).Write([]byte("data"))
	form.Close()
	reply := ask("POST", "/form", &body, "Content-Type", form.FormDataContentType())
	expect(reply, "200 two\r\nlines say \"hi\".txt data")
}

func files() {
	text := string(must(os.ReadFile(os.Args[2] + "/net.md")))
	expect(ask("GET", "/static/net.md", nil), "200 "+text)
	expect(ask("GET", "/static/net.md", nil, "Range", "bytes=5-20"), "206 "+text[5:21])
	now := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	expect(ask("GET", "/static/net.md", nil, "If-Modified-Since", now), "304 ")
}

func leaveEvents() {
	context, cancel := context.WithCancel(context.Background())
	reply := must(client.Do(must(http.NewRequestWithContext(context, "GET", base+"/events", nil))))
	expect(must(bufio.NewReader(reply.Body).ReadString('\n')), "data: first\n")
	cancel()
	expect(ask("GET", "/left", nil), "200 canceled")
}

func crowd() {
	var group sync.WaitGroup
	for i := 0; i < 20; i++ {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			for j := 0; j < 50; j++ {
				text := fmt.Sprint(i, "/", j)
				expect(ask("POST", "/echo", strings.NewReader(text)), "200 "+text)
			}
		}(i)
	}
	group.Wait()
}

func main() {
	if len(os.Args) > 3 {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile(os.Args[3])))
		transport.ForceAttemptHTTP2 = true
	}
	expect(ask("GET", "/peer", nil), ask("GET", "/peer", nil)) // One connection serves both.
	bodies()
	forms()
	files()
	leaveEvents()
	crowd()
}
