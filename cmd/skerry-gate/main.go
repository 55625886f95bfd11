// Command skerry-gate is the last CNI plugin of a pod: it waits until the pod's NetworkPolicy is in place. As the bridge's
// allocator, it asks the usual one for the addresses that the pod had.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/version"

	"skerry/pkg/network/cni/keep"
	"skerry/pkg/network/policy/gate"
)

type config struct {
	IPAM       json.RawMessage `json:"ipam"`
	PrevResult json.RawMessage `json:"prevResult"`
}

func main() {
	delegated := func(call func(context.Context, string, []byte, invoke.Exec) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			var c config
			if err := json.Unmarshal(args.StdinData, &c); err != nil || c.IPAM == nil {
				return err
			}
			return call(context.Background(), keep.Allocator, args.StdinData, nil)
		}
	}
	skel.PluginMainFuncs(skel.CNIFuncs{Add: add, Del: delegated(invoke.DelegateDel), Check: delegated(invoke.DelegateCheck)},
		version.VersionsStartingFrom("0.3.0"), gate.Plugin)
}

func add(args *skel.CmdArgs) error {
	var c config
	if err := json.Unmarshal(args.StdinData, &c); err != nil || c.PrevResult == nil && c.IPAM == nil {
		return fmt.Errorf("%s must come after the plugin that makes the pod's interface", gate.Plugin)
	}
	uid, isPod := podUID(args)
	if c.IPAM != nil {
		return allocate(args.StdinData, uid)
	}
	// A container that is no pod, such as one of nerdctl's, has no policy to wait for.
	if isPod {
		if err := gate.Ask(gate.Socket, uid, c.PrevResult); err != nil {
			return fmt.Errorf("the pod waits for its NetworkPolicy: %w", err)
		}
	}
	_, err := os.Stdout.Write(c.PrevResult)
	return err
}

func podUID(args *skel.CmdArgs) (string, bool) {
	for arg := range strings.SplitSeq(args.Args, ";") {
		if uid, ok := strings.CutPrefix(arg, "K8S_POD_UID="); ok {
			return uid, true
		}
	}
	return "", false
}

// allocate takes any address if the pod's own is in use.
func allocate(config []byte, uid string) error {
	if request, kept := keep.Request(config, uid); kept {
		if result, err := invoke.DelegateAdd(context.Background(), keep.Allocator, request, nil); err == nil {
			return result.Print()
		}
	}
	result, err := invoke.DelegateAdd(context.Background(), keep.Allocator, config, nil)
	if err != nil {
		return err
	}
	return result.Print()
}
