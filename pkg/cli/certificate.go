package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"skerry/pkg/agent/bootstrap"
	"skerry/pkg/agent/lastrun"
	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/launch"
)

const rotationLimit = 30 * time.Second

func certificateCommand() *cli.Command {
	dir := func() cli.Flag {
		return &cli.StringFlag{Name: "data-dir", Aliases: []string{"d"}, Usage: "skerry's data `DIRECTORY`", DefaultText: "the one in use"}
	}
	return &cli.Command{
		Name: "certificate", Usage: "Check or replace this machine's certificates, or the cluster's CAs",
		Commands: []*cli.Command{
			{Name: "check", Usage: "List them, and exit with 1 if one is not valid", Flags: []cli.Flag{dir(), listFormatFlag()}, Action: checkCertificates},
			{Name: "rotate", Usage: "Give them new keys, at once or at the next start", Flags: []cli.Flag{dir()}, Action: rotateCertificates},
			rotateCACommand(),
		},
	}
}

func certificateDirectories(cmd *cli.Command) (datadir.Dir, []pki.Directory, error) {
	dir := cmp.Or(datadir.Dir(cmd.String("data-dir")), lastrun.DataDir())
	directories := slices.DeleteFunc([]pki.Directory{launch.Certificates(dir), etcd.Certificates(dir), bootstrap.Certificates(dir)},
		func(directory pki.Directory) bool { return atomicfile.Missing(string(directory)) })
	switch {
	case os.Geteuid() != 0:
		return dir, nil, health.New("not-root", "only root may read the certificates").Fix("run it with sudo")
	case len(directories) == 0:
		return dir, nil, health.New("no-certificates", "there are no certificates in %s", dir).Fix("start skerry first, or give --data-dir")
	}
	return dir, directories, takes(cmd, 0, 0)
}

func checkCertificates(_ context.Context, cmd *cli.Command) error {
	dir, directories, err := certificateDirectories(cmd)
	if err != nil {
		return err
	}
	var all []pki.CertificateInfo
	for _, directory := range directories {
		found, listErr := directory.List(time.Now())
		all, err = append(all, found...), errors.Join(err, listErr)
	}
	err = errors.Join(err, certificateProblem(cmd, dir, all))
	return errors.Join(err, printList(cmd, all, "FILE\tSUBJECT\tEXPIRES\tSTATE", func(info pki.CertificateInfo) []string {
		return []string{info.File, info.Subject, timestamp(info.Expires), string(info.State)}
	}))
}

func certificateProblem(cmd *cli.Command, dir datadir.Dir, all []pki.CertificateInfo) (problem error) {
	rotate := "skerry certificate rotate"
	if cmd.IsSet("data-dir") {
		rotate += " --data-dir " + health.Shell(string(dir))
	}
	for _, info := range all {
		switch info.State {
		case pki.Valid:
		case pki.Expired, pki.NotYetValid:
			problem = health.New("certificate-invalid", "a certificate is not valid").
				Fix("check the clock; skerry renews certificates by itself while it runs and reaches a server")
		default:
			return health.New("certificate-damaged", "%s or its key is damaged, or they do not belong together", info.File).
				Fix("run `%s`, and start skerry if it is stopped", rotate)
		}
	}
	return problem
}

func rotateCertificates(ctx context.Context, cmd *cli.Command) error {
	dir, directories, err := certificateDirectories(cmd)
	for _, directory := range directories {
		if err == nil {
			err = directory.RequestRotation()
		}
	}
	if err != nil {
		return err
	}
	if running, err := inspect(dir); !running {
		return say(cmd, err, "The certificates get new keys at the next start.")
	}
	ctx, cancel := context.WithTimeout(ctx, rotationLimit)
	defer cancel()
	if lifecycle.Poll(ctx, 200*time.Millisecond, func() bool { return !slices.ContainsFunc(directories, pki.Directory.RotationRequested) }) != nil {
		return health.New("rotation-unfinished", "not every certificate has its new key yet").Fix("skerry goes on trying; its log says what is in the way")
	}
	return say(cmd, nil, "The certificates have new keys. On a server, copies of the admin's kubeconfig no longer work: copy it again.",
		"Other old certificates stay valid until they expire.")
}
