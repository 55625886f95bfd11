package policy

import (
	networkingv1 "k8s.io/api/networking/v1"

	"skerry/pkg/health"
)

// One policy's limits.
const maxRules, maxSelectors, maxRanges = 2000, 1000, 20000

const codeTooLarge health.Code = "too-large"

// excessOf says why a policy is set aside, if it is. It then isolates its pods, and admits nothing.
func excessOf(spec networkingv1.NetworkPolicySpec) []health.Problem {
	var rules, selectors, ranges int
	for _, d := range directions {
		for _, g := range d.grants(spec) {
			rules += max(len(g.ports), 1)
			for _, peer := range g.peers {
				if peer.IPBlock == nil {
					selectors++
				} else {
					ranges += 1 + len(peer.IPBlock.Except)
				}
			}
		}
	}
	for _, limit := range []struct {
		count, most int
		what        string
	}{{rules, maxRules, "ports and rules"}, {selectors, maxSelectors, "selectors"}, {ranges, maxRanges, "ranges"}} {
		if limit.count > limit.most {
			return []health.Problem{health.New(codeTooLarge, "it isolates its pods, and admits nothing: it has %d %s, and the limit is %d",
				limit.count, limit.what, limit.most).Fix("shorten it; endPort names many ports at once")}
		}
	}
	return nil
}
