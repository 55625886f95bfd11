package ruleset

import (
	"slices"
	"strings"
)

// maxDepth is the kernel's limit on nested jumps in nftables.
const maxDepth = 16

// maxVisits bounds the rules of one walk, since chains that jump to each other many times multiply.
const maxVisits = 500_000

// Filter returns the rules at a hook that stop or divert the packet, or may. A hit that is Always
// comes last. The packet takes the marks that rules give it.
func (r Ruleset) Filter(hook Hook, packet *Packet) []Hit {
	return r.walk(hook, false, &walker{packet: packet})
}

// Translate returns the NAT rules at a hook that rewrite the packet, or may. A hit that is Always
// comes last, because a connection is translated once.
func (r Ruleset) Translate(hook Hook, packet *Packet) []Hit {
	return r.walk(hook, true, &walker{packet: packet})
}

// Certain returns the hit that surely happens, if there is one.
func Certain(hits []Hit) (Hit, bool) {
	if i := slices.IndexFunc(hits, func(h Hit) bool { return h.Match == Always }); i >= 0 {
		return hits[i], true
	}
	return Hit{}, false
}

func (r Ruleset) walk(hook Hook, nat bool, w *walker) []Hit {
	for _, base := range r.hooked {
		if base.Hook != hook || base.NAT != nat || !base.Table.serves(w.packet.family()) {
			continue
		}
		w.base, w.byPort = base, false
		if undecided := w.run(base, Always, 0).not(); base.Drops && undecided != Never && !w.onlyByPort {
			w.hits = append(w.hits, Hit{Rule: Rule{Verdict: Drop}, Chain: base, Base: base, Match: undecided, Policy: true})
		}
		if _, ended := Certain(w.hits); ended {
			break
		}
	}
	return w.hits
}

type walker struct {
	packet *Packet
	base   *Chain
	hits   []Hit
	// onlyByPort passes over the stops that are no ban, and that no rule for a port has led to. byPort says that one has.
	onlyByPort, byPort bool
	// visited counts the rules.
	visited int
}

// run takes the packet through a chain that it reaches as surely as reached says. It returns how
// surely a packet that enters gets a final verdict, and so does not come back.
func (w *walker) run(chain *Chain, reached Match, depth int) (decided Match) {
	if chain == nil || depth > maxDepth || w.visited > maxVisits {
		return Never
	}
	left, returned, byPort := Always, false, w.byPort
	// ufw names the ports of Samba and DHCP only to keep them out of its log, and gives them its default.
	byDefault := strings.Contains(chain.Name, "-skip-to-policy-")
	for _, rule := range chain.Rules {
		w.visited++
		if w.byPort = (byPort || rule.namesPort) && !byDefault; w.onlyByPort && rule.Stops() && !w.byPort && !w.bans(chain, rule) {
			continue
		}
		divided := w.packet.divided
		matches := rule.match(w.packet)
		if matches == Never {
			w.packet.divided = divided
			continue
		}
		here := min(reached, left, matches)
		if rule.mark != nil && here == Always {
			rule.mark(w.packet)
		} else if rule.mark != nil {
			forgetMarks(w.packet)
		}
		final, leaves := w.apply(chain, rule, here, depth)
		decided = max(decided, min(left, matches, final))
		returned = returned || leaves == Always && final != Always
		if left = min(left, min(matches, leaves).not()); left == Never {
			break
		}
	}
	if left == Never && !returned {
		return Always
	}
	return decided
}

// apply says how surely a packet that matches rule gets a final verdict, and how surely it leaves the chain.
func (w *walker) apply(chain *Chain, rule Rule, here Match, depth int) (final, leaves Match) {
	switch rule.Verdict {
	case "":
		return Never, Never
	case leave:
		return Never, Always
	case jump:
		final = w.run(chain.Table.chain(rule.Target), here, depth+1)
		return final, final
	case goTo:
		return w.run(chain.Table.chain(rule.Target), here, depth+1), Always
	case Divert:
		w.hits = append(w.hits, Hit{Rule: rule, Chain: chain, Base: w.base, Match: min(here, Unknown)})
		return Never, Never
	case accept:
	default:
		w.hits = append(w.hits, Hit{Rule: rule, Chain: chain, Base: w.base, Match: here})
	}
	return Always, Always
}

func (r Rule) match(packet *Packet) Match {
	all := Always
	for _, holds := range r.conditions {
		if all = min(all, holds(packet)); all == Never {
			break
		}
	}
	return all
}
