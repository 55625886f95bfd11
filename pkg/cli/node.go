package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"
	"k8s.io/apimachinery/pkg/util/duration"

	"skerry/pkg/health"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/join"
)

func nodeCommand() *cli.Command {
	return &cli.Command{
		Name: "node", Usage: "List the cluster's machines, shut one out, or let it back in",
		Commands: []*cli.Command{
			{Name: "list", Aliases: []string{"ls"}, Usage: "Show each one's version and last contact", Flags: []cli.Flag{listFormatFlag()}, Action: listNodes},
			{
				Name: "remove", ArgsUsage: "NAME", Usage: "Drain a node, end its certificates and keys, and delete its Node", Action: removeNode,
				Flags: []cli.Flag{
					&cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask first"},
					&cli.BoolFlag{Name: "deleted", Usage: "go on although the Node has been deleted already"},
					&cli.BoolFlag{Name: "no-drain", Usage: "shut it out at once, although it answers"},
					&cli.DurationFlag{Name: "timeout", Value: 5 * time.Minute, Usage: "how long the drain may take"},
				},
			},
			{
				Name: "readmit", ArgsUsage: "NAME", Usage: "Let a removed agent join again with a token",
				Action: onName(admin.ReadmitAgent, "Readmitted %s. Restart skerry there with a token."),
			},
		},
	}
}

func listNodes(_ context.Context, cmd *cli.Command) error {
	nodes, err := admin.ListNodes.Call(admin.None{})
	if err := cmp.Or(takes(cmd, 0, 0), err); err != nil {
		return err
	}
	return printList(cmd, nodes, "NAME\tROLE\tSTATE\tVERSION\tLAST CONTACT\tNOTES", func(node admin.Node) []string {
		contact := "-"
		if !node.LastContact.IsZero() {
			contact = duration.HumanDuration(max(0, time.Since(node.LastContact))) + " ago"
		}
		return []string{node.Name, string(node.Role), node.State, cmp.Or(printable(node.Version), "-"), contact, cmp.Or(node.Skew, "-")}
	})
}

func removeNode(_ context.Context, cmd *cli.Command) error {
	if err := takes(cmd, 1, 1); err != nil {
		return err
	} else if cmd.Duration("timeout") < time.Second {
		return errors.New("--timeout must be at least 1s; --no-drain leaves the drain out")
	}
	name, out := cmd.Args().First(), cmd.Root().Writer
	agent, err := admin.DescribeAgent.Call(name)
	if err != nil {
		return err
	}
	if !agent.Registered && !agent.Server && !cmd.Bool("deleted") {
		return health.New("node-unknown", "there is no Node %s, and nothing was removed", name).
			Fix("`skerry node list` shows the names; if you have deleted that Node, add --deleted")
	}
	for _, volume := range agent.Volumes {
		fmt.Fprintf(out, "The data of %s stays on that machine, out of the cluster's reach.\n", volume)
	}
	if len(agent.Unmanaged) > 0 {
		fmt.Fprintf(out, "These pods have no controller, and will be lost: %s.\n", health.Few(agent.Unmanaged, 20))
	}
	if !cmd.Bool("yes") {
		fmt.Fprintf(out, "Remove %s? [y/N] ", name)
		answer, _ := bufio.NewReader(cmd.Root().Reader).ReadString('\n') // No answer is no.
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return errors.New("nothing was removed; in a script, give --yes")
		}
	}
	if agent.Answers && !cmd.Bool("no-drain") {
		fmt.Fprintf(out, "Draining %s.\n", name)
		if _, err := admin.DrainAgent.Call(admin.DrainRequest{Node: name, Limit: cmd.Duration("timeout")}); err != nil {
			return fmt.Errorf("%s is cordoned, but not removed: %w; run this again, or add --no-drain", name, err)
		}
	}
	_, err = admin.RemoveAgent.Call(name)
	return say(cmd, err, "Removed "+name+".", whatItKnew(agent))
}

func whatItKnew(agent admin.Agent) string {
	const unless, rotateCA = " If the machine is not in your hands, ", "only `skerry certificate rotate-ca` shuts it out."
	switch id, created := agent.JoinedWith.ID(); {
	case agent.Server:
		return "As a server it knew every token, the keys of the CAs, and any login of a datastore or of S3." + unless +
			"change those logins first. After that, " + rotateCA
	case agent.JoinedWith == join.ServerToken:
		return "It joined with the cluster's own token, which leads to the keys of the CAs." + unless + rotateCA
	case agent.JoinedWith == join.AgentToken:
		return "It joined with the agents' token, with which it can join under another name." + unless +
			"run `skerry token rotate`, or give the servers another agent-token if they have one."
	case created:
		return "It joined with the created token " + id + "." + unless + "run `skerry token delete " + id + "`, unless that has expired."
	}
	return "It is not known which token it joined with." + unless + "replace that token: by `skerry token delete` for a created one, " +
		"`skerry token rotate` for the agents', and `skerry certificate rotate-ca` for the cluster's own."
}
