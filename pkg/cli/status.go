package cli

import (
	"context"
	"time"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config/command"
	"skerry/pkg/diag/status"
	"skerry/pkg/health"
	"skerry/pkg/nodeapi"
)

// statusTimeout leaves the command within a second when the API is slow or away.
const statusTimeout = 500 * time.Millisecond

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "Show this node's addresses, peers, tunnels, ports and problems",
		Description: "Exits with 0 if all is well, 2 if there are active problems, and 3 if skerry is not running.",
		Flags:       []cli.Flag{command.OutputFlag()}, Before: beforeDiagnosis, Action: runStatus,
	}
}

func runStatus(ctx context.Context, cmd *cli.Command) error {
	asked, err := thisNode(ctx, cmd)
	if err != nil {
		return err
	}
	node, err := asked.Status(ctx, statusTimeout)
	if err != nil {
		return err
	}
	if !node.Joined {
		node.Problems = append(node.Problems, health.New(nodeapi.NotRunning, "skerry has not started or joined a cluster on this machine").Fix("`skerry doctor` checks whether it can"))
	}
	report := status.Of(node)
	switch err := printReport(cmd, report, status.Print); {
	case err != nil:
		return err
	case !report.Running:
		return cannotTell
	case len(report.Problems) > 0:
		return foundTrouble
	}
	return nil
}
