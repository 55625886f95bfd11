package cli

import (
	"errors"
	"os"

	"github.com/urfave/cli/v3"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The kubeconfig may be any that kubectl takes.
	"k8s.io/client-go/tools/clientcmd"

	"skerry/pkg/cli/environ"
	"skerry/pkg/diag/cluster"
	"skerry/pkg/health"
)

func kubeconfigFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name:        "kubeconfig",
			TakesFile:   true,
			Usage:       "reach the cluster by `FILE`",
			DefaultText: "as skerry kubectl does",
		},
		&cli.StringFlag{Name: "context", Usage: "use the kubeconfig's context `NAME`"},
	}
}

// connect finds a kubeconfig as `skerry kubectl` does, and also returns its namespace.
func connect(cmd *cli.Command) (client cluster.Client, namespace string, _ error) {
	if !cmd.IsSet("kubeconfig") && os.Getenv("KUBECONFIG") == "" {
		if err := environ.UseAdminKubeconfig(); err != nil {
			return client, "", health.New("no-kubeconfig", "this needs a kubeconfig").Fix("%v", err)
		}
	}
	return connectBy(cmd.String("kubeconfig"), cmd.String("context"))
}

func connectBy(file, context string) (client cluster.Client, namespace string, _ error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = file
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		rules,
		&clientcmd.ConfigOverrides{CurrentContext: context},
	)
	config, err := kubeconfig.ClientConfig()
	if err == nil {
		namespace, _, err = kubeconfig.Namespace()
	}
	if err == nil {
		client, err = cluster.NewClient(config)
	}
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it is missing or empty")
	}
	if err != nil {
		return client, "", health.New("no-kubeconfig", "cannot use the kubeconfig: %v", err).
			Fix("name one that works with kubectl, by --kubeconfig or KUBECONFIG")
	}
	return client, namespace, nil
}
