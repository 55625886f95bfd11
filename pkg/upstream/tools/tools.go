// Package tools holds upstream's command-line clients.
package tools

import (
	"context"
	"net"
	"os"

	ctr "github.com/containerd/containerd/v2/cmd/ctr/app"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs that use OIDC
	"k8s.io/client-go/rest"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/plugin"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"
)

// Ctr runs containerd's command-line client.
func Ctr(ctx context.Context, args []string) error {
	return ctr.New().Run(ctx, append([]string{"ctr"}, args...))
}

// Kubectl runs kubectl, which exits the process with its own status if it fails. If noAccess is not nil, a command
// that would call localhost:8080 for lack of a kubeconfig fails with it.
func Kubectl(args []string, noAccess error) {
	os.Args = append([]string{"kubectl"}, args...)
	_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args)) // kubectl refuses a bad -v when it parses its flags.
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	flags := genericclioptions.NewConfigFlags(true).WithDeprecatedPasswordFlag().WithDiscoveryBurst(300).WithDiscoveryQPS(50).
		WithWarningPrinter(streams)
	flags.WrapConfigFn = func(config *rest.Config) *rest.Config {
		if noAccess != nil && config.Host == "http://localhost:8080" && *flags.APIServer == "" && os.Getenv("KUBERNETES_MASTER") == "" {
			config.Dial = func(context.Context, string, string) (net.Conn, error) {
				kubectlutil.CheckErr(noAccess) // It exits. Discovery would try five times, and log each.
				return nil, noAccess
			}
		}
		return config
	}
	kubectlutil.CheckErr(cli.RunNoErrOutput(kubectl.NewDefaultKubectlCommandWithArgs(kubectl.KubectlOptions{
		PluginHandler: kubectl.NewDefaultPluginHandler(plugin.ValidPluginFilenamePrefixes),
		Arguments:     os.Args, ConfigFlags: flags, IOStreams: streams,
	})))
}
