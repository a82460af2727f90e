// With BENCH_CERT and BENCH_KEY set, the stream is TLS.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"

	measure "bench/common"
)

const chunkKiB = 64

var cert, key = os.Getenv("BENCH_CERT"), os.Getenv("BENCH_KEY")

func must[T any](value T, err error) T {
	measure.Check(err == nil)
	return value
}

func send(address string, chunks int) {
	conn := must(net.Dial("tcp", address))
	if cert != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(cert)))
		conn = tls.Client(conn, &tls.Config{ServerName: "localhost", RootCAs: roots})
	}
	chunk := make([]byte, chunkKiB*1024)
	for i := 0; i < chunks; i++ {
		must(conn.Write(chunk))
	}
	conn.Close()
}

func main() {
	measure.TimeEach(1<<21, func(kibibytes int) {
		chunks := kibibytes / chunkKiB
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		go send(listener.Addr().String(), chunks)
		conn := must(listener.Accept())
		if cert != "" {
			identity := must(tls.LoadX509KeyPair(cert, key))
			conn = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{identity}})
		}
		buffer, total := make([]byte, 256*1024), 0
		for count, err := 0, error(nil); err == nil; total += count {
			count, err = conn.Read(buffer)
		}
		measure.Check(total == chunks*chunkKiB*1024)
	})
}
