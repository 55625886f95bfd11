package agent

import (
	"context"
	"time"

	"skerry/pkg/diag/doctor"
	"skerry/pkg/diag/publish"
	"skerry/pkg/nodeapi"
	"skerry/pkg/warnings"
)

// publishFindings shows doctor's findings on the Node, where kubectl's users look.
func (n *Node) publishFindings(ctx context.Context) error {
	publish.Publisher{
		Node: n.cfg.Node.Name, Problems: n.env.Problems, SetCondition: n.writer.SetCondition,
		Events: warnings.New(ctx, n.asReader, "skerry"),
		Glance: func(ctx context.Context) bool {
			return n.onServer() && n.unserved.Get() || n.examiner.Doctor.Glance(ctx, n.vitals())
		},
		Examine: func(ctx context.Context) (nodeapi.Report, error) {
			// Only servers look at the Services, so that one Service's trouble does not mark every Node.
			var apiTimeout time.Duration
			if n.onServer() {
				apiTimeout = 10 * time.Second
			}
			status, err := n.Status(ctx, apiTimeout)
			return n.examiner.Doctor.Examine(ctx, status, n.planner.facts.Get(), doctor.Thorough), err
		},
	}.Run(ctx)
	return nil
}
