package listener

import (
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/servicelb/model"
	"skerry/tests/lab/netns"
)

type deaf struct{}

func (deaf) ServeStream(model.Socket, net.Listener)  {}
func (deaf) ServePackets(model.Socket, *net.UDPConn) {}

func TestKernelAStartingChildDoesNotPassForAHolder(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, _ *netns.Namespace) {
		for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
			port := model.Port{Protocol: protocol, Number: 80}
			at := model.Socket{Addr: netip.MustParseAddr("127.0.0.1"), Port: port}
			set, wanted := NewSet(deaf{}), []model.Socket{at}
			set.Sync(model.Sockets{Narrow: wanted}, nil, time.Now())
			inherited, err := set.bound[at].(interface{ File() (*os.File, error) }).File()
			if err != nil {
				t.Fatal(err)
			}
			time.AfterFunc(50*time.Millisecond, func() { _ = inherited.Close() }) // The child runs its program.
			set.Close()
			if held := set.Sync(model.Sockets{Narrow: wanted}, nil, time.Now()); len(held) > 0 {
				t.Errorf("straight after a close: %v", held)
			}
		}
	})
}
