package model

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// Sites is what a node programs for endpoints that are not pods: programs on a node's host, and devices on its LAN.
// Their addresses mean nothing at another site, or something else, so only a connection's mark leads to them.
type Sites struct {
	// Gateways are this node's addresses on the pod network.
	Gateways []netip.Addr `json:"gateways,omitempty"`
	// Far are the other sites' endpoints, which nothing may send to outside the return path.
	Far []Socket `json:"far,omitempty"`
	// OnHost and Devices are this node's.
	OnHost  []Socket `json:"onHost,omitempty"`
	Devices []Socket `json:"devices,omitempty"`
	// Unmasked are those of the Devices that may see other sites' clients.
	Unmasked []Socket `json:"unmasked,omitempty"`
	// Clashes are the private addresses of peers at other sites, which take no packet that has one as its source.
	Clashes []Clash `json:"clashes,omitempty"`
}

// Clash is a peer's address that a client at this site may have too.
type Clash struct {
	Peer NextHop    `json:"peer"`
	Addr netip.Addr `json:"address"`
}

// Alias returns an address that no machine has, which stands for addr on the return path. Both ends derive it.
func Alias(addr netip.Addr) netip.Addr {
	bytes := addr.AsSlice()
	if addr.Is4() {
		bytes[0] = 0xf0 | bytes[0]%15 // reserved, and never the broadcast address
	} else {
		bytes[0] = 0x01
	}
	alias, _ := netip.AddrFromSlice(bytes)
	return alias
}

// Spread reads the Services that have an endpoint at another site, or one at this site that is not a pod.
func Spread(objects []*corev1.Service, endpoints []*discoveryv1.EndpointSlice, p plan.Plan, nodes []plan.Node) []*Service {
	apart, spread := plan.Apart(nodes, p.NodeName), map[string]bool{}
	if !p.Overlay.Sealed() && len(apart) == 0 {
		return nil
	}
	notAPod := func(text string) bool {
		addr, err := netip.ParseAddr(text)
		return err == nil && !anyContains(p.Cluster.PodRanges, addr)
	}
	for _, slice := range endpoints {
		for _, endpoint := range slice.Endpoints {
			if apart[ptr.Deref(endpoint.NodeName, "")] || slices.ContainsFunc(endpoint.Addresses, notAPod) {
				spread[serviceOf(slice)] = true
			}
		}
	}
	delete(spread, "default/kubernetes") // The firewall leads it to a server that answers.
	return new(Reader).read(objects, endpoints, func(s *corev1.Service) bool { return spread[s.Namespace+"/"+s.Name] })
}

// foreign reports whether one of a node's addresses may be another machine's at this site.
func (d *decider) foreign(m *reportingNode, addr netip.Addr) bool {
	return d.apart[m.Name] && !plan.IsPublic(addr)
}

// atOtherSite reports whether the pod network leads neither to an endpoint nor to its LAN.
func (d *decider) atOtherSite(m *reportingNode, addr netip.Addr) bool {
	return m != nil && d.apart[m.Name] && d.State.OwnCNI && !anyContains(d.State.PodRanges, addr)
}

func (d *decider) farEndpoint(m *reportingNode, at netip.AddrPort, hidden bool) (Endpoint, bool) {
	if hop := d.nextHops[m.Name]; hop != 0 {
		aliased := slices.ContainsFunc(d.own, func(a Address) bool { return a.Addr == at.Addr() })
		return Endpoint{Addr: at, NextHop: hop, Hidden: hidden, Aliased: aliased}, true
	}
	// Most programs listen on the node's address in the pod network too.
	pods, ok := ipfamily.Of(at.Addr()).Prefix(m.PodRanges)
	if ok = ok && m.hasAddr(at.Addr()); ok {
		d.masqueraded[m.Name] = true
	}
	return Endpoint{Addr: netip.AddrPortFrom(plan.Gateway(pods), at.Port()), NextHop: Masqueraded}, ok
}

func (d *decider) addSites() {
	if !d.report.RepliesAsAsked {
		return
	}
	sites := &d.State.Sites
	for _, pods := range d.in.Plan.PodRanges {
		sites.Gateways = append(sites.Gateways, plan.Gateway(pods))
	}
	for _, peer := range d.State.Path.Peers {
		for _, addr := range d.byName[peer.Name].Internal {
			if d.foreign(d.byName[peer.Name], addr) {
				sites.Clashes = append(sites.Clashes, Clash{peer.Number, addr})
			}
		}
	}
	near := map[Socket]bool{}
	for _, s := range d.in.Spread {
		anyApart, anyFar := d.sortBackends(s, near)
		if anyFar && ptr.Deref(s.Object.Spec.InternalTrafficPolicy, "") != corev1.ServiceInternalTrafficPolicyLocal {
			d.addClusterIPs(s)
		}
		// A node that is not to serve a LoadBalancer does not vouch for its clients' addresses either.
		if anyApart && !d.in.Plan.Firewall.SomeNodePorts && (!Balanced(s.Object) || d.self.eligible(s)) {
			d.addNodePorts(s)
		}
	}
	sites.Far = slices.DeleteFunc(sites.Far, func(socket Socket) bool { return near[socket] })
	for _, list := range []*[]Socket{&sites.Far, &sites.OnHost, &sites.Devices, &sites.Unmasked} {
		slices.SortFunc(*list, func(a, b Socket) int { return cmp.Or(a.Addr.Compare(b.Addr), a.compare(b.Port)) })
		*list = slices.Compact(*list)
	}
	if d.in.Plan.Cluster.DisableKubeProxy { // Whatever stands in for it has them.
		d.State.Proxied = nil
	}
}

// sortBackends lists those that are not pods. It reports whether any is at another site, and any of those not a pod.
func (d *decider) sortBackends(s *Service, near map[Socket]bool) (anyApart, anyFar bool) {
	sites := &d.State.Sites
	for port, backends := range s.backends {
		for _, b := range backends {
			socket := Socket{b.addr.Addr(), Port{port.Protocol, b.addr.Port()}}
			switch anyApart = anyApart || d.apart[b.node]; {
			case d.atOtherSite(d.byName[b.node], socket.Addr):
				sites.Far, anyFar = append(sites.Far, socket), true
				continue
			case anyContains(d.State.PodRanges, socket.Addr) || !socket.Addr.IsGlobalUnicast():
			case slices.ContainsFunc(d.own, func(a Address) bool { return a.Addr == socket.Addr }):
				sites.OnHost = append(sites.OnHost, socket)
			case b.node == d.self.Name:
				if sites.Devices = append(sites.Devices, socket); s.unmasked {
					sites.Unmasked = append(sites.Unmasked, socket)
				}
			}
			near[socket] = true
		}
	}
	return anyApart, anyFar
}

func (d *decider) addClusterIPs(s *Service) {
	for _, text := range s.Object.Spec.ClusterIPs {
		if addr, err := netip.ParseAddr(text); err == nil {
			for _, port := range s.ports {
				name := d.target(s, port, ipfamily.Of(addr), clusterIP)
				d.State.Proxied = append(d.State.Proxied, Frontend{Socket: Socket{addr, port}, Inside: name})
			}
		}
	}
}

// addNodePorts keeps to the addresses that the Service's limits leave them.
func (d *decider) addNodePorts(s *Service) {
	addresses := slices.Clone(d.own)
	if Balanced(s.Object) && d.in.Listen.narrows || s.listen.narrows {
		addresses = s.listen.apply(d.self.Addresses)
	} else { // Other nodes' pods call there.
		for _, addr := range d.State.Sites.Gateways {
			addresses = append(addresses, Address{Addr: addr})
		}
	}
	for i, port := range s.ports {
		number := uint16(s.Object.Spec.Ports[i].NodePort)
		for _, a := range addresses {
			if number != 0 && a.Addr.IsGlobalUnicast() && slices.Contains(s.families, ipfamily.Of(a.Addr)) {
				f := d.frontend(s, Socket{a.Addr, port})
				f.Number, f.Via = number, a.via
				d.State.Proxied = append(d.State.Proxied, f)
			}
		}
	}
}

func (d *decider) warnOfSites() {
	few := func(set map[string]bool) string {
		names := slices.Sorted(maps.Keys(set))
		return strings.Join(names[:min(len(names), 5)], ", ")
	}
	if len(d.unheard) > 0 {
		d.Problems = append(d.Problems, health.New("servicelb-peer-silent",
			"backends on %s do not answer on the return path, and get connections only where a Service has no others", few(d.unheard)).
			Fix("run `skerry doctor` there"))
	}
	if len(d.unreached) > 0 {
		d.Problems = append(d.Problems, health.New("servicelb-endpoint-unreached",
			"endpoint %s is at another site, and there is no return path to the node that it names", few(d.unreached)).
			Fix("run `skerry doctor` on that node"))
	}
}
