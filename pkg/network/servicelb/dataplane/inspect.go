package dataplane

import (
	"slices"

	"github.com/google/nftables"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/servicelb/model"
)

// The priorities at which the table settles a connection's destination and its source. Only a
// translation that comes no later can take a connection from it.
const (
	DNATPriority = beforeOtherDNAT
	SNATPriority = beforeOtherSNAT
)

// Holds reports whether the kernel takes connections to socket now.
func Holds(socket model.Socket) bool {
	key := []byte(nft.Concat(nft.Addr(socket.Addr), protocols[socket.Protocol], nft.Port(socket.Number)))
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: TableName}
	return slices.ContainsFunc([]string{"published", "inside"}, func(set string) bool {
		ofFamily := &nftables.Set{Table: table, Name: named(set, ipfamily.Of(socket.Addr))}
		elements, _ := new(nftables.Conn).GetSetElements(ofFamily) // A missing set holds nothing.
		return slices.ContainsFunc(elements, func(e nftables.SetElement) bool { return slices.Equal(e.Key, key) })
	})
}
