package policy

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
)

const masqueradedChain = "masqueraded"

// addMasqueraded judges a connection that this node is about to masquerade by the policies of the pod on
// another node that it goes to. That node will see this one's address, which an ipBlock may admit.
func (c *compiler) addMasqueraded() {
	var byAddress []func(Pod) bool
	for _, policy := range c.policies {
		if policy.admitsByAddress() {
			byAddress = append(byAddress, policy.selector())
		}
	}
	if len(byAddress) == 0 {
		return
	}
	var atRisk []Pod
	others := map[ipfamily.Family][]nft.Element{}
	for _, pod := range c.remote {
		if slices.ContainsFunc(byAddress, func(selects func(Pod) bool) bool { return selects(pod) }) {
			atRisk = append(atRisk, pod)
			continue
		}
		for _, addr := range pod.Addrs {
			family := ipfamily.Of(addr)
			others[family] = append(others[family], nft.Element{Key: nft.Addr(addr), Verdict: nft.GoTo(openChain)})
		}
	}
	verdicts, _ := c.addPods(masqueradedChain, ingress, atRisk)
	rules := []nft.Rule{{nft.ConnEstablished, nft.Accept}, {nft.OutInterface.Is(nft.Interface(plan.PodBridge)), nft.Accept}}
	for _, pods := range c.podRanges {
		family := ipfamily.Of(pods.Addr())
		set := nft.Set{
			Name: nameOf(masqueradedChain, string(family)), Key: nft.Key{nft.DstAddr(family)},
			Verdicts: true, Elements: slices.Concat(verdicts[family], others[family]),
		}
		// A pod that the directory does not list yet may be a guarded one.
		rules = append(rules, nft.Rule{set.Key.Dispatch(c.set(set))}, nft.Rule{nft.To(pods), nft.Count, nft.Drop})
	}
	c.chain(masqueradedChain, rules...)
	c.table.Chains = append(c.table.Chains, nft.Chain{Name: "to-other-nodes", Hook: nft.Filter(nft.Forward, ingressPriority), Rules: []nft.Rule{
		{nft.PacketMark.Masked(nft.Bits(plan.MasqueradeMark)).IsNot(nft.Bits(0)), nft.Goto(masqueradedChain)},
		{nft.ConnMark.Masked(nft.Bits(model.MarkMask)).Is(nft.Bits(model.Masqueraded.Mark())), nft.Goto(masqueradedChain)},
	}})
}

func (p Policy) admitsByAddress() bool {
	return slices.ContainsFunc(p.Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool {
		return slices.ContainsFunc(rule.From, func(peer networkingv1.NetworkPolicyPeer) bool { return peer.IPBlock != nil })
	})
}
