package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/urfave/cli/v3"

	"skerry/pkg/server/admin"
	"skerry/pkg/server/margin"
)

func memberCommand() *cli.Command {
	return &cli.Command{
		Name: "member", Usage: "List or remove the cluster's servers",
		Commands: []*cli.Command{
			{
				Name: "list", Aliases: []string{"ls"}, Usage: "Show the servers' health",
				Flags: []cli.Flag{listFormatFlag()}, Action: listMembers,
			},
			{Name: "remove", ArgsUsage: "NAME", Usage: "Remove a server, as deleting its Node does", Action: func(_ context.Context, cmd *cli.Command) error {
				if err := takes(cmd, 1, 1); err != nil {
					return err
				}
				_, err := admin.RemoveMember.Call(cmd.Args().First())
				return say(cmd, err, "Removed "+cmd.Args().First())
			}},
			{Name: "keep", ArgsUsage: "NAME", Usage: "Cancel the pending removal of a server", Action: keepMember},
		},
	}
}

func keepMember(_ context.Context, cmd *cli.Command) error {
	if err := takes(cmd, 1, 1); err != nil {
		return err
	}
	_, err := admin.KeepMember.Call(cmd.Args().First())
	return say(cmd, err, "Cancelled the removal of "+cmd.Args().First())
}

func listMembers(_ context.Context, cmd *cli.Command) error {
	members, err := admin.ListMembers()
	if err != nil {
		return err
	}
	err = printList(cmd, members, "NAME\tAPI\tETCD\tAPI HEALTH\tETCD HEALTH\tNOTES", memberRow)
	if wantsJSON(cmd) || len(members) == 0 {
		return err
	}
	lines := []string{"", members[0].Margin.Summary}
	for _, member := range members {
		if member.Trouble != "" {
			lines = append(lines, member.Name+": "+member.Trouble)
		}
		if member.Removal != "" {
			lines = append(lines, member.Name+": "+member.RemovalProblem().Error())
		}
		for _, difference := range member.Differences {
			lines = append(lines, member.Name+": "+difference.Detail)
		}
	}
	return say(cmd, err, lines...)
}

func memberRow(member margin.Member) []string {
	var notes []string
	if member.Self {
		notes = append(notes, "this server")
	}
	if member.Leader {
		notes = append(notes, "leader")
	}
	if member.Removal != "" {
		notes = append(notes, "removal pending")
	}
	if member.Learner {
		member.Peer += " (learner)"
	}
	row := []string{
		member.Name, member.API, member.Peer, string(member.APIHealth), string(member.PeerHealth),
		strings.Join(notes, ", "),
	}
	for i := range row {
		row[i] = cmp.Or(row[i], "-")
	}
	return row
}
