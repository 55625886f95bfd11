package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config"
	"skerry/pkg/pki"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/join"
	"skerry/pkg/server/snapshot"
)

const (
	newTokenFlag   = "new-token"
	maxDescription = 1024
)

func tokenCommand() *cli.Command {
	return &cli.Command{
		Name: "token", Usage: "Manage the tokens that let machines join",
		Commands: []*cli.Command{
			{
				Name: "create", ArgsUsage: "[ID.SECRET]", Usage: "Print a new token that admits agents for a time", Action: createToken,
				Flags: []cli.Flag{
					&cli.DurationFlag{Name: "ttl", Value: 24 * time.Hour, Usage: "how long it lasts; 0 is for ever"},
					&cli.StringFlag{Name: "description", Usage: "what it is for"},
				},
			},
			{Name: "generate", Usage: "Print a random ID.SECRET, and store nothing", Action: func(_ context.Context, cmd *cli.Command) error {
				return say(cmd, takes(cmd, 0, 0), pki.NewBootstrapPassword().Reveal())
			}},
			{Name: "list", Aliases: []string{"ls"}, Usage: "List the created tokens", Flags: []cli.Flag{listFormatFlag()}, Action: listTokens},
			{Name: "delete", ArgsUsage: "ID...", Usage: "End created tokens; nodes that joined with them stay", Action: deleteTokens},
			{
				Name: "rotate", Usage: "Replace the cluster's own token, on every server", Action: rotateToken,
				Flags: []cli.Flag{&cli.StringFlag{Name: newTokenFlag, Usage: "its new `PASSWORD`", DefaultText: "random"}},
			},
		},
	}
}

func createToken(_ context.Context, cmd *cli.Command) error {
	request := admin.TokenRequest{
		Password: cmp.Or(config.Secret(cmd.Args().First()), pki.NewBootstrapPassword()), TTL: cmd.Duration("ttl"), Description: cmd.String("description"),
	}
	switch err := takes(cmd, 0, 1); {
	case err != nil:
		return err
	case request.TTL != 0 && request.TTL < time.Second:
		return errors.New("--ttl must be at least 1s, or 0 for a token that does not expire")
	case len(request.Description) > maxDescription:
		return errors.New("--description may have at most 1,024 bytes")
	}
	full, err := admin.CreateToken.Call(request)
	return say(cmd, err, full.Reveal())
}

func listTokens(_ context.Context, cmd *cli.Command) error {
	tokens, err := admin.ListTokens.Call(admin.None{})
	if err != nil {
		return err
	}
	return printList(cmd, tokens, "ID\tEXPIRES\tDESCRIPTION", func(token join.TokenInfo) []string {
		expires := timestamp(token.Expires)
		if token.Expires.IsZero() {
			expires = "never"
		}
		return []string{token.ID, expires, strconv.Quote(token.Description)}
	})
}

func deleteTokens(_ context.Context, cmd *cli.Command) (err error) {
	if err := takes(cmd, 1, math.MaxInt); err != nil {
		return err
	}
	for _, text := range cmd.Args().Slice() {
		// An ID, or a whole token in either form.
		token, _ := pki.ParseToken(config.Secret(text)) // The check of the ID refuses what is not a token.
		id, _, _ := strings.Cut(token.Password.Reveal(), ".")
		if !pki.IsBootstrapID(id) {
			err = errors.Join(err, errors.New("a token's ID has 6 lower-case letters or digits; `skerry token list` shows them"))
			continue
		}
		_, deleteErr := admin.DeleteToken.Call(id)
		err = errors.Join(err, say(cmd, deleteErr, "Deleted "+id))
	}
	return err
}

func rotateToken(ctx context.Context, cmd *cli.Command) error {
	token, err := pki.ParseToken(cmp.Or(config.Secret(cmd.String(newTokenFlag)), pki.NewPassword()))
	if err := cmp.Or(takes(cmd, 0, 0), refuseEmpty(cmd, newTokenFlag), err); err != nil {
		return err
	}
	file, err := admin.RotateToken.Call(token)
	if err := say(cmd, err, "The new token is in "+file+". The other servers follow by themselves, and nodes that have joined stay.",
		"Older snapshots still restore on this server. Elsewhere they need the old token, which is in "+
			filepath.Join(filepath.Dir(file), datastore.RetiredTokensName)+"."); err != nil {
		return err
	}
	if err := snapshotNewToken(ctx, cmd); err != nil {
		return fmt.Errorf("the token is rotated, but take a snapshot for it with `skerry snapshot save`: %w", err)
	}
	return nil
}

// snapshotNewToken leaves the cluster a snapshot that its present token opens.
func snapshotNewToken(ctx context.Context, cmd *cli.Command) error {
	archive, err := admin.SnapshotArchive.Call(admin.None{})
	if err != nil || archive.Settings.Disabled {
		return err
	}
	if err := saveTo(cmd, archive, snapshot.TokenRotated); err != nil {
		return err
	}
	removed, err := archive.Prune(ctx, snapshot.TokenRotated)
	return printLocations(cmd, "Removed", removed, err)
}
