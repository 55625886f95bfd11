package fastpath

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/tests/lab"
	"skerry/tests/lab/netns"
)

const (
	passed, redirected = 0xffffffff, 7
	loopback           = 1 // the device that the kernel runs a test's packet on
	ack, syn           = 0x10, 0x02
)

var (
	bothFamilies = []netip.Prefix{netip.MustParsePrefix("10.42.0.0/24"), netip.MustParsePrefix("fd00:42::/64")}
	podMAC       = mac{2, 0, 0, 0, 0, 1}
	otherMAC     = mac{2, 0, 0, 0, 0, 3}
	routerMAC    = mac{2, 0, 0, 0, 0, 2}
)

// frame is a TCP packet with its Ethernet header.
type frame []byte

func randomFrame(random *rand.Rand, f format) frame {
	p := make(frame, ethernetHeader+int(f.length)+20+random.IntN(100))
	for i := ethernetHeader; i < len(p); i++ {
		p[i] = byte(random.Uint32())
	}
	binary.BigEndian.PutUint16(p[12:], f.etherType)
	hops := byte(3 + random.IntN(253))
	if f.family == ipfamily.IPv4 {
		return p.with(0, 0x45).with(6, 0x40, 0, hops, unix.IPPROTO_TCP).with(33, ack)
	}
	return p.with(0, 0x60).with(6, unix.IPPROTO_TCP, hops).with(53, ack)
}

// with changes bytes, counting from the IP header, and gives an IPv4 header its checksum.
func (p frame) with(offset int, values ...byte) frame {
	p = slices.Clone(p)
	ip := p[ethernetHeader:]
	copy(ip[offset:], values)
	if ip[0]>>4 == 4 {
		ip[10], ip[11] = 0, 0
		var sum uint32
		for i := 0; i < 20; i += 2 {
			sum += uint32(binary.BigEndian.Uint16(ip[i:]))
		}
		sum = sum>>16 + sum&0xffff
		binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	}
	return p
}

// routed is the frame as the ordinary path would send it on.
func (p frame) routed() frame {
	hops := 7
	if p[ethernetHeader]>>4 == 4 {
		hops = 8
	}
	p = p.with(hops, p[ethernetHeader+hops]-1)
	copy(p, slices.Concat(podMAC[:], routerMAC[:]))
	return p
}

type bench struct {
	*testing.T
	*forwarder
}

func onBench(t *testing.T, body func(b bench, f format, random *rand.Rand)) {
	netns.Isolated(t, func(t *testing.T, _ *netns.Namespace) {
		c, err := newForwarder(bothFamilies)
		if err == nil {
			defer c.close()
			_, err = c.prepare(wiring{ports: map[mac]uint32{podMAC: loopback, otherMAC: loopback + 1}})
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, family := range c.families {
			body(bench{t, c}, family.format, rand.New(rand.NewPCG(1, 2)))
		}
	})
}

// run has the kernel also check that the packet's whole sum, as some NICs hand it up, is still right.
func (b bench) run(j job, p frame, mark, entrance uint32) (verdict uint32, after frame, markAfter uint32) {
	b.Helper()
	program, err := b.program(role{j, ethernetHeader})
	if err != nil {
		b.Fatalf("%+v", err)
	}
	const contextSize = 192
	context := make([]byte, contextSize)
	binary.NativeEndian.PutUint32(context[packetMark:], mark)
	binary.NativeEndian.PutUint32(context[packetEntrance:], entrance)
	options := ebpf.RunOptions{Data: p, DataOut: make([]byte, len(p)+256), Context: context, ContextOut: context, Flags: unix.BPF_F_TEST_SKB_CHECKSUM_COMPLETE}
	if verdict, err = program.Run(&options); err != nil {
		b.Fatalf("%s with %x: %v", j, p, err)
	}
	return verdict, options.DataOut[:len(p)], binary.NativeEndian.Uint32(context[packetMark:])
}

func (b bench) notes(j job, p frame, entrance uint32) {
	b.Helper()
	if verdict, after, mark := b.run(j, p, plan.FastPathMark, entrance); verdict != passed || !bytes.Equal(after, p) || mark != 0 {
		b.Fatalf("%s gives %d, the mark %#x and %x for %x", j, verdict, mark, after, p)
	}
}

func (b bench) carries(j job, p frame) {
	b.Helper()
	if verdict, after, _ := b.run(j, p, 0, 0); verdict != redirected || !bytes.Equal(after, p.routed()) {
		b.Fatalf("%s gives %d and\n%x, not\n%x", j, verdict, after, p.routed())
	}
}

func (b bench) leaves(what string, j job, p frame) {
	b.Helper()
	if verdict, after, _ := b.run(j, p, 0, 0); verdict != passed || !bytes.Equal(after, p) {
		b.Errorf("%s: %s gives %d and\n%x for\n%x", what, j, verdict, after, p)
	}
}

func TestKernelACarriedPacketIsWhatTheOrdinaryPathMakes(t *testing.T) {
	onBench(t, func(b bench, f format, random *rand.Rand) {
		for range 500 {
			p := randomFrame(random, f)
			b.leaves("before a note", carryOut, p)
			b.notes(noteOut, p.routed(), 0)
			b.carries(carryOut, p)
			b.notes(noteIn, p.routed(), loopback)
			b.carries(carryIn, p)
		}
		// The identifier takes an IPv4 checksum through every value, and so through its carries.
		for id, p := 0, randomFrame(random, f); f.family == ipfamily.IPv4 && id < 1<<16; id++ {
			b.notes(noteOut, p.routed(), 0)
			b.carries(carryOut, p.with(4, byte(id>>8), byte(id)))
		}
	})
}

func TestKernelOnlyPlainPacketsOfANotedConnectionAreCarried(t *testing.T) {
	onBench(t, func(b bench, f format, random *rand.Rand) {
		p, ports := randomFrame(random, f), int(f.length)
		b.notes(noteOut, p.routed(), 0)
		others := map[string]frame{"UDP": p.with(6, unix.IPPROTO_UDP), "the last hop": p.with(7, 1), "a cut header": p[:ethernetHeader+ports+13]}
		if f.family == ipfamily.IPv4 {
			others["UDP"], others["the last hop"] = p.with(9, unix.IPPROTO_UDP), p.with(8, 1)
			others["options"], others["a first fragment"], others["a later one"] = p.with(0, 0x46), p.with(6, 0x20), p.with(7, 1)
		}
		for what, other := range others {
			b.leaves(what, carryOut, other)
		}
		for i := int(f.addresses); i < ports+4; i++ {
			b.leaves("another address or port", carryOut, p.with(i, ^p[ethernetHeader+i]))
		}
		b.leaves("the other direction", carryIn, p)

		for _, flag := range []byte{syn, 0x01, 0x04} {
			b.notes(noteOut, p.routed(), 0)
			b.carries(carryOut, p)
			b.leaves("SYN, FIN or RST", carryOut, p.with(ports+13, flag))
			b.notes(noteOut, p.with(ports+13, flag).routed(), 0)
			b.leaves("after SYN, FIN or RST", carryOut, p)
		}

		b.run(noteOut, p.routed(), 0, 0)
		b.leaves("after a packet without the mark", carryOut, p)
		const otherMark = 0x4
		if _, _, mark := b.run(noteOut, p.routed(), plan.FastPathMark|otherMark, 0); mark != otherMark {
			b.Errorf("another's mark has become %#x", mark)
		}
		b.leaves("after a packet with another mark too", carryOut, p)
		b.notes(noteIn, p.routed(), loopback+1)
		b.leaves("by another device", carryIn, p)
		b.leaves("from a pod, as if it arrived", carryOut, p)
		b.notes(noteIn, p, loopback)
		b.leaves("for an unknown station", carryIn, p)
		b.notes(noteIn, slices.Concat(frame(otherMAC[:]), p[len(otherMAC):]), loopback)
		b.leaves("after a flood to another's port", carryIn, p)

		b.notes(noteOut, p.routed(), 0)
		lab.Within(b.T, 20*time.Second, "the note to run out", func() error {
			verdict, _, _ := b.run(carryOut, p, 0, 0)
			return lab.Expect(verdict == passed, "it holds")
		})
	})
}
