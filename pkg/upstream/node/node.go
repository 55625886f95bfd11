// Package node runs the kubelet and kube-proxy. Neither can be stopped, so they run in a child of skerry.
package node

import (
	"context"

	_ "k8s.io/component-base/logs/json/register"          // as upstream's main
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // as above
	_ "k8s.io/component-base/metrics/prometheus/version"  // as above

	cadvisor "github.com/google/cadvisor/lib/container/containerd"
	"k8s.io/apiserver/pkg/util/feature"
	logsapi "k8s.io/component-base/logs/api/v1"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/pkg/features"

	"skerry/pkg/upstream/cmdline"
)

// UseContainerd tells cAdvisor where containerd is, for which the kubelet has no flag. Without it, no figure has a
// container's name.
func UseContainerd(socket string) { *cadvisor.ArgContainerdEndpoint = socket }

// RunKubelet runs the kubelet and, unless proxyArgs is empty, kube-proxy, until one of them stops.
// kube-proxy starts once beforeProxy returns.
func RunKubelet(ctx context.Context, kubeletArgs, proxyArgs []string, beforeProxy func()) error {
	logsapi.ReapplyHandling = logsapi.ReapplyHandlingIgnoreUnchanged
	// In iptables mode NodePorts answer on loopback with no gate. Set here, it outlasts a user's feature-gates.
	gate := map[string]bool{string(features.KubeProxyNFTablesLocalhostNodePorts): true}
	if err := feature.DefaultMutableFeatureGate.SetFromMap(gate); err != nil {
		return err
	}
	withProxy := len(proxyArgs) > 0
	cmdline.ShareLogging(&kubeletArgs, &proxyArgs)
	kubeletCommand, proxyCommand := kubelet.NewKubeletCommand(ctx), proxy.NewProxyCommand()
	if err := proxyCommand.ParseFlags(proxyArgs); err != nil {
		return cmdline.Rejected("kube-proxy-arg", err)
	}
	failed := make(chan error, 2)
	go func() { failed <- cmdline.Stopped("kubelet", kubeletCommand.RunE(kubeletCommand, kubeletArgs)) }()
	if withProxy {
		go func() {
			beforeProxy()
			failed <- cmdline.Stopped("kube-proxy", proxyCommand.RunE(proxyCommand, nil))
		}()
	}
	return <-failed
}
