package ruleset

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/servicelb/model"
)

// Unjudged is the code of a rule that may deny a published port.
const Unjudged health.Code = "firewall-unjudged"

// Telling sources apart may take portEffort comparisons for some ports, and maxEffort for all. Ports are always told apart.
const portEffort, maxEffort = 200_000, 2_000_000

// Denial is some of the published ports, and the clients to whom the host's input rules deny them by name.
type Denial struct {
	In       string
	To       netip.Addr
	Protocol corev1.Protocol
	Ports    []uint16
	From     []netip.Prefix
}

// DeniedByName returns the input rule that surely stops a packet because of its port or its source. A default policy is none.
func (r Ruleset) DeniedByName(packet Packet) (Hit, bool) {
	return Certain(r.byPort(&walker{packet: &packet}))
}

func (r Ruleset) byPort(w *walker) []Hit {
	w.onlyByPort = true
	hosts := r.Where(func(c *Chain) bool { return !c.Own() })
	hosts.Filter(Prerouting, w.packet) // For the marks.
	return slices.DeleteFunc(hosts.walk(Input, false, w), func(hit Hit) bool { return !hit.Stops() })
}

// Denials returns what the input rules would do to the published ports, whose packets are forwarded and never meet them.
func (r Ruleset) Denials(n Node, open model.Published) ([]Denial, []health.Finding) {
	j := denialJudge{rules: r}
	banned := r.banned()
	// Bans come last, so that many of them leave no port open.
	for _, judge := range []func(Packet, []uint16){j.judge, func(p Packet, ports []uint16) { j.judgeBans(p, ports, banned) }} {
		for _, packet := range n.entrances(open.Floating) {
			for _, protocol := range slices.Sorted(maps.Keys(open.Ports)) {
				if packet.Protocol = strings.ToLower(string(protocol)); r.CanStop() && len(open.Ports[protocol]) > 0 {
					judge(packet, open.Ports[protocol])
				}
			}
		}
	}
	for i, denial := range j.denials {
		slices.SortFunc(denial.From, netip.Prefix.Compare)
		j.denials[i].From = slices.Compact(denial.From)
	}
	remedy := "have the rule match only addresses, interfaces and ports"
	for _, table := range r.Unread {
		j.doubts.Note("cannot read the " + table)
		remedy = "install nft"
	}
	if len(j.doubts.Evidence) == 0 {
		return j.denials, nil
	}
	j.doubts.Problem = health.New(Unjudged, "the host's firewall may deny a published port in a way that skerry cannot follow, and the port stays open").
		Fix("%s; or limit the Service with loadBalancerSourceRanges", remedy)
	return j.denials, []health.Finding{j.doubts}
}

// entrances returns a packet from anyone for each of the host's addresses, by each interface that outsiders can use.
func (n Node) entrances(floating []netip.Addr) (packets []Packet) {
	var devices []string
	addrs := slices.Clone(floating)
	for _, device := range n.Facts.Interfaces {
		if device.ForGuests() {
			continue
		}
		if !device.Own() && !device.Loopback && len(device.Addrs) > 0 {
			devices = append(devices, device.Name)
		}
		for _, addr := range device.Addrs {
			if addr.Prefix.Addr().IsGlobalUnicast() {
				addrs = append(addrs, addr.Prefix.Addr())
			}
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	for _, addr := range slices.Compact(addrs) {
		for _, device := range devices {
			packets = append(packets, Packet{Src: anyone(addr), Dst: ipfamily.Host(addr), In: device, ToHost: true})
		}
	}
	return packets
}

type denialJudge struct {
	rules   Ruleset
	denials []Denial
	doubts  health.Finding
	// effort is that so far, and limit where it ends for the present ports.
	effort, limit int
}

// judge halves the ports, and then the sources, until the rules treat all of them alike.
func (j *denialJudge) judge(packet Packet, ports []uint16) {
	asked := packet
	asked.Port, asked.LastPort = ports[0], ports[len(ports)-1]
	w := walker{packet: &asked}
	hits := j.rules.byPort(&w)
	if j.effort += w.visited + asked.compared; packet.Src.Bits() == 0 {
		j.limit = min(j.effort+portEffort, maxEffort)
	}
	switch _, denied := Certain(hits); {
	case len(hits) == 0:
	case denied:
		j.deny(packet, ports)
	case (packet.Src.Bits() == 0 || j.effort < j.limit) && asked.divided.ports && len(ports) > 1:
		j.judge(packet, ports[:len(ports)/2])
		j.judge(packet, ports[len(ports)/2:])
	case j.effort < j.limit && asked.divided.sources && !packet.Src.IsSingleIP():
		for _, half := range ipfamily.Halves(packet.Src) {
			packet.Src = half
			j.judge(packet, ports)
		}
	case len(j.doubts.Evidence) < 3:
		j.doubts.Note(fmt.Sprintf("for port %d/%s, %s", ports[0], packet.Protocol, hits[0]))
	}
}

// deny adds to an earlier denial where it can.
func (j *denialJudge) deny(packet Packet, ports []uint16) {
	next := Denial{
		In: packet.In, To: packet.Dst.Addr(), Protocol: corev1.Protocol(strings.ToUpper(packet.Protocol)),
		Ports: slices.Clone(ports), From: []netip.Prefix{packet.Src},
	}
	for i := range slices.Backward(j.denials) {
		switch earlier := &j.denials[i]; {
		case earlier.In != next.In || earlier.To != next.To || earlier.Protocol != next.Protocol:
		case slices.Equal(earlier.Ports, next.Ports):
			earlier.From = append(earlier.From, packet.Src)
			return
		case slices.Equal(earlier.From, next.From) && packet.Src.Bits() == 0:
			earlier.Ports = append(earlier.Ports, ports...)
			return
		}
	}
	j.denials = append(j.denials, next)
}
