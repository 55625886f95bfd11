package plan

import "skerry/pkg/health"

func decideOverlay(in Inputs, p Plan) (Overlay, []health.Problem, error) {
	const vxlanOverhead = 50
	parent, held := in.Facts.InterfaceWith(p.Internal[0])
	if !held {
		return in.Previous.Overlay, nil, nil
	}
	return Overlay{Backend: p.Cluster.Backend, Interface: parent.Name, PodMTU: parent.MTU - vxlanOverhead}, nil, nil
}
