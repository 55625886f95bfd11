// Package nft keeps one nftables table equal to a declared value.
//
// A pure function builds a Table out of chains, rules and sets; a Writer makes the kernel hold it,
// in one transaction. Nothing here runs the nft command.
package nft

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

// Table is the whole content of a table. It must not be modified once it is given to a Writer.
type Table struct {
	Sets   []Set
	Chains []Chain
}

// Chain is a list of rules. Without a Hook it is only reached by Jump and Goto.
type Chain struct {
	Name  string
	Hook  Hook
	Rules []Rule
}

// Rule is a list of steps. It ends at the first match that fails.
type Rule []Step

// Point is a place on a packet's path through the kernel.
type Point uint32

// The points that a chain can be hooked to.
const (
	Prerouting  Point = unix.NF_INET_PRE_ROUTING
	Input       Point = unix.NF_INET_LOCAL_IN
	Forward     Point = unix.NF_INET_FORWARD
	Output      Point = unix.NF_INET_LOCAL_OUT
	Postrouting Point = unix.NF_INET_POST_ROUTING
)

// Hook says when the kernel runs a chain. Lower priorities run first; the policy is accept.
type Hook struct {
	kind     string
	point    Point
	priority int32
}

// Filter hooks a chain that sees every packet.
func Filter(point Point, priority int32) Hook { return Hook{"filter", point, priority} }

// NAT hooks a chain that sees the first packet of a connection. The priority orders it among the
// other NAT chains only: together they run at -100 (destination) and 100 (source).
func NAT(point Point, priority int32) Hook { return Hook{"nat", point, priority} }

// Reroute hooks an output chain after which a packet is routed again if its mark has changed.
func Reroute(priority int32) Hook { return Hook{"route", Output, priority} }

// Set is a named set, or a map from keys to verdicts.
type Set struct {
	Name string
	// Key gives the types of an element's values. Rules may look up other fields of those types.
	Key      Key
	Elements []Element
	Verdicts bool // it is a map for Key.Dispatch
	Timeouts bool // its elements may have a Timeout
	// Dynamic sets are filled by Key.Remember. A Writer leaves their elements alone.
	Dynamic bool
	// Hot sets are told to the kernel with a size, which gets them a faster table.
	Hot bool

	intervals bool
}

// Element is a member of a set. Of two with one key, the first counts.
type Element struct {
	Key     Value
	Verdict Verdict
	// Timeout counts from the sync that first gives it.
	Timeout time.Duration

	endsInterval bool
}

// AddrSet returns the set of those addrs that are of the family.
func AddrSet(name string, family ipfamily.Family, addrs []netip.Addr) Set {
	set := Set{Name: name, Key: Key{SrcAddr(family)}}
	for _, addr := range addrs {
		if ipfamily.Of(addr) == family {
			set.Elements = append(set.Elements, Element{Key: Addr(addr)})
		}
	}
	return set
}

// PrefixSet returns the set of the addresses in those prefixes that are of the family. The
// prefixes may overlap.
func PrefixSet(name string, family ipfamily.Family, prefixes []netip.Prefix) Set {
	var sorted []netip.Prefix
	for _, prefix := range prefixes {
		if prefix.IsValid() && prefix.Addr().Is4() == (family == ipfamily.IPv4) {
			sorted = append(sorted, prefix.Masked())
		}
	}
	slices.SortFunc(sorted, netip.Prefix.Compare)
	set := Set{Name: name, Key: Key{SrcAddr(family)}, intervals: true}
	for i := 0; i < len(sorted); {
		first, last := sorted[i].Addr(), ipfamily.Last(sorted[i])
		for i++; i < len(sorted) && (sorted[i].Addr().Compare(last) <= 0 || sorted[i].Addr() == last.Next()); i++ {
			if end := ipfamily.Last(sorted[i]); last.Less(end) {
				last = end
			}
		}
		// Addr would shorten an end that lies among the IPv4-mapped addresses.
		set.Elements = append(set.Elements, Element{Key: Value(first.AsSlice())})
		if after := last.Next(); after.IsValid() {
			set.Elements = append(set.Elements, Element{Key: Value(after.AsSlice()), endsInterval: true})
		}
	}
	return set
}
