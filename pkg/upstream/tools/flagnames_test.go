package tools

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	apiserveroptions "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubeletoptions "k8s.io/kubernetes/cmd/kubelet/app/options"

	"skerry/pkg/upstream/cmdline"

	"skerry/pkg/upstream/controlplane"
)

var rewrite = flag.Bool("rewrite", false, "write the list of flags anew")

func TestTheListedFlagsAreUpstreams(t *testing.T) {
	var list strings.Builder
	for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubelet"} {
		names := flagNames(component)
		if !*rewrite && !slices.Equal(cmdline.FlagNames(component), names) {
			t.Errorf("%s has other flags: run this test with -rewrite", component)
		}
		fmt.Fprintln(&list, component, strings.Join(names, " "))
	}
	if *rewrite {
		if err := os.WriteFile("../cmdline/flagnames.txt", []byte(list.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func flagNames(component string) []string {
	flags := pflag.NewFlagSet(component, pflag.ContinueOnError)
	switch component {
	case "kubelet":
		defaults, err := kubeletoptions.NewKubeletConfiguration()
		if err != nil {
			return nil
		}
		kubeletoptions.NewKubeletFlags().AddFlags(flags)
		kubeletoptions.AddKubeletConfigFlags(flags, defaults)
		kubeletoptions.AddGlobalFlags(flags)
	case "kube-proxy":
		flags = proxy.NewProxyCommand().Flags()
	case "kube-apiserver":
		flags = controlplane.APIServerFlags(apiserveroptions.NewServerRunOptions())
	case "kube-controller-manager":
		flags = controllermanager.NewControllerManagerCommand().Flags()
	case "kube-scheduler":
		flags = scheduler.NewSchedulerCommand().Flags()
	}
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}
