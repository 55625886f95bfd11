package dataplane

import (
	"slices"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/servicelb/model"
)

// Holds reports whether the kernel takes connections to socket now.
func Holds(socket model.Socket) bool {
	key := nft.Concat(nft.Addr(socket.Addr), nft.Protocols[socket.Protocol], nft.Port(socket.Number))
	return slices.ContainsFunc([]string{"published", "inside"}, func(set string) bool {
		return nft.NewWriter(TableName).Holds(named(set, ipfamily.Of(socket.Addr)), key)
	})
}
