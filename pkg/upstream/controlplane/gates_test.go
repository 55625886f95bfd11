package controlplane

import (
	"testing"

	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
)

// The configuration's check does not link Kubernetes, and takes these to be off unless they or AllAlpha are set.
func TestTheGatesThatSkerryRefusesAreStillAlpha(t *testing.T) {
	known := feature.DefaultMutableFeatureGate.GetAll()
	for _, gate := range []featuregate.Feature{"ControllerManagerReleaseLeaderElectionLockOnExit", "ClientsAllowCBOR", "ClientsPreferCBOR"} {
		if spec, found := known[gate]; !found || spec.Default || spec.PreRelease != featuregate.Alpha {
			t.Errorf("%s is now %+v (known: %v); revise checkGates in pkg/config", gate, spec, found)
		}
	}
}
