package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Transactions are framed here and not by nftables.Conn, which has the kernel echo and acknowledge
// every message (more than a socket can hold for a large table) and takes no expression but its own.

const (
	// elementsPerMessage keeps a list of elements under the 64 KiB that an attribute can hold.
	elementsPerMessage = 128
)

// attributes is a list of encoded netlink attributes.
type attributes []byte

func (a attributes) bytes(kind uint16, data []byte) attributes {
	a = binary.NativeEndian.AppendUint16(a, uint16(unix.SizeofNlAttr+len(data)))
	a = binary.NativeEndian.AppendUint16(a, kind)
	return append(append(a, data...), "\x00\x00\x00"[:-len(data)&3]...)
}

func (a attributes) text(kind uint16, text string) attributes {
	return a.bytes(kind, append([]byte(text), 0))
}

func (a attributes) number(kind uint16, n uint32) attributes {
	return a.bytes(kind, binary.BigEndian.AppendUint32(nil, n))
}

func (a attributes) nest(kind uint16, inner attributes) attributes {
	return a.bytes(kind|unix.NLA_F_NESTED, inner)
}

// tableID names a table in the kernel.
type tableID struct {
	family byte
	name   string
}

func (t tableID) named() attributes { return attributes{}.text(unix.NFTA_TABLE_NAME, t.name) }

func nativeUint16(n uint16) []byte { return binary.NativeEndian.AppendUint16(nil, n) }

func (t tableID) message(kind int, flags netlink.HeaderFlags, attrs attributes) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{t.family, unix.NFNETLINK_V0, 0, 0}, attrs...),
	}
}

// batch is one transaction on one table.
type batch struct {
	table    tableID
	messages []netlink.Message
	subjects []string // what each message is about, for errors
	err      error
}

// add queues a message. Every kind of message has the table's name as its attribute 1.
func (b *batch) add(subject string, kind int, flags netlink.HeaderFlags, attrs attributes) {
	b.messages = append(b.messages, b.table.message(kind, flags, append(b.table.named(), attrs...)))
	b.subjects = append(b.subjects, subject)
}

func (b *batch) addTable() { b.add("the table", unix.NFT_MSG_NEWTABLE, netlink.Create, nil) }

// deleteTable adds the table first, since deleting one that is missing is an error.
func (b *batch) deleteTable() {
	b.addTable()
	b.add("the table", unix.NFT_MSG_DELTABLE, 0, nil)
}

func (b *batch) addChain(chain Chain) {
	attrs := attributes{}.text(unix.NFTA_CHAIN_NAME, chain.Name)
	if hook := chain.Hook; hook != (Hook{}) {
		attrs = attrs.text(unix.NFTA_CHAIN_TYPE, hook.kind).
			number(unix.NFTA_CHAIN_POLICY, uint32(expr.VerdictAccept)).
			nest(unix.NFTA_CHAIN_HOOK, attributes{}.
				number(unix.NFTA_HOOK_HOOKNUM, uint32(hook.point)).
				number(unix.NFTA_HOOK_PRIORITY, uint32(hook.priority)))
	}
	b.add("chain "+chain.Name, unix.NFT_MSG_NEWCHAIN, netlink.Create, attrs)
}

func (b *batch) deleteChain(name string) {
	b.add("chain "+name, unix.NFT_MSG_DELCHAIN, 0, attributes{}.text(unix.NFTA_CHAIN_NAME, name))
}

func (b *batch) flushChain(name string) {
	b.add("chain "+name, unix.NFT_MSG_DELRULE, 0, attributes{}.text(unix.NFTA_RULE_CHAIN, name))
}

func (b *batch) addRules(chain Chain) {
	for i, rule := range chain.Rules {
		exprs, err := rule.encode()
		b.err = errors.Join(b.err, err)
		b.add(fmt.Sprintf("rule %d of chain %s", i+1, chain.Name), unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append,
			attributes{}.text(unix.NFTA_RULE_CHAIN, chain.Name).nest(unix.NFTA_RULE_EXPRESSIONS, exprs))
	}
}

func (r Rule) encode() (attributes, error) {
	var list attributes
	var checked []precondition
	for _, step := range r {
		var exprs []expr.Any
		for _, need := range step.needs {
			if !slices.Contains(checked, need) {
				checked = append(checked, need)
				exprs = append(exprs, &expr.Meta{Key: need.key, Register: first}, compare(expr.CmpOpEq, need.value))
			}
		}
		for _, e := range append(exprs, step.exprs...) {
			encoded, err := expr.Marshal(unix.NFPROTO_INET, e)
			if err != nil {
				return nil, err
			}
			list = list.nest(unix.NFTA_LIST_ELEM, encoded)
		}
		if step.raw != nil {
			list = list.nest(unix.NFTA_LIST_ELEM, step.raw)
		}
	}
	return list, nil
}

func (s Set) flags() (flags uint32) {
	if s.Verdicts {
		flags |= unix.NFT_SET_MAP
	}
	if s.Timeouts {
		flags |= unix.NFT_SET_TIMEOUT
	}
	if s.Dynamic {
		flags |= unix.NFT_SET_TIMEOUT | unix.NFT_SET_EVAL
	}
	if s.intervals {
		flags |= unix.NFT_SET_INTERVAL
	}
	return flags
}

// size is 0 for a set that grows as it needs. The kernel lets a dynamic one grow to 65,535 elements, and would take the
// memory for them all at once if it were told that size.
func (s Set) size() uint32 {
	const smallest = 1 << 10
	if s.Hot {
		return max(smallest, uint32(1)<<bits.Len(uint(len(s.Elements))))
	}
	return 0
}

func (b *batch) addSet(set Set) {
	datatype := set.Key.datatype()
	attrs := attributes{}.text(unix.NFTA_SET_NAME, set.Name).
		number(unix.NFTA_SET_ID, uint32(len(b.messages))).
		number(unix.NFTA_SET_FLAGS, set.flags()).
		number(unix.NFTA_SET_KEY_TYPE, datatype.GetNFTMagic()).
		number(unix.NFTA_SET_KEY_LEN, datatype.Bytes)
	if set.Verdicts {
		attrs = attrs.number(unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)
	}
	if size := set.size(); size != 0 {
		attrs = attrs.nest(unix.NFTA_SET_DESC, attributes{}.number(unix.NFTA_SET_DESC_SIZE, size))
	}
	if len(set.Key) == 1 {
		// The nft command needs the byte order to print the elements.
		order := uint32(2)
		if set.Key[0].hostOrder {
			order = 1
		}
		attrs = attrs.bytes(unix.NFTA_SET_USERDATA, userdata.Append(nil, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, []byte(Bits(order))))
	}
	b.add("set "+set.Name, unix.NFT_MSG_NEWSET, netlink.Create, attrs)
}

func (b *batch) deleteSet(name string) {
	b.add("set "+name, unix.NFT_MSG_DELSET, 0, attributes{}.text(unix.NFTA_SET_NAME, name))
}

func (b *batch) flushSet(name string) {
	b.add("set "+name, unix.NFT_MSG_DELSETELEM, 0, attributes{}.text(unix.NFTA_SET_ELEM_LIST_SET, name))
}

func (b *batch) addElements(set string, elements []Element) {
	b.elements(unix.NFT_MSG_NEWSETELEM, netlink.Create, set, elements)
}

func (b *batch) deleteElements(set string, elements []Element) {
	keys := make([]Element, len(elements))
	for i, element := range elements {
		keys[i].Key = element.Key
	}
	b.elements(unix.NFT_MSG_DELSETELEM, 0, set, keys)
}

func (b *batch) elements(kind int, flags netlink.HeaderFlags, set string, elements []Element) {
	for chunk := range slices.Chunk(elements, elementsPerMessage) {
		var list attributes
		for _, element := range chunk {
			list = list.nest(unix.NFTA_LIST_ELEM, element.encode())
		}
		b.add("elements of set "+set, kind, flags,
			attributes{}.text(unix.NFTA_SET_ELEM_LIST_SET, set).nest(unix.NFTA_SET_ELEM_LIST_ELEMENTS, list))
	}
}

func (e Element) encode() attributes {
	attrs := attributes{}.nest(unix.NFTA_SET_ELEM_KEY, attributes{}.bytes(unix.NFTA_DATA_VALUE, []byte(e.Key)))
	if e.endsInterval {
		attrs = attrs.number(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END)
	}
	if e.Timeout > 0 {
		attrs = attrs.bytes(unix.NFTA_SET_ELEM_TIMEOUT, binary.BigEndian.AppendUint64(nil, uint64(e.Timeout.Milliseconds())))
	}
	if e.Verdict != (Verdict{}) {
		attrs = attrs.nest(unix.NFTA_SET_ELEM_DATA, attributes{}.nest(unix.NFTA_DATA_VERDICT, attributes{}.
			number(unix.NFTA_VERDICT_CODE, uint32(e.Verdict.kind)).
			text(unix.NFTA_VERDICT_CHAIN, e.Verdict.chain)))
	}
	return attrs
}
