package cli

import (
	"context"
	"fmt"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config/command"
	"skerry/pkg/diag/screen"
	"skerry/pkg/diag/trace"
	"skerry/pkg/nodeapi"
)

func traceCommand() *cli.Command {
	return &cli.Command{
		Name: "trace", Usage: "Say what happens to a packet on this node, and which address a pod sees",
		Description: "Exits with 0 if the packet gets through, 2 if it is dropped or refused, and 3 if that cannot be told.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "from", Usage: "the client's `ADDRESS`"},
			&cli.StringFlag{Name: "to", Usage: "the `ADDRESS:PORT` that it calls"},
			&cli.BoolFlag{Name: "udp", Usage: "UDP, not TCP"},
			&cli.StringFlag{Name: "in", Usage: "the `INTERFACE` on which it arrives", DefaultText: "the one that leads to the client"},
			&cli.BoolFlag{Name: "live", Usage: "follow real packets with the kernel's tracing"},
			&cli.DurationFlag{Name: "duration", Value: 30 * time.Second, Usage: "with --live, stop after this `TIME`, of at most 10m"},
			&cli.IntFlag{Name: "count", Value: 5, Usage: "with --live, stop after `N` connections"},
			command.OutputFlag(),
		},
		Before: beforeDiagnosis, Action: runTrace,
	}
}

func runTrace(ctx context.Context, cmd *cli.Command) error {
	query, err := nodeapi.ParseQuery(cmd.String("from"), cmd.String("to"), cmd.String("in"), cmd.Bool("udp"))
	if err != nil {
		return err
	}
	live := nodeapi.LiveQuery{Query: query, Duration: cmd.Duration("duration"), Count: cmd.Int("count")}
	if err := live.Check(); err != nil {
		return err
	}
	node, err := thisNode(ctx, cmd)
	if err != nil {
		return err
	}
	if cmd.Bool("live") {
		return followLive(ctx, cmd, live, node)
	}
	prediction, err := node.Trace(ctx, query)
	if err != nil {
		return err
	}
	if err := printReport(cmd, prediction, trace.Print); err != nil {
		return err
	}
	return statusOf(prediction.Outcomes)
}

func statusOf(outcomes []nodeapi.Outcome) error {
	switch {
	case slices.ContainsFunc(outcomes, func(o nodeapi.Outcome) bool { return o.Sure && !o.Arrives() }):
		return foundTrouble
	case len(outcomes) == 0 || slices.ContainsFunc(outcomes, func(o nodeapi.Outcome) bool { return !o.Sure }):
		return cannotTell
	}
	return nil
}

func followLive(ctx context.Context, cmd *cli.Command, query nodeapi.LiveQuery, node nodeapi.Node) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	s, passages := screen.New(cmd.Root().Writer), []nodeapi.Passage{}
	var outcomes []nodeapi.Outcome
	err := node.Follow(ctx, query, nodeapi.Watcher{
		Watching: func() {
			_, _ = fmt.Fprintf(cmd.Root().ErrWriter, "Watching for new %s connections from %s to %s, for %s.\n", query.Protocol, query.From, query.To, query.Duration)
		},
		Passed: func(p nodeapi.Passage) {
			if passages, outcomes = append(passages, p), append(outcomes, p.Outcome); !wantsJSON(cmd) {
				trace.PrintPassage(s, p)
			}
		},
	})
	switch {
	case err != nil:
	case wantsJSON(cmd):
		err = command.PrintJSON(cmd.Root().Writer, struct {
			nodeapi.Query
			Packets []nodeapi.Passage `json:"packets"`
		}{query.Query, passages})
	case len(passages) == 0:
		s.Line(screen.Unsure.Of("No such packet came: it does not reach this node, has other addresses by then, or is dropped before connection tracking."))
	}
	if err != nil {
		return err
	}
	return statusOf(outcomes)
}
