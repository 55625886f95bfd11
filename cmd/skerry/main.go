// Command skerry is Kubernetes in one binary: server, agent and the tools to use them.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry/pkg/agent/containerd"
	containerdprocess "skerry/pkg/agent/containerd/process"
	"skerry/pkg/agent/kubelet"
	kubeletprocess "skerry/pkg/agent/kubelet/process"
	"skerry/pkg/agent/teardown"
	"skerry/pkg/cli"
	"skerry/pkg/cli/tools"
	"skerry/pkg/helmtask"
	"skerry/pkg/install/trial"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/memory"
	"skerry/pkg/network/overlay/wireguard"
	"skerry/pkg/server/controlplane"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/launch"
	upstream "skerry/pkg/upstream/controlplane"
	"skerry/pkg/upstream/helm"
)

func main() {
	ready(memory.ReadSparingly)()
	err := run(os.Args)
	if status, only := errors.AsType[cli.ExitStatus](err); only {
		os.Exit(int(status))
	} else if err != nil {
		if err.Error() != "" {
			fmt.Fprintln(os.Stderr, "error:", err)
		}
		os.Exit(1)
	}
}

// run hands the tools their arguments unparsed, whether skerry was called by a link of their name or with it as the
// first argument.
func run(args []string) error {
	builtin := map[string]func([]string) error{"kubectl": tools.Kubectl, "crictl": tools.Crictl, "ctr": tools.Ctr}
	switch linked := builtin[filepath.Base(args[0])]; {
	case linked != nil:
		return ready(linked)(args[1:])
	case len(args) > 1 && builtin[args[1]] != nil:
		return ready(builtin[args[1]])(args[2:])
	case len(args) > 2 && args[1] == child.Command:
		return runChild(args[2], args[3:])
	}
	return ready(cli.Main)(args, func() func([]byte) error { return ready(upstream.CheckStored) })
}

func runChild(name string, args []string) error {
	switch name {
	case launch.Name:
		return child.Serve(name, ready(controlplane.Main))
	case etcd.Name:
		return child.Serve(name, ready(etcd.Main))
	case kubelet.Name:
		return child.Serve(name, ready(kubeletprocess.Main))
	case containerd.Name:
		return child.Serve(name, ready(containerdprocess.Main))
	case teardown.ContainerdName:
		return child.Serve(name, ready(containerdprocess.AsConfigured))
	case "plain-containerd": // stands in for a host's own in the lab
		return ready(containerdprocess.AsConfigured)("/etc/containerd/config.toml", nil)
	case trial.WatcherName:
		return ready(trial.Watch)()
	case helmtask.CommandName:
		return ready(helm.Main)()
	case wireguard.CommandName:
		return ready(wireguard.Main)(args)
	}
	return fmt.Errorf("there is no internal command %.40q", name)
}
