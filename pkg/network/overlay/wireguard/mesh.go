// Package wireguard is the wireguard-native backend. It finds a path to each peer: over a shared
// LAN, through the NATs before the two, or through a node that both reach.
//
// Each node has a probe address that is always routed straight to it, so the direct path can be
// tried while pods use a relay. A ping is a round trip, so both ends come to the same verdict.
package wireguard

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/pkg/network/ipfamily"
)

const (
	pingEvery = 1900 * time.Millisecond
	// silence is how long a direct link may go without an answer.
	silence = 6 * time.Second
	// A peer's endpoints are dialled in turn: briskly at first, then at WireGuard's own pace.
	dialEvery, slowDialEvery = 1900 * time.Millisecond, 5 * time.Second
	briskFor                 = 2 * time.Minute
	// gracePeriod is how long a new handshake or a new peer gets to produce an answer.
	gracePeriod = 3 * time.Second
	// sessionLife is how long WireGuard uses the keys of one handshake.
	sessionLife = 3 * time.Minute
	// chatter is more than a peer's probes, keepalives and handshakes come to between two steps.
	chatter = 512
)

// Peer is another node.
type Peer struct {
	Name   string
	Key    wgtypes.Key
	Ranges []netip.Prefix
	Probe  netip.Addr
	// Declared are the endpoints that it gives for itself, inside ones first. Observed are those
	// that other nodes see it at.
	Declared, Observed []netip.AddrPort
	// Indirect names the nodes that it does not reach directly.
	Indirect []string
	// Sought is set for a server while no server's API answers outside the pod network.
	Sought bool
	// Silent is set if it has long given no answer on the path that pods use.
	Silent bool
}

// status is what the device knows of a peer.
type status struct {
	endpoint  netip.AddrPort
	handshake time.Time
	received  int64
	allowed   []netip.Prefix
}

// Link is the path to a peer, and what to do about it now.
type Link struct {
	Peer
	Direct   bool
	Endpoint netip.AddrPort // if Direct
	Relay    string         // unless Direct, the node that passes packets on, if there is one
	Tried    []netip.AddrPort
	// Ping asks for a probe to be sent to the peer's probe address.
	Ping bool

	// missing is set once the peer has had its time to answer directly.
	missing bool
	// dial, if valid, is where to start a new handshake.
	dial    netip.AddrPort
	allowed []netip.Prefix
}

// mesh decides how each peer is reached. It has no clock, socket or device.
type mesh struct {
	contacts map[wgtypes.Key]*contact
	byProbe  map[netip.Addr]*contact
	stepped  time.Time
}

// contact is the history of the direct path to a peer.
type contact struct {
	last            status
	direct, relayed bool
	answering       bool           // the peer has just begun a handshake
	worked          netip.AddrPort // the endpoint when it was last direct
	dialled         map[netip.AddrPort]time.Time
	relay           string // unknown for a link that was taken over
	relaySince      time.Time

	lost, lastDial, pinged time.Time
	answered, asked        time.Time // when it answered our probe, and sent its own
	shook, traffic         time.Time // when a handshake, and any packet, last came
	data                   time.Time // when more than chatter last came
}

// newContact takes over a link that an earlier run left working.
func newContact(now time.Time, peer Peer, s status) *contact {
	c := &contact{last: s, lost: now, dialled: map[netip.AddrPort]time.Time{}}
	if now.Sub(s.handshake) < sessionLife {
		c.direct = slices.Contains(s.allowed, peer.Ranges[0])
		c.relayed, c.shook = !c.direct, now
		if c.direct {
			c.traffic = now
		}
	}
	if c.worked = s.endpoint; !c.direct && len(s.allowed) > 0 {
		c.lost = now.Add(-gracePeriod)
	}
	return c
}

// step takes the peers in the order in which they are preferred as relays, the same on all nodes.
func (m *mesh) step(now time.Time, peers []Peer, statuses map[wgtypes.Key]status) []Link {
	before := m.contacts
	if now.Sub(m.stepped) > gracePeriod {
		before = nil // this process was held up, so the silence is its own
	}
	m.stepped = now
	m.contacts, m.byProbe = map[wgtypes.Key]*contact{}, map[netip.Addr]*contact{}
	links := make([]Link, len(peers))
	for i, peer := range peers {
		c := before[peer.Key]
		if c == nil {
			c = newContact(now, peer, statuses[peer.Key])
		}
		m.contacts[peer.Key], m.byProbe[peer.Probe] = c, c
		links[i] = c.step(now, peer, statuses[peer.Key])
	}
	for i := range links {
		link := &links[i]
		firstHop := cmp.Or(m.contacts[link.Key].pickRelay(now, links, link), link)
		firstHop.allowed = append(firstHop.allowed, link.Ranges...)
	}
	return links
}

func (c *contact) step(now time.Time, peer Peer, s status) Link {
	if !s.handshake.IsZero() && !s.handshake.Equal(c.last.handshake) {
		c.shook = now
	}
	heard := s.received > c.last.received
	if heard && !s.handshake.IsZero() {
		c.traffic = now
	}
	if s.received-c.last.received > chatter && !s.handshake.IsZero() {
		c.data = now
	}
	// The end that answers a handshake is the last to count it, while the other already sends with its keys.
	// A dial would throw those away, so it waits for one step.
	c.answering = heard && s.handshake.IsZero() && !c.answering
	c.last = s
	working := c.judge(now)

	link := Link{Peer: peer, Direct: c.direct, allowed: []netip.Prefix{ipfamily.Host(peer.Probe)}}
	if c.direct {
		link.Endpoint, c.worked = s.endpoint, s.endpoint
	} else {
		link.Tried, link.missing = c.candidates(peer), now.Sub(c.lost) >= gracePeriod
	}
	// A dial ends the session, and with it the data that still flows although probes are lost.
	if !working && !c.answering && now.Sub(c.data) >= silence && now.Sub(c.shook) > gracePeriod+pingEvery {
		link.dial = c.nextDial(now, link.Tried)
	}
	if link.dial.IsValid() || !s.handshake.IsZero() && now.Sub(c.pinged) >= pingEvery {
		link.Ping, c.pinged = true, now
	}
	return link
}

// judge decides whether pods use the direct path, and reports whether that path works.
func (c *contact) judge(now time.Time) bool {
	// The peer leaves a relay only if its skerry runs, which its own probes show.
	working, agreed := now.Sub(c.answered) < silence, !c.relayed || now.Sub(c.asked) < silence
	if c.answered.IsZero() {
		// Its firewall may drop pings, so any packet must do.
		working, agreed = now.Sub(c.traffic) < silence, now.Sub(c.shook) >= gracePeriod && c.traffic.After(c.shook)
	}
	working = working && !c.last.handshake.IsZero()
	if c.direct && !working {
		c.lost = now
		clear(c.dialled)
	}
	c.direct = working && (c.direct || agreed)
	return working
}

func (c *contact) candidates(peer Peer) (endpoints []netip.AddrPort) {
	for _, endpoint := range slices.Concat(peer.Declared, peer.Observed, []netip.AddrPort{c.worked}) {
		if endpoint.IsValid() && !slices.Contains(endpoints, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints
}

// nextDial picks the endpoint that has waited longest. Dialling also opens this node's NAT to
// the peer, which is dialling too.
func (c *contact) nextDial(now time.Time, endpoints []netip.AddrPort) netip.AddrPort {
	pause := dialEvery
	if now.Sub(c.lost) > briskFor {
		pause = slowDialEvery
	}
	if len(endpoints) == 0 || now.Sub(c.lastDial) < pause {
		return netip.AddrPort{}
	}
	next := slices.MinFunc(endpoints, func(a, b netip.AddrPort) int { return c.dialled[a].Compare(c.dialled[b]) })
	maps.DeleteFunc(c.dialled, func(tried netip.AddrPort, _ time.Time) bool { return !slices.Contains(endpoints, tried) })
	c.dialled[next], c.lastDial = now, now
	return next
}

// hear takes note of a peer's probe, or of its answer to ours. It reports whether a step is due
// at once, so that the two ends leave a relay together.
func (m *mesh) hear(now time.Time, from netip.Addr, request bool) bool {
	c := m.byProbe[from]
	switch {
	case c == nil:
		return false
	case !request:
		c.answered = now
		return !c.direct
	}
	fresh := now.Sub(c.asked) > pingEvery/4
	c.asked = now
	if c.direct || !fresh {
		return false
	}
	c.pinged = time.Time{}
	return true
}
