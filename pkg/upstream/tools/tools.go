// Package tools holds upstream's command-line clients, and the names of its components' flags.
package tools

import (
	"context"
	"os"

	ctr "github.com/containerd/containerd/v2/cmd/ctr/app"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs that use OIDC
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	_ "skerry/pkg/upstream/untranslated" // a quicker start
)

// Ctr runs containerd's command-line client.
func Ctr(ctx context.Context, args []string) error {
	return ctr.New().Run(ctx, append([]string{"ctr"}, args...))
}

// Kubectl runs kubectl, which exits the process with its own status if it fails.
func Kubectl(args []string) {
	os.Args = append([]string{"kubectl"}, args...)
	_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args)) // kubectl refuses a bad -v when it parses its flags.
	kubectlutil.CheckErr(cli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand()))
}
