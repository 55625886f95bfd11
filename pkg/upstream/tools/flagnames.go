package tools

import (
	"github.com/spf13/pflag"
	apiserveroptions "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubeletoptions "k8s.io/kubernetes/cmd/kubelet/app/options"

	"skerry/pkg/upstream/controlplane"
)

// FlagNames returns the flags that a Kubernetes component takes, or nil for an unknown component.
func FlagNames(component string) []string {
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
