package nft

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// ICMPv6 is a value of the Protocol field.
const ICMPv6 Value = "\x3a"

// ICMPv6Type is the type of a message. A rule that reads it must match the Protocol first.
var ICMPv6Type = payloadField(expr.PayloadBaseTransportHeader, 0, nftables.TypeICMP6Type, precondition{})

// Between matches when a field in network order lies from low to high, both included.
func (f Field) Between(low, high Value) Step {
	if low == high {
		return f.Is(low)
	}
	return Key{f}.then(&expr.Range{Op: expr.CmpOpEq, Register: first, FromData: []byte(low), ToData: []byte(high)})
}
