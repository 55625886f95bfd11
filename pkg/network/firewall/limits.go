package firewall

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/nft"
	"skerry/pkg/network/servicelb/model"
)

func limitName(l model.Limit) string {
	return fmt.Sprintf("limit/%s/%s/%s", l.Service, l.Entrance, l.Family)
}

// addLimits drops the clients that a Service refuses before kube-proxy, or the backend itself, can take them.
func addLimits(table *nft.Table, s state, prerouting, output *nft.Chain) {
	for _, f := range s.families {
		if len(f.limits) == 0 {
			continue
		}
		ports := nft.Set{Name: "limited-ports-" + string(f.family), Key: nft.Key{nft.Protocol, nft.DstPort}, Verdicts: true}
		sockets := nft.Set{
			Name: "limited-sockets-" + string(f.family), Key: nft.Key{nft.DstAddr(f.family), nft.Protocol, nft.DstPort}, Verdicts: true,
		}
		for _, l := range f.limits {
			addLimit(table, s, f, l)
			for _, socket := range l.Sockets {
				set, key := &ports, []nft.Value{protocols[socket.Protocol], nft.Port(socket.Number)}
				if !socket.Addr.IsUnspecified() {
					set, key = &sockets, slices.Insert(key, 0, nft.Addr(socket.Addr))
				}
				set.Elements = append(set.Elements, nft.Element{Key: nft.Concat(key...), Verdict: nft.JumpTo(limitName(l))})
			}
		}
		table.Sets = append(table.Sets, ports, sockets)
		for _, chain := range []*nft.Chain{prerouting, output} {
			addRule(chain, sockets.Key.Dispatch(sockets.Name))
			addRule(chain, nft.OfFamily(f.family), nft.ToLocal, ports.Key.Dispatch(ports.Name))
		}
	}
}

func addLimit(table *nft.Table, s state, f familyState, l model.Limit) {
	chain := nft.Chain{Name: limitName(l)}
	if l.Entrance == model.BackendPort {
		for _, entrance := range s.perimeter.entrances {
			addRule(&chain, arrivesOn(entrance), nft.Return)
		}
		addRule(&chain, nft.FromLocal, nft.Return)
		addRule(&chain, nft.From(f.pods), nft.Return)
		addRule(&chain, nft.SrcAddr(f.family).In("hosts-"+string(f.family)), nft.Return)
	}
	if l.Sources.Restricted {
		sources := nft.PrefixSet(chain.Name+"/sources", f.family, l.Sources.Ranges)
		table.Sets = append(table.Sets, sources)
		addRule(&chain, nft.SrcAddr(f.family).NotIn(sources.Name), nft.Drop)
	}
	if l.Narrowed {
		addrs := nft.AddrSet(chain.Name+"/addresses", f.family, l.Addrs)
		table.Sets = append(table.Sets, addrs)
		addRule(&chain, nft.DstAddr(f.family).NotIn(addrs.Name), nft.Drop)
	}
	table.Chains = append(table.Chains, chain)
}

// limitChains does the same with iptables.
func limitChains(s state, f familyState, prerouting, output *chain) (chains []chain) {
	for _, l := range f.limits {
		c := chain{table: "mangle", name: fmt.Sprintf("%sLIMIT-%.6x", chainPrefix, sha256.Sum256([]byte(limitName(l))))}
		if l.Entrance == model.BackendPort {
			for _, entrance := range s.perimeter.entrances {
				c.add("-i %s+ -j RETURN", entrance)
			}
			c.add("-m addrtype --src-type LOCAL -j RETURN")
			c.add("-s %s -j RETURN", f.pods)
			for _, node := range f.perimeter.nodes {
				c.add("-s %s -j RETURN", node)
			}
		}
		for _, source := range matches(l.Sources.Restricted, "-s", l.Sources.Ranges, f) {
			for _, addr := range matches(l.Narrowed, "-d", hostPrefixes(l.Addrs), f) {
				c.add("%s%s-j RETURN", source, addr)
			}
		}
		c.add("-j DROP")
		chains = append(chains, c)
		for _, socket := range l.Sockets {
			at := "-m addrtype --dst-type LOCAL"
			if !socket.Addr.IsUnspecified() {
				at = "-d " + socket.Addr.String()
			}
			for _, hook := range []*chain{prerouting, output} {
				hook.add("-p %s --dport %d %s -m conntrack --ctstate NEW -j %s", strings.ToLower(string(socket.Protocol)), socket.Number, at, c.name)
			}
		}
	}
	return chains
}

func hostPrefixes(addrs []netip.Addr) (prefixes []netip.Prefix) {
	for _, addr := range addrs {
		prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return prefixes
}

// matches returns the alternatives of an iptables match. Without a limit there is one, which is empty.
func matches(limited bool, option string, prefixes []netip.Prefix, f familyState) (texts []string) {
	if !limited {
		return []string{""}
	}
	for _, prefix := range prefixes {
		if prefix.Addr().Is4() == f.pods.Addr().Is4() {
			texts = append(texts, fmt.Sprintf("%s %s ", option, prefix))
		}
	}
	return texts
}

// refusedFlows matches the connections that kube-proxy took before a limit was there.
type refusedFlows map[model.Socket]model.Limit

func endRefusedFlows(limits []model.Limit) error {
	refused := refusedFlows{}
	for _, l := range limits {
		for _, socket := range l.Sockets {
			refused[socket] = l
		}
	}
	if len(refused) == 0 {
		return nil
	}
	_, err4 := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, refused)
	_, err6 := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET6, refused)
	return errors.Join(err4, err6)
}

func (r refusedFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	socket := model.Socket{Addr: addrOf(flow.Forward.DstIP), Port: model.Port{Number: flow.Forward.DstPort}}
	for name, number := range protocols {
		if number[0] == flow.Forward.Protocol {
			socket.Protocol = name
		}
	}
	called := socket.Addr
	limit, found := r[socket]
	if socket.Addr = netip.IPv6Unspecified(); called.Is4() {
		socket.Addr = netip.IPv4Unspecified()
	}
	if !found {
		limit, found = r[socket]
		found = found && isLocal(called)
	}
	translated := addrOf(flow.Reverse.SrcIP) != called
	return found && translated && !limit.Admits(addrOf(flow.Forward.SrcIP), called)
}
