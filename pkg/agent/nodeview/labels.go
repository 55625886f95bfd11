package nodeview

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/health"
)

// Labels are those of the node's configuration. A server writes them, since some change what other nodes do.
type Labels struct {
	Wanted map[string]string
	// Request returns why the Node does not get some.
	Request func(ctx context.Context, node types.UID, labels map[string]string) ([]health.Problem, error)

	// answered is the Node as it was at the last request that a server answered.
	answered *corev1.Node
}

// keep reports false if it must be tried again.
func (l *Labels) keep(ctx context.Context, node *corev1.Node, contests *health.Contests, problems *health.Tracker) bool {
	same, held := l.answered != nil && l.answered.UID == node.UID, subset(l.Wanted, node.Labels)
	if same && (held && subset(l.Wanted, l.answered.Labels) || l.answered.ResourceVersion == node.ResourceVersion) {
		return true
	}
	rejections, err := l.Request(ctx, node.UID, l.Wanted)
	if rejection, rejected := health.As(err); rejected && len(l.Wanted) > 0 {
		rejections = append(rejections, rejection)
	} else if err != nil && !rejected {
		return false
	}
	if same && !held && len(rejections) == 0 {
		contests.Wrote(time.Now(), "node/"+node.Name, fmt.Sprint(l.Wanted))
	}
	problems.Set("labels", rejections...)
	l.answered = node
	return true
}
