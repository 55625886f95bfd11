package announce

import (
	"bytes"
	"crypto/sha256"
	"net"
	"net/netip"
	"slices"
)

// Times, in rounds.
const (
	// watchEvery is how often the first two nodes in line check that the holder still answers.
	watchEvery = 5
	// The first in line takes an address after this many unanswered probes. The second waits
	// longer, and so steps in when the first has died before gossip says so.
	firstWaits, secondWaits = 3, 8
	// A holder announces in a burst when it takes or defends an address, and then now and again,
	// by which two holders find each other when a partition heals.
	burstLength, announceEvery = 8, 20
)

// action is what a node does about one address in one round.
type action int

const (
	wait     action = iota
	probe           // ask the link who has the address
	announce        // tell the link that this node has it
)

// ownership is whether one node holds one address, and how far it has got in taking it.
type ownership struct {
	held       bool
	rival      net.HardwareAddr // who else last answered
	unanswered int
	pause      int // rounds until the next probe or announcement
	burst      int
}

// view is what a node has learned since the last round.
type view struct {
	place int // in the line of live nodes that may hold the address; -1 if it may not
	own   net.HardwareAddr
	heard net.HardwareAddr // another machine that answered for the address
	// stirred says that the line has changed, so the holder may be about to.
	stirred bool
}

// next advances the ownership by one round. A holder keeps its address wherever it is in line,
// because moving an address breaks the connections to it.
func (c ownership) next(v view) (ownership, action) {
	switch {
	case v.place < 0:
		return ownership{}, wait
	case c.held && v.heard != nil && bytes.Compare(v.heard, v.own) < 0:
		// Of two holders the lower hardware address stays. They agree on that even without gossip.
		return ownership{rival: v.heard, pause: watchEvery}, wait
	case c.held:
		return c.hold(v)
	case v.place > 1:
		return ownership{}, wait
	}
	if v.heard != nil {
		c = ownership{rival: v.heard, pause: watchEvery - 1}
	}
	if c.pause--; c.pause > 0 && !v.stirred {
		return c, wait
	}
	if c.unanswered >= secondWaits || (v.place == 0 && c.unanswered >= firstWaits) {
		return ownership{held: true, burst: burstLength}.hold(view{})
	}
	c.unanswered, c.pause = c.unanswered+1, 0
	return c, probe
}

func (c ownership) hold(v view) (ownership, action) {
	if v.heard != nil {
		c.burst = burstLength
	}
	if c.pause--; c.pause > 0 && c.burst == 0 && !v.stirred {
		return c, wait
	}
	c.burst, c.pause = max(c.burst-1, 0), announceEvery
	return c, announce
}

// placeInLine ranks self among nodes by a hash of name and address. Every node finds the same
// order, and addresses spread over the nodes.
func placeInLine(self string, addr netip.Addr, nodes []string) int {
	if !slices.Contains(nodes, self) {
		return -1
	}
	ticket := func(name string) []byte {
		sum := sha256.Sum256(append(addr.AsSlice(), name...))
		return sum[:]
	}
	own, place := ticket(self), 0
	for _, name := range nodes {
		if bytes.Compare(ticket(name), own) < 0 {
			place++
		}
	}
	return place
}
