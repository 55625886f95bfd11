// Package probe is both ends of the lab's test traffic. The server answers on one port number:
//
//	GET /            an Answer, as JSON
//	GET /bytes?n=N   N bytes
//	GET /header/H    the request's header H
//	POST /sink       the number of bytes received
//	UDP "who"        an Answer, as JSON
//	other UDP        the same datagram
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const question = "who"

// Answer tells who served a request, and whom it saw.
type Answer struct {
	Client netip.Addr `json:"client"`
	// Server is the name of the pod or host.
	Server string `json:"server"`
}

// Serve answers over TCP and UDP until ctx ends, and then finishes the requests it has begun.
func Serve(ctx context.Context, name, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	defer func() { _ = packets.Close() }()
	server := &http.Server{Handler: handler(name), ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(listener) }()
	go func() { failed <- serveUDP(name, packets.(*net.UDPConn)) }()
	log.Printf("%s is serving on %s", name, address)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		finishing, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return server.Shutdown(finishing)
	}
}

func answer(name string, client netip.AddrPort) []byte {
	text, _ := json.Marshal(Answer{Client: client.Addr().Unmap(), Server: name}) // An Answer always encodes.
	return append(text, '\n')
}

func handler(name string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		client, _ := netip.ParseAddrPort(r.RemoteAddr) // net/http has made it.
		_, _ = w.Write(answer(name, client))           // The client sees a failure.
	})
	mux.HandleFunc("/header/{name}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get(r.PathValue("name"))) // The client sees a failure.
	})
	block := make([]byte, 256<<10)
	mux.HandleFunc("/bytes", func(w http.ResponseWriter, r *http.Request) {
		left, err := strconv.Atoi(r.FormValue("n"))
		if err != nil || left < 0 {
			http.Error(w, "n must be a number of bytes", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(left))
		for ; left > 0 && err == nil; left -= len(block) {
			_, err = w.Write(block[:min(left, len(block))])
		}
	})
	mux.HandleFunc("/sink", func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body) // A short count tells the client.
		_, _ = fmt.Fprintln(w, n)
	})
	return mux
}

// serveUDP replies from the address that was asked, which on a host with several is not the
// kernel's own choice. A socket that is bound to one IPv4 address refuses the option, and needs none.
func serveUDP(name string, conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if err := raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1) // An IPv4 socket refuses it.
	}); err != nil {
		return err
	}
	datagram, control := make([]byte, 1<<16), make([]byte, 128)
	for {
		n, controlLen, _, client, err := conn.ReadMsgUDPAddrPort(datagram, control)
		if err != nil {
			return err
		}
		var source []byte
		if controlLen >= unix.CmsgLen(unix.SizeofInet6Pktinfo) {
			source = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: [16]byte(control[unix.CmsgLen(0):])})
		}
		reply := datagram[:n]
		if string(reply) == question {
			reply = answer(name, client)
		}
		_, _, _ = conn.WriteMsgUDPAddrPort(reply, source, client) // The client sees a loss.
	}
}
