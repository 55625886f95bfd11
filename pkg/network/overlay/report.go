package overlay

import (
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
)

// PeerUnreachable is the Node condition that is true while the pods of some node cannot be reached.
const PeerUnreachable corev1.NodeConditionType = "PeerUnreachable"

// maxNamed is how many unreachable peers a message names.
const maxNamed = 10

func (r *runner) report(now time.Time, v view, l layout, err error) {
	if r.annotations == nil || !maps.Equal(r.annotations, l.annotations) {
		r.annotations = l.annotations
		r.Annotate(maps.Clone(l.annotations))
	}
	r.showPeers(now, v, l)
	problems := l.problems
	if err != nil && !r.failing.Troubled() {
		r.Log.Debug("setting up the pod network", "error", err)
	}
	if r.failing.Over(now, err != nil) {
		problems = append(problems, setupProblem(v, err))
	}

	var lost []string
	for _, path := range l.paths {
		if r.monitor.Unreachable(now, path.Peer) {
			lost = append(lost, fmt.Sprintf("%s (%s)", path.Peer, path.tried))
		}
	}
	condition := corev1.NodeCondition{Type: PeerUnreachable, Status: corev1.ConditionFalse, Reason: "PeersAnswer", Message: "every node answers on the pod network"}
	if v.Overlay.Backend == config.BackendNone {
		condition.Reason, condition.Message = "NotChecked", "flannel-backend is none"
	}
	if len(lost) > 0 {
		if len(lost) > maxNamed {
			lost = append(lost[:maxNamed], fmt.Sprintf("%d more", len(lost)-maxNamed))
		}
		problem := health.New("peer-unreachable", "no answer on the pod network from %s", strings.Join(lost, ", ")).Fix("%s", Remedy(v.Plan))
		problems = append(problems, problem)
		condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, "NoAnswer", problem.Error()
	}
	if condition != r.condition && (len(lost) > 0 || r.monitor.Converged(now)) {
		r.condition = condition
		r.SetCondition(condition)
	}
	r.Problems.Set("overlay", problems...)
}

func setupProblem(v view, err error) health.Problem {
	if problem, ok := health.As(err); ok {
		return problem
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	problem := health.New("pod-network", "flannel-backend %s cannot be set up: %s", v.Overlay.Backend, first)
	if v.Overlay.Port == 0 {
		return problem.Fix("check that %s is up; skerry keeps trying", v.Overlay.Interface)
	}
	return problem.Fix("check that the kernel has the backend's module and that UDP port %d is free; skerry keeps trying", v.Overlay.Port)
}

// Remedy says what to do about a peer that does not answer.
func Remedy(p plan.Plan) string {
	switch p.Overlay.Backend {
	case config.BackendVXLAN:
		return fmt.Sprintf("check that the node is up and that UDP port %d is open both ways; across a NAT use flannel-external-ip, or flannel-backend wireguard-native", p.Overlay.Port)
	case config.BackendWireGuard:
		return fmt.Sprintf("check that the node is up, and open UDP port %d on one node that both can reach", p.Overlay.Port)
	case plan.BackendTailscale:
		return "check that the node is up with vpn-auth, that its routes are approved, and that the tailnet's ACLs allow the pod ranges"
	}
	return "check that the node is up; flannel-backend host-gw needs all nodes on one link, and vxlan does not"
}
