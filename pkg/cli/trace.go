package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"skerry/pkg/agent/bootstrap"
	"skerry/pkg/agent/lastrun"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config/command"
	"skerry/pkg/datadir"
	"skerry/pkg/diag/cluster"
	"skerry/pkg/diag/screen"
	"skerry/pkg/diag/trace"
	"skerry/pkg/health"
	"skerry/pkg/nodeapi"
)

func traceCommand() *cli.Command {
	return &cli.Command{
		Name: "trace", Usage: "Say what happens to a packet and its reply, and which address a pod sees",
		Description: "Exits with 0 if both get through, 2 if one is dropped or refused, and 3 if that cannot be told.",
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: "from", Usage: "the `CLIENT`: an address, pod/NAME or node/NAME"},
			&cli.StringFlag{
				Name:  "to",
				Usage: "the `TARGET` that it calls: ADDRESS:PORT, service/NAME:PORT, pod/NAME:PORT or node/NAME:PORT",
			},
			&cli.BoolFlag{Name: "udp", Usage: "UDP, not TCP"},
			&cli.BoolFlag{Name: "ipv6", Usage: "between two names, take their IPv6 addresses"},
			&cli.StringFlag{
				Name:        "namespace",
				Aliases:     []string{"n"},
				Usage:       "look for names in `NAMESPACE`",
				DefaultText: "the kubeconfig's",
			},
			&cli.StringFlag{
				Name:        "node",
				Usage:       "the `NODE` at which it enters",
				DefaultText: "this one; with names or from elsewhere, the client's or the called one",
			},
			&cli.StringFlag{
				Name:        "in",
				Usage:       "the `INTERFACE` on which it arrives",
				DefaultText: "the one that leads to the client",
			},
			&cli.BoolFlag{Name: "live", Usage: "follow real packets on this node, with the kernel's tracing"},
			&cli.DurationFlag{
				Name:  "duration",
				Value: 30 * time.Second,
				Usage: "with --live, stop after this `TIME`, of at most 10m",
			},
			&cli.IntFlag{Name: "count", Value: 5, Usage: "with --live, stop after `N` connections"},
			command.OutputFlag(),
		}, kubeconfigFlags()...),
		Before: onlyFlags, Action: runTrace,
	}
}

func runTrace(ctx context.Context, cmd *cli.Command) error {
	if err := refuseEmpty(cmd, "node", "namespace", "kubeconfig", "context"); err != nil {
		return err
	}
	request := cluster.TraceRequest{
		From: cmd.String("from"), To: cmd.String("to"), Node: cmd.String("node"), In: cmd.String("in"),
		UDP: cmd.Bool("udp"), IPv6: cmd.Bool("ipv6"),
	}
	forCluster := request.HasNames() ||
		slices.ContainsFunc([]string{"node", "namespace", "ipv6", "kubeconfig", "context"}, cmd.IsSet)
	switch {
	case forCluster && cmd.Bool("live"):
		return health.New(nodeapi.BadQuery, "--live watches only this node, and takes only addresses").
			Fix("run it on that node, with the addresses that the trace shows without --live")
	case !forCluster && (cmd.Bool("live") || tracesItself()):
		return traceFromHere(ctx, cmd, request)
	}
	client, namespace, err := connect(cmd)
	if err != nil {
		return err
	}
	request.Namespace = cmp.Or(cmd.String("namespace"), namespace)
	prediction, err := client.Trace(ctx, request)
	if err != nil {
		return err
	}
	return showPrediction(cmd, prediction)
}

// tracesItself is false where there is a kubeconfig and no node to look at, as on a laptop or without root.
func tracesItself() bool {
	home, _ := os.UserHomeDir() // Without a home, there is no file of the user's own.
	hasKubeconfig := os.Getenv("KUBECONFIG") != "" || atomicfile.Exists(filepath.Join(home, ".kube", "config"))
	isNode := atomicfile.Exists(nodeapi.Socket) || atomicfile.Exists(bootstrap.Proof(lastrun.DataDir()))
	return !hasKubeconfig || isNode && os.Geteuid() == 0
}

// traceFromHere needs no API for this node's part. A server then has the other nodes asked.
func traceFromHere(ctx context.Context, cmd *cli.Command, request cluster.TraceRequest) error {
	if _, err := beforeDiagnosis(ctx, cmd); err != nil {
		return err
	}
	query, err := nodeapi.ParseQuery(request.From, request.To, request.In, request.UDP)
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
	// Any other kubeconfig may be that of another cluster, whose nodes have the same names.
	if client, _, err := connectBy(datadir.AdminKubeconfig, ""); err == nil {
		prediction = trace.Across(ctx, prediction, client.TraceOn)
	}
	return showPrediction(cmd, prediction)
}

func showPrediction(cmd *cli.Command, prediction nodeapi.Prediction) error {
	return cmp.Or(printReport(cmd, prediction, trace.Print), statusOf(prediction.Outcomes))
}

func statusOf(outcomes []nodeapi.Outcome) error {
	switch {
	case slices.ContainsFunc(outcomes, func(o nodeapi.Outcome) bool { return o.Sure && o.Overall().Stops() }):
		return foundTrouble
	case len(outcomes) == 0,
		slices.ContainsFunc(outcomes, func(o nodeapi.Outcome) bool { return !o.Sure || o.Overall() == nodeapi.Unknown }):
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
			_, _ = fmt.Fprintf(
				cmd.Root().ErrWriter,
				"Watching for new %s connections from %s to %s, for %s.\n",
				query.Protocol,
				query.From,
				query.To,
				query.Duration,
			)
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
		s.Line(
			screen.Unsure.Of(
				"No such packet came: it does not reach this node, has other addresses by then, " +
					"or is dropped before connection tracking.",
			),
		)
	}
	if err != nil {
		return err
	}
	return statusOf(outcomes)
}
