package fastpath

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// lifetime is how long a connection stays on the fast path before it must be accepted again.
const lifetime = time.Second

// job is a program's name in the kernel. Out and in are as the node's pods see them.
type job string

const (
	jobPrefix = "skerry_"
	// noteOut and noteIn see a marked packet leave, and note where it went and with which link header.
	noteOut job = jobPrefix + "note_out"
	noteIn  job = jobPrefix + "note_in"
	// carryOut and carryIn see a packet arrive, and send it where its connection's note says.
	carryOut job = jobPrefix + "out"
	carryIn  job = jobPrefix + "in"
)

// role is a job on the devices whose link header has this length.
type role struct {
	job    job
	header int32
}

const ethernetHeader = 14

// Offsets in the kernel's struct __sk_buff.
const (
	packetType     = 4
	packetMark     = 8
	packetProtocol = 16
	packetTagged   = 20
	packetEntrance = 36
	packetDevice   = 40
)

// Offsets in a note.
const (
	noteUntil  = 0
	noteDevice = 8
	noteHeader = 12
	noteSize   = 32
)

// Places on the stack: a copy of the packet's IP and TCP headers, and of a note.
const (
	stackHeaders = -64
	stackNote    = stackHeaders - noteSize
)

// packet is a register that outlasts a call.
const packet = asm.R6

// next labels the end that leaves the packet to the ordinary path.
const next = "next"

// format is where a family's IP header has what the programs need.
//
// A connection's key is cut from the copy of the headers: the addresses, the ports that follow
// them, and then, written over the sequence number, the device that it enters by. That is 0 for
// the pods, so none of them can use the note of an arriving connection.
type format struct {
	family            ipfamily.Family
	etherType         uint16
	addresses, length int16
}

var formats = map[ipfamily.Family]format{
	ipfamily.IPv4: {ipfamily.IPv4, unix.ETH_P_IP, 12, 20},
	ipfamily.IPv6: {ipfamily.IPv6, unix.ETH_P_IPV6, 8, 40},
}

func (f format) keySize() uint32 { return uint32(f.length-f.addresses) + 8 }
func (f format) key() int16      { return stackHeaders + f.addresses }
func (f format) entrance() int16 { return stackHeaders + f.length + 4 }

// connections is the map of one family's notes.
type connections struct {
	format
	notes *ebpf.Map
}

type code = asm.Instructions

// assemble writes a role's program. ports is the map of wiring.ports.
func assemble(r role, families []connections, ports *ebpf.Map) code {
	program := code{asm.Mov.Reg(packet, asm.R1)}
	noting := r.job == noteOut || r.job == noteIn
	if noting {
		program = append(program, takeMark()...)
	}
	if r.job == carryIn {
		program = append(program, requireField(packetType, unix.PACKET_HOST)...)
	}
	program = slices.Concat(program, requireField(packetTagged, 0), code{asm.LoadMem(asm.R0, packet, packetProtocol, asm.Word)})
	for _, c := range families {
		program = append(program, asm.JEq.Imm(asm.R0, networkOrder(c.etherType), string(c.family)))
	}
	program = append(program, asm.Ja.Label(next))
	for _, c := range families {
		read := c.readHeaders(r.header)
		read[0] = read[0].WithSymbol(string(c.family))
		if noting {
			program = slices.Concat(program, read, c.note(r, ports))
		} else {
			program = slices.Concat(program, read, c.carry(r))
		}
	}
	const tcxNext = -1
	return append(program, asm.Mov.Imm(asm.R0, tcxNext).WithSymbol(next), asm.Return())
}

// takeMark lets on only packets that have the picker's mark and no other, which the carried ones
// would lack. It clears that mark, since a tunnel's outer packet would inherit it.
func takeMark() code {
	return code{
		asm.LoadMem(asm.R0, packet, packetMark, asm.Word),
		asm.Mov.Reg(asm.R1, asm.R0),
		asm.And.Imm(asm.R1, int32(plan.FastPathMark)),
		asm.JEq.Imm(asm.R1, 0, next),
		asm.Xor.Reg(asm.R0, asm.R1),
		asm.StoreMem(packet, packetMark, asm.R0, asm.Word),
		asm.JNE.Imm(asm.R0, 0, next),
	}
}

// readHeaders lets on only TCP that is whole, has no IP options and may make another hop.
func (f format) readHeaders(header int32) code {
	const throughFlags, lastHop, plainIPv4, fragmentBits = 14, 1, 0x45, 0x3fff
	read := orNext(call(asm.FnSkbLoadBytes, register(packet), number(header), onStack(stackHeaders), number(int32(f.length)+throughFlags)))
	if f.family == ipfamily.IPv6 {
		return append(read,
			headerField(6, asm.Byte), asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, next),
			headerField(7, asm.Byte), asm.JLE.Imm(asm.R0, lastHop, next))
	}
	return append(read,
		headerField(0, asm.Byte), asm.JNE.Imm(asm.R0, plainIPv4, next),
		headerField(6, asm.Half), asm.JSet.Imm(asm.R0, networkOrder(fragmentBits), next),
		headerField(8, asm.Byte), asm.JLE.Imm(asm.R0, lastHop, next),
		headerField(9, asm.Byte), asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, next))
}

// ifOpensOrCloses jumps for a packet with SYN, FIN or RST.
func (f format) ifOpensOrCloses(label string) code {
	const flags, finSynReset = 13, 0x07
	return code{headerField(f.length+flags, asm.Byte), asm.JSet.Imm(asm.R0, finSynReset, label)}
}

// finishKey adds the device in this field of the packet, for an arriving connection.
func (f format) finishKey(arriving bool, field int16) code {
	entrance := asm.Mov.Imm(asm.R0, 0)
	if arriving {
		entrance = asm.LoadMem(asm.R0, packet, field, asm.Word)
	}
	return code{entrance, asm.StoreMem(asm.RFP, f.entrance(), asm.R0, asm.Word)}
}

func (c connections) note(r role, ports *ebpf.Map) code {
	program := slices.Concat(c.ifOpensOrCloses(next), c.finishKey(r.job == noteIn, packetEntrance), code{asm.Mov.Imm(asm.R0, 0)})
	for offset := int16(0); offset < noteSize; offset += 8 {
		program = append(program, asm.StoreMem(asm.RFP, stackNote+offset, asm.R0, asm.DWord))
	}
	if r.header > 0 {
		program = append(program, orNext(call(asm.FnSkbLoadBytes, register(packet), number(0), onStack(stackNote+noteHeader), number(r.header)))...)
	}
	device := code{asm.LoadMem(asm.R0, packet, packetDevice, asm.Word)}
	if r.job == noteIn {
		// The bridge floods what it has no port for. A link header starts with its destination.
		device = slices.Concat(lookUp(ports, stackNote+noteHeader),
			code{asm.LoadMem(asm.R1, asm.R0, 0, asm.Word)}, device, code{asm.JNE.Reg(asm.R0, asm.R1, next)})
	}
	return slices.Concat(program, device,
		code{
			asm.StoreMem(asm.RFP, stackNote+noteDevice, asm.R0, asm.Word),
			asm.FnKtimeGetCoarseNs.Call(),
			asm.Add.Imm(asm.R0, int32(lifetime)),
			asm.StoreMem(asm.RFP, stackNote+noteUntil, asm.R0, asm.DWord),
		},
		call(asm.FnMapUpdateElem, inMap(c.notes), onStack(c.key()), onStack(stackNote), number(unix.BPF_ANY)),
		code{asm.Ja.Label(next)})
}

func (c connections) carry(r role) code {
	forgetting := "forget-" + string(c.family)
	program := slices.Concat(c.finishKey(r.job == carryIn, packetDevice), c.ifOpensOrCloses(forgetting), lookUp(c.notes, c.key()))
	// At once, since the map may give a note's memory to another.
	for offset := int16(0); offset < noteSize; offset += 8 {
		program = append(program, asm.LoadMem(asm.R1, asm.R0, offset, asm.DWord), asm.StoreMem(asm.RFP, stackNote+offset, asm.R1, asm.DWord))
	}
	program = slices.Concat(program,
		code{asm.FnKtimeGetCoarseNs.Call(), asm.LoadMem(asm.R1, asm.RFP, stackNote+noteUntil, asm.DWord), asm.JGT.Reg(asm.R0, asm.R1, next)},
		orNext(c.countHop(r.header)))
	if r.header == 0 {
		program = append(program, orNext(call(asm.FnSkbChangeHead, register(packet), number(ethernetHeader), number(0)))...)
	}
	send := asm.FnRedirect
	if r.job == carryIn {
		send = asm.FnRedirectPeer // into the pod at once, past the port's queue
	}
	// A new connection with the same ports is judged afresh, and tracking must see an old one end.
	forget := call(asm.FnMapDeleteElem, inMap(c.notes), onStack(c.key()))
	forget[0] = forget[0].WithSymbol(forgetting)
	return slices.Concat(program,
		call(asm.FnSkbStoreBytes, register(packet), number(0), onStack(stackNote+noteHeader), number(ethernetHeader), number(0)),
		code{asm.LoadMem(asm.R1, asm.RFP, stackNote+noteDevice, asm.Word), asm.Mov.Imm(asm.R2, 0), send.Call(), asm.Return()},
		forget, code{asm.Ja.Label(next)})
}

// countHop does what a router does to a packet. Some NICs hand up a sum over the whole packet,
// which must stay right: IPv4's header keeps its own sum, and IPv6 has the kernel follow the change.
func (f format) countHop(header int32) code {
	lower := func(offset int16) code {
		return code{headerField(offset, asm.Byte), asm.Sub.Imm(asm.R0, 1), asm.StoreMem(asm.RFP, stackHeaders+offset, asm.R0, asm.Byte)}
	}
	store := func(offset int16, flags int32) code {
		return call(asm.FnSkbStoreBytes, register(packet), number(header+int32(offset)), onStack(stackHeaders+offset), number(4), number(flags))
	}
	if f.family == ipfamily.IPv6 {
		return append(lower(7), store(4, unix.BPF_F_RECOMPUTE_CSUM)...)
	}
	const checksum = 10
	// As in the kernel's ip_decrease_ttl: the sum gains what the header lost, and one more if that reaches 0xffff.
	return slices.Concat(lower(8), code{
		headerField(checksum, asm.Half),
		asm.Add.Imm(asm.R0, networkOrder(0x0100)),
		asm.Mov.Reg(asm.R1, asm.R0),
		asm.Add.Imm(asm.R1, 1),
		asm.RSh.Imm(asm.R1, 16),
		asm.Add.Reg(asm.R0, asm.R1),
		asm.StoreMem(asm.RFP, stackHeaders+checksum, asm.R0, asm.Half),
	}, store(8, 0))
}

func headerField(offset int16, size asm.Size) asm.Instruction {
	return asm.LoadMem(asm.R0, asm.RFP, stackHeaders+offset, size)
}

func requireField(field int16, value int32) code {
	return code{asm.LoadMem(asm.R0, packet, field, asm.Word), asm.JNE.Imm(asm.R0, value, next)}
}

// lookUp lets on only a packet whose key, at this place on the stack, is in the map.
func lookUp(table *ebpf.Map, key int16) code {
	return append(call(asm.FnMapLookupElem, inMap(table), onStack(key)), asm.JEq.Imm(asm.R0, 0, next))
}

// orNext gives the packet up if a call has failed.
func orNext(called code) code { return append(called, asm.JNE.Imm(asm.R0, 0, next)) }

func networkOrder(n uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n)))
}
