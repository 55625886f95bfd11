package servicelb

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/reconcile"
)

// maxJudged bounds the ports that the host's rules are judged for, since each takes several walks through them.
const maxJudged = 1024

// judgeHostRules keeps stopped until ctx ends.
func (n *node) judgeHostRules(ctx context.Context) {
	loop := reconcile.Loop{Inputs: []reconcile.Input{n.HostRules, &n.programmed, n.Facts}, Debounce: time.Second}
	loop.Run(ctx, func(context.Context, bool) reconcile.Next {
		n.stopped.Set(stoppedBy(n.HostRules.Get(), ruleset.Node{Plan: n.Plan.Get(), Facts: n.Facts.Get()}, n.programmed.Get()))
		return reconcile.Done
	})
}

func stoppedBy(rules ruleset.Ruleset, node ruleset.Node, state *model.State) (stopped model.Stopped) {
	if !rules.CanStop() {
		return stopped
	}
	judged := map[string]bool{}
	for _, f := range state.Frontends[:min(len(state.Frontends), maxJudged)] {
		if _, blocked := rules.StopsClients(node, f.Socket, state.Targets[f.Outside]); blocked {
			stopped.Blocked = append(stopped.Blocked, f.Socket)
		}
		for _, endpoint := range state.Targets[f.Inside].Endpoints {
			pod := model.Socket{Addr: endpoint.Addr.Addr(), Port: model.Port{Protocol: f.Protocol, Number: endpoint.Addr.Port()}}
			if !judged[f.Inside] && endpoint.NextHop == model.OnThisNode && rules.ShutsOff(node, pod) {
				stopped.ShutOff = append(stopped.ShutOff, endpoint.Addr)
			}
		}
		judged[f.Inside] = true
	}
	slices.SortFunc(stopped.ShutOff, netip.AddrPort.Compare)
	stopped.ShutOff = slices.Compact(stopped.ShutOff)
	return stopped
}
