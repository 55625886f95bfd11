package ping

import (
	"context"
	"net"
	"testing"
	"time"
)

func TestAKnockTellsAnOpenPortAndGivesItNoConnection(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	at := listener.Addr().(*net.TCPAddr).AddrPort()
	if reply := KnockTCP(t.Context(), at); reply != Accepted {
		t.Errorf("an open port gives %d", reply)
	}
	_ = listener.SetDeadline(time.Now().Add(300 * time.Millisecond)) // The listener is open.
	if _, err := listener.Accept(); err == nil {
		t.Error("the listener got a connection")
	}
	_ = listener.Close() // It holds no data.
	if reply := KnockTCP(t.Context(), at); reply != Refused {
		t.Errorf("a closed port gives %d", reply)
	}
}

func TestAKnockTellsASilentUDPPortFromAClosedOne(t *testing.T) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	at := conn.LocalAddr().(*net.UDPAddr).AddrPort()
	for _, want := range []Reply{Silence, Refused} {
		ctx, cancel := context.WithTimeout(t.Context(), repeatEvery)
		if reply := KnockUDP(ctx, at); reply != want {
			t.Errorf("got %d, want %d", reply, want)
		}
		cancel()
		_ = conn.Close() // It holds no data.
	}
}
