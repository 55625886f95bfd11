package cli

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v3"

	"skerry/pkg/server/admin"
)

func memberCommand() *cli.Command {
	return &cli.Command{
		Name: "member", Usage: "List or remove the cluster's servers",
		Commands: []*cli.Command{
			{Name: "list", Aliases: []string{"ls"}, Usage: "List the servers", Flags: []cli.Flag{listFormatFlag()}, Action: listMembers},
			{Name: "remove", ArgsUsage: "NAME", Usage: "Remove a server, as deleting its Node does", Action: func(_ context.Context, cmd *cli.Command) error {
				if err := takes(cmd, 1, 1); err != nil {
					return err
				}
				_, err := admin.RemoveMember.Call(cmd.Args().First())
				return say(cmd, err, "Removed "+cmd.Args().First())
			}},
		},
	}
}

func listMembers(_ context.Context, cmd *cli.Command) error {
	members, err := admin.ListMembers.Call(admin.None{})
	if err != nil {
		return err
	}
	return printList(cmd, members, "NAME\tAPI\tETCD", func(member admin.Member) []string {
		if member.Learner {
			member.Peer += " (learner)"
		}
		return []string{member.Name, cmp.Or(member.API, "-"), cmp.Or(member.Peer, "-")}
	})
}
