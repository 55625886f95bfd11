// Package pool shares the addresses of servicelb-pool among Services. It keeps no state: a
// Service's status says what it holds, so the same inputs give the same addresses after a restart.
package pool

import (
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
)

// The codes of the problems in a Grant.
const (
	Exhausted health.Code = "pool-exhausted"
	Outside   health.Code = "address-outside-pool"
	InUse     health.Code = "address-in-use"
)

// Request is one Service's need.
type Request struct {
	Name     string // namespace/name
	Families []ipfamily.Family
	Wanted   []netip.Addr // spec.loadBalancerIP
	Held     []netip.Addr // in its status
}

// Grant is what a Service gets: at most one address for each of its families, in their order.
type Grant struct {
	Addrs    []netip.Addr
	Problems []health.Problem
}

// Contains reports whether addr is in the pool.
func Contains(ranges []config.AddrRange, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r config.AddrRange) bool { return r.Contains(addr) })
}

// Serves reports whether the pool has a range in any of the families.
func Serves(ranges []config.AddrRange, families []ipfamily.Family) bool {
	return slices.ContainsFunc(ranges, func(r config.AddrRange) bool {
		return slices.Contains(families, ipfamily.Of(r.First))
	})
}

// Allocate answers requests, which are ordered oldest first, and gives out none of reserved.
// Holding an address beats asking for it, which beats needing just any.
func Allocate(ranges []config.AddrRange, reserved []netip.Addr, requests []Request) []Grant {
	l := ledger{ranges: ranges, owners: map[netip.Addr]string{}, unsearched: slices.Clone(ranges)}
	for _, addr := range reserved {
		l.owners[addr] = "a node"
	}
	grants := make([]Grant, len(requests))
	for _, step := range []func(Request, ipfamily.Family, *Grant){l.keep, l.grantWanted, l.grantAny} {
		for i, request := range requests {
			for _, family := range request.Families {
				if _, has := family.Addr(grants[i].Addrs); !has {
					step(request, family, &grants[i])
				}
			}
		}
	}
	for i, request := range requests {
		slices.SortFunc(grants[i].Addrs, func(a, b netip.Addr) int {
			return slices.Index(request.Families, ipfamily.Of(a)) - slices.Index(request.Families, ipfamily.Of(b))
		})
		for _, addr := range request.Wanted {
			if family := ipfamily.Of(addr); !slices.Contains(request.Families, family) {
				grants[i].Problems = append(grants[i].Problems,
					health.New(Outside, "loadBalancerIP %s is %s, and the Service is not", addr, family).Fix("correct loadBalancerIP or ipFamilies"))
			}
		}
	}
	return grants
}

type ledger struct {
	ranges []config.AddrRange
	owners map[netip.Addr]string
	// unsearched is what remains of each range, so that no address is looked at twice.
	unsearched []config.AddrRange
}

func (l *ledger) give(addr netip.Addr, request Request, grant *Grant) {
	l.owners[addr] = "Service " + request.Name
	grant.Addrs = append(grant.Addrs, addr)
}

func (l *ledger) keep(request Request, family ipfamily.Family, grant *Grant) {
	wanted, particular := family.Addr(request.Wanted)
	for _, addr := range request.Held {
		if ipfamily.Of(addr) == family && Contains(l.ranges, addr) && l.owners[addr] == "" && (!particular || addr == wanted) {
			l.give(addr, request, grant)
			return
		}
	}
}

func (l *ledger) grantWanted(request Request, family ipfamily.Family, grant *Grant) {
	addr, particular := family.Addr(request.Wanted)
	switch {
	case !particular:
	case !Contains(l.ranges, addr):
		grant.Problems = append(grant.Problems, health.New(Outside, "loadBalancerIP %s is outside servicelb-pool (%s)", addr, describe(l.ranges)).
			Fix("ask for an address in the pool, or add this one to it"))
	case l.owners[addr] != "":
		grant.Problems = append(grant.Problems, health.New(InUse, "loadBalancerIP %s belongs to %s", addr, l.owners[addr]).
			Fix("ask for another address"))
	default:
		l.give(addr, request, grant)
	}
}

func (l *ledger) grantAny(request Request, family ipfamily.Family, grant *Grant) {
	if _, particular := family.Addr(request.Wanted); particular || !Serves(l.ranges, []ipfamily.Family{family}) {
		return
	}
	for i, whole := range l.ranges {
		if ipfamily.Of(whole.First) != family {
			continue
		}
		for rest := &l.unsearched[i]; rest.First.IsValid() && whole.Contains(rest.First); rest.First = rest.First.Next() {
			if l.owners[rest.First] == "" && (ordinary(rest.First) || whole.First == whole.Last) {
				l.give(rest.First, request, grant)
				return
			}
		}
	}
	grant.Problems = append(grant.Problems, health.New(Exhausted, "servicelb-pool (%s) has no free %s address", describe(l.ranges), family).
		Fix("widen the pool, or delete a LoadBalancer Service"))
}

// ordinary is false for what is usually a LAN's own address, its broadcast or its routers' anycast.
func ordinary(addr netip.Addr) bool {
	if addr.Is4() {
		last := addr.As4()[3]
		return last != 0 && last != 255
	}
	return netip.PrefixFrom(addr, 64).Masked().Addr() != addr
}

func describe(ranges []config.AddrRange) string {
	texts := make([]string, len(ranges))
	for i, r := range ranges {
		texts[i] = r.String()
	}
	return strings.Join(texts, ", ")
}
