// Command skerry-gate is the last CNI plugin of a pod: it waits until the pod's NetworkPolicy is in place.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/version"

	"skerry/pkg/network/policy/gate"
)

func main() {
	nothing := func(*skel.CmdArgs) error { return nil }
	skel.PluginMainFuncs(skel.CNIFuncs{Add: add, Del: nothing, Check: nothing}, version.VersionsStartingFrom("0.3.0"), gate.Plugin)
}

func add(args *skel.CmdArgs) error {
	var config struct {
		PrevResult json.RawMessage `json:"prevResult"`
	}
	if err := json.Unmarshal(args.StdinData, &config); err != nil || config.PrevResult == nil {
		return fmt.Errorf("%s must come after the plugin that makes the pod's interface", gate.Plugin)
	}
	// A container that is no pod, such as one of nerdctl's, has no policy to wait for.
	for arg := range strings.SplitSeq(args.Args, ";") {
		if uid, ok := strings.CutPrefix(arg, "K8S_POD_UID="); ok {
			if err := gate.Ask(gate.Socket, uid, config.PrevResult); err != nil {
				return fmt.Errorf("the pod waits for its NetworkPolicy: %w", err)
			}
		}
	}
	_, err := os.Stdout.Write(config.PrevResult)
	return err
}
