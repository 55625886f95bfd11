package servicelb

import (
	"errors"
	"net"
	"testing"
	"time"
)

func TestAProbeTellsARefusalAndIsNeverAccepted(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	addr := listener.Addr().(*net.TCPAddr).AddrPort()
	if refuses(t.Context(), addr, true) {
		t.Error("a listener is taken to refuse")
	}
	// Connections are accepted in order, so the probe's would come first.
	client, err := net.Dial("tcp", addr.String())
	if err = errors.Join(err, listener.SetDeadline(time.Now().Add(time.Minute))); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	if first, err := listener.Accept(); err != nil || first.RemoteAddr().String() != client.LocalAddr().String() {
		t.Errorf("the program has seen the probe: %v", err)
	}
	if err := listener.Close(); err != nil || !refuses(t.Context(), addr, true) {
		t.Errorf("a closed port is not taken to refuse (%v)", err)
	}
}
