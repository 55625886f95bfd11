package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v3"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/nodeapi"
	"skerry/pkg/pki"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/margin"
)

// run runs cmd with the words of line, and returns what it prints.
func run(t *testing.T, cmd *cli.Command, line string) (string, error) {
	var printed strings.Builder
	cmd.Writer, cmd.ErrWriter = &printed, &printed
	err := cmd.Run(t.Context(), append([]string{"skerry"}, strings.Fields(line)...))
	return printed.String(), err
}

func TestSecretsAreBlankedInTheCommandLineAndKeptInTheCopy(t *testing.T) {
	for line, want := range map[string]string{
		"server --token abc --node-name abc":           "server --token *** --node-name abc",
		"server -t=a=b --agent-token=cd":               "server -t=*** --agent-token=**",
		"server --token-file /token token abc --token": "server --token-file /token token abc --token",
		"token rotate --new-token abc":                 "token rotate --new-token ***",
		"snapshot save --s3-secret-key=abc --s3":       "snapshot save --s3-secret-key=*** --s3",
	} {
		// Like os.Args, and unlike a constant, a clone can be written to.
		args := strings.Fields(strings.Clone(line))
		if copied := hideSecrets(args); strings.Join(copied, " ") != line || strings.Join(args, " ") != want {
			t.Errorf("ps shows %q, and the command gets %q", args, copied)
		}
	}
}

func TestAMistakeIsRefusedInOneLineThatRepeatsNoToken(t *testing.T) {
	for line, want := range map[string]string{
		"sever":                  "there is no command \"sever\"",
		"--version token":        "--version takes no command",
		"member list --wide":     "`skerry member list --help` lists the options",
		"member list -o yaml":    "write text or json",
		"member remove":          "write skerry member remove [OPTIONS] NAME",
		"member keep one s3cret": "write skerry member keep [OPTIONS] NAME",
		"snapshot list s3cret":   "write skerry snapshot list [OPTIONS]",
		"snapshot restore":       "write skerry snapshot restore [OPTIONS] FILE|NAME",
		"snapshot list --dir=":   "--etcd-snapshot-dir is empty",
	} {
		printed, err := run(t, rootCommand(nil, nil), line)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") ||
			printed != "" {
			t.Errorf("%s: %v, after %q", line, err, printed)
		}
	}
}

func TestNoTwoFlagsOfACommandShareAName(t *testing.T) {
	var check func(cmd *cli.Command)
	check = func(cmd *cli.Command) {
		taken := map[string]bool{}
		for _, flag := range cmd.Flags {
			for _, name := range flag.Names() {
				if taken[name] {
					t.Errorf("%s has --%s twice", cmd.Name, name)
				}
				taken[name] = true
			}
		}
		for _, sub := range cmd.Commands {
			check(sub)
		}
	}
	check(rootCommand(nil, nil))
}

func TestAListIsATableOrAJSONArray(t *testing.T) {
	for _, c := range []struct {
		items      []string
		line, want string
	}{
		{[]string{"a", "longer"}, "", "NAME    AGAIN\na       a\nlonger  longer\n"},
		{nil, "-o table", "NAME  AGAIN\n"},
		{[]string{"a"}, "-o json", "[\n  \"a\"\n]\n"},
		{nil, "-o json", "[]\n"},
	} {
		list := &cli.Command{Flags: []cli.Flag{listFormatFlag()}}
		list.Action = func(_ context.Context, cmd *cli.Command) error {
			return printList(cmd, c.items, "NAME\tAGAIN", func(item string) []string { return []string{item, item} })
		}
		if printed, err := run(t, list, c.line); printed != c.want || err != nil {
			t.Errorf("%q %s: %q, %v", c.items, c.line, printed, err)
		}
	}
}

func TestASureDropOutweighsADoubtInTheExitStatus(t *testing.T) {
	arrives := nodeapi.Outcome{Fate: nodeapi.Delivered, Sure: true}
	dropped, unsure := nodeapi.Outcome{Fate: nodeapi.Dropped, Sure: true}, nodeapi.Outcome{Fate: nodeapi.Unknown}
	for _, c := range []struct {
		outcomes []nodeapi.Outcome
		want     error
	}{
		{[]nodeapi.Outcome{arrives, {Fate: nodeapi.Forwarded, Sure: true}}, nil},
		{[]nodeapi.Outcome{arrives, unsure}, cannotTell},
		{[]nodeapi.Outcome{arrives, unsure, dropped}, foundTrouble},
		{nil, cannotTell},
	} {
		if got := statusOf(c.outcomes); !errors.Is(got, c.want) {
			t.Errorf("%v: %#v", c.outcomes, got)
		}
	}
}

func TestAMembersRowHasNoEmptyCell(t *testing.T) {
	for want, member := range map[string]margin.Member{
		"a|-|-|-|-|-":                              {Name: "a"},
		"a|-|a:2380|-|-|this server, leader":       {Name: "a", Peer: "a:2380", Self: true, Leader: true},
		"a|-|a:2380 (learner)|-|-|removal pending": {Name: "a", Peer: "a:2380", Learner: true, Removal: "soon"},
	} {
		if got := memberRow(member); !slices.Equal(got, strings.Split(want, "|")) {
			t.Errorf("%q is not %s", got, want)
		}
	}
}

func TestEncryptionIsDescribedAtEachStage(t *testing.T) {
	for want, status := range map[string]encryption.Status{
		"Secrets are not encrypted by skerry.": {},
		"Secrets are not encrypted yet. A rotation is under way. It waits for b, c.": {
			Enabled: true, Rotating: true, Waiting: []string{"b", "c"},
		},
		"2 of 3 Secrets are encrypted with k (aescbc).": {
			Enabled: true, Key: "k", Cipher: "aescbc", Secrets: 3, Encrypted: 2, Waiting: []string{"b"},
		},
	} {
		if got := describeEncryption(status); got != want {
			t.Errorf("%q is not %q", got, want)
		}
	}
}

func TestADamagedCertificateOutweighsAnExpiredOne(t *testing.T) {
	valid, expired := pki.CertificateInfo{State: pki.Valid}, pki.CertificateInfo{State: pki.Expired}
	check := func(all ...pki.CertificateInfo) health.Problem {
		action := func(_ context.Context, cmd *cli.Command) error { return certificateProblem(cmd, "/my data", all) }
		_, err := run(t, &cli.Command{Flags: []cli.Flag{dataDirFlag()}, Action: action}, "--data-dir given")
		problem, _ := health.As(err)
		return problem
	}
	if got := check(valid); got.Code != "" {
		t.Errorf("all are valid: %v", got)
	}
	if got := check(expired, valid); got.Code != "certificate-invalid" {
		t.Errorf("one has expired: %v", got)
	}
	got := check(expired, pki.CertificateInfo{State: pki.KeyMismatch}, expired)
	if got.Code != "certificate-damaged" || !strings.Contains(got.Remedy, "rotate --data-dir '/my data'") {
		t.Errorf("one is damaged: %v", got)
	}
}

func TestADirectoryIsInUseWhileItIsLocked(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	lock, err := datadir.Inspect(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []bool{true, false, false} {
		if running, err := inspect(dir); running != want || err != nil {
			t.Errorf("running is %t (%v), not %t", running, err, want)
		}
		if want {
			lock.Release()
		}
	}
}
