package netcheck

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	clientHeader = "Client"
	// largeBody takes many full segments each way, and largeDatagram several fragments.
	largeBody     = 128 << 10
	largeDatagram = 4000
)

// Serve echoes HTTP bodies and datagrams at address, until the process is told to stop.
func Serve(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	datagrams, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	go echoDatagrams(datagrams)
	server, ended := &http.Server{Handler: http.HandlerFunc(echoBody), ReadTimeout: time.Minute}, make(chan error, 2)
	go func() { ended <- server.Serve(listener) }()
	go func() {
		awaitSignal()
		ended <- nil
	}()
	return <-ended
}

func awaitSignal() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, largeBody)) // A short echo tells the client.
	client, _, _ := net.SplitHostPort(r.RemoteAddr)          // net/http has made it.
	w.Header().Set(clientHeader, client)
	_, _ = w.Write(body) // The client sees a failure.
}

func echoDatagrams(conn net.PacketConn) {
	buffer := make([]byte, largeDatagram)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(buffer[:n], from) // The client sees a loss.
	}
}
