package wireguard

import (
	"slices"
	"time"
)

// relayTurn is how long each relay is tried for a server that is sought.
const relayTurn = 10 * time.Second

// chooseRelay must give the same node at both ends, since each accepts the other's packets from
// its relay alone.
func chooseRelay(links []Link, to *Link) *Link {
	if to.Direct {
		return nil
	}
	for i := range links {
		if relay := &links[i]; relay.Direct && !slices.Contains(to.Indirect, relay.Name) {
			return relay
		}
	}
	return nil
}

// seekRelay goes by answers, and not by adverts. Those may be out of date, and newer ones can only come through the
// relay itself: a watch that catches up passes through states in which the server reached nobody.
func (c *contact) seekRelay(now time.Time, links []Link, server, advised *Link) *Link {
	var relays []*Link
	for i := range links {
		if links[i].Direct {
			relays = append(relays, &links[i])
		}
	}
	if server.Direct || len(relays) == 0 {
		return nil
	}
	inUse := slices.IndexFunc(relays, func(relay *Link) bool { return relay.Name == c.relay })
	switch {
	case inUse < 0 && advised != nil:
		return advised
	case inUse < 0 || server.Silent && now.Sub(c.relaySince) >= relayTurn:
		return relays[(inUse+1)%len(relays)]
	}
	return relays[inUse]
}

// pickRelay returns the node that passes packets on to a peer, if one does.
func (c *contact) pickRelay(now time.Time, links []Link, to *Link) *Link {
	relay := chooseRelay(links, to)
	if to.Sought {
		relay = c.seekRelay(now, links, to, relay)
	}
	if relay != nil {
		to.Relay = relay.Name
	}
	if to.Relay != c.relay {
		c.relay, c.relaySince = to.Relay, now
	}
	c.relayed = relay != nil
	return relay
}
