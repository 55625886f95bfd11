package lab

import (
	"fmt"
	"strings"
	"time"
)

// Translation is what a router does to the addresses of its inside LAN.
type Translation int

const (
	// NoNAT routes in both directions. Hosts on the outside LAN get a route to the inside one.
	NoNAT Translation = iota
	// PortPreservingNAT masquerades, keeps source ports where it can, and lets only replies in.
	PortPreservingNAT
	// PortRandomisingNAT does the same with a random source port for every flow.
	PortRandomisingNAT
)

// Router is a host that joins two LANs: eth0 is outside, and eth1 is the inside LAN's gateway.
// Its NAT covers both families, and never hairpins.
type Router struct {
	*Host
}

const natRules = `
table inet nat {
	chain inbound { type nat hook prerouting priority dstnat; }
	chain outbound {
		type nat hook postrouting priority srcnat
		oifname eth0 masquerade %s
	}
	chain forward {
		type filter hook forward priority filter
		iifname eth0 ct state new ct status & dnat == 0 drop
	}
	chain input {
		type filter hook input priority filter
		meta l4proto { icmp, ipv6-icmp } accept
		# Refusing instead would leave a conntrack entry that spoils hole punching.
		iifname eth0 ct state new drop
		iifname eth1 fib daddr . iif type != local drop
	}
}`

// Router makes the gateway of inside.
func (l *Lab) Router(t T, name string, inside, outside *LAN, translation Translation) *Router {
	t.Helper()
	r := &Router{l.Host(t, name, outside)}
	r.connect(t, inside, inside.Gateway())
	r.Run(t, "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
	switch translation {
	case PortPreservingNAT:
		r.nft(t, fmt.Sprintf(natRules, ""))
	case PortRandomisingNAT:
		r.nft(t, fmt.Sprintf(natRules, "fully-random"))
	case NoNAT:
		for _, prefix := range inside.Ranges {
			if via := r.Addrs().Like(prefix.Addr()); via.IsValid() {
				outside.routes = append(outside.routes, route{to: prefix, via: via})
			}
		}
		for _, nic := range outside.nics {
			if nic.present {
				nic.addRoutes(t)
			}
		}
	}
	return r
}

// OneToOne gives a host behind a NAT router outside addresses of its own, as a cloud does, and
// returns them. The host itself, and its neighbours, cannot reach them.
func (r *Router) OneToOne(t T, host *Host) Addrs {
	t.Helper()
	public := r.NICs[0].LAN.Allocate()
	// Masquerading would take the newest IPv6 address for everyone, unless it is deprecated.
	r.NICs[0].changeAddrs(t, "add", public, "preferred_lft 0")
	var rules []string
	var mapped Addrs
	for _, outer := range public {
		inner, family := host.Addrs().Like(outer), "ip6"
		if !inner.IsValid() {
			continue
		}
		if outer.Is4() {
			family = "ip"
		}
		mapped = append(mapped, outer)
		rules = append(rules,
			fmt.Sprintf("add rule inet nat inbound iifname eth0 %s daddr %s dnat %[1]s to %[3]s", family, outer, inner),
			fmt.Sprintf("insert rule inet nat outbound oifname eth0 %s saddr %s snat %[1]s to %[3]s", family, inner, outer))
	}
	r.nft(t, strings.Join(rules, "\n"))
	return mapped
}

// MoveOneToOne gives a host other outside addresses than OneToOne did, and forgets the router's flows.
func (r *Router) MoveOneToOne(t T, host *Host) Addrs {
	t.Helper()
	r.nft(t, "flush chain inet nat inbound")
	public := r.OneToOne(t, host)
	r.Run(t, "conntrack --flush")
	return public
}

// ChangePublicAddress moves a NAT router to new outside addresses, and forgets its flows.
func (r *Router) ChangePublicAddress(t T) {
	t.Helper()
	r.NICs[0].Renumber(t)
	r.Run(t, "conntrack --flush")
}

// Delay puts vde's wirefilter into the router's outside link, since the kernel may lack netem. Packets wait for half of
// roundTrip each way. It is for IPv4, and comes before the router is used.
func (r *Router) Delay(t T, roundTrip time.Duration) {
	t.Helper()
	r.Run(t, `ip address flush dev eth0; ip link set eth0 down; ip link set eth0 name wire
		ip link add line type bridge; ip tuntap add outer mode tap; ip tuntap add eth0 mode tap
		ip link set wire master line; ip link set outer master line`)
	// dpipe fails as the leader of a session, so a shell stays above it.
	r.Start(t, "sh", "-c", fmt.Sprintf("dpipe vde_plug tap://outer = wirefilter -d %d = vde_plug tap://eth0; exit",
		roundTrip.Milliseconds()/2))
	r.Run(t, fmt.Sprintf("for link in wire outer line eth0; do ip link set $link up; done; ip address add %s/%d dev eth0",
		r.IP(), r.NICs[0].LAN.Ranges[0].Bits()))
}

// Narrow makes the router drop, without a word, every packet larger than mtu.
func (r *Router) Narrow(t T, mtu int) {
	t.Helper()
	// Otherwise a host hands over many segments as one packet.
	for _, side := range r.NICs {
		side.LAN.net.Run(t, "ip link set "+side.port+" gso_max_segs 1")
	}
	r.nft(t, fmt.Sprintf(`table inet narrow {
		chain prerouting {
			type filter hook prerouting priority -450
			meta length > %d drop
		}
	}`, mtu))
}

func (r *Router) nft(t T, rules string) {
	t.Helper()
	_, err := r.ExecInput(rules+"\n", "nft", "--file", "-")
	must(t, err)
}
