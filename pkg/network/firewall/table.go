package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// syncTable writes skerry's table if force says so or it is not whole. wiped is true in the
// second case.
func syncTable(want, was ruleset, force bool) (wiped bool, err error) {
	wiped = !was.inKernel()
	if force || wiped {
		err = want.write()
	}
	return wiped, err
}

func (r ruleset) inKernel() bool {
	conn := new(nftables.Conn)
	return !slices.ContainsFunc(r.chains, func(c *tableChain) bool {
		count, err := countRules(conn, &c.Chain)
		return err != nil || count != len(c.rules)
	})
}

func countRules(conn *nftables.Conn, chain *nftables.Chain) (int, error) {
	rules, err := conn.GetRules(chain.Table, chain)
	return len(rules), err
}

// write replaces the table in one transaction, which no connection notices.
func (r ruleset) write() error {
	conn, err := nftables.New(nftables.WithSockOptions(growBuffers))
	if err != nil {
		return err
	}
	conn.AddTable(ownTable)
	conn.DelTable(ownTable)
	conn.AddTable(ownTable)
	for set, addrs := range r.sets {
		err = errors.Join(err, conn.AddSet(set, nil))
		for chunk := range slices.Chunk(addrs, 500) {
			elements := make([]nftables.SetElement, len(chunk))
			for i, addr := range chunk {
				elements[i].Key = addr.AsSlice()
			}
			err = errors.Join(err, conn.SetAddElements(set, elements))
		}
	}
	for _, c := range r.chains {
		conn.AddChain(&c.Chain)
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: ownTable, Chain: &c.Chain, Exprs: rule})
		}
	}
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("write the nftables table inet %s: %w", ownTable.Name, err)
	}
	return nil
}

// growBuffers makes room for a transaction, which is one write, and for its acknowledgements.
func growBuffers(conn *netlink.Conn) error {
	const size = 64 << 20
	return errors.Join(conn.SetReadBuffer(size), conn.SetWriteBuffer(size))
}

// nftGeneration returns the kernel's count of changes to nftables, or 0 if it has none.
func nftGeneration() uint32 {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	const headerSize = 4
	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETGEN, Flags: netlink.Request},
		Data:   make([]byte, headerSize),
	})
	if err != nil || len(replies) == 0 {
		return 0
	}
	attributes, _ := netlink.UnmarshalAttributes(replies[0].Data[headerSize:])
	for _, attribute := range attributes {
		if attribute.Type == unix.NFTA_GEN_ID {
			return binary.BigEndian.Uint32(attribute.Data)
		}
	}
	return 0
}
