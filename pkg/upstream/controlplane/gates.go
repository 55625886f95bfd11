package controlplane

import (
	"k8s.io/client-go/features"
	"k8s.io/component-base/featuregate"
	controllerfeatures "k8s.io/controller-manager/pkg/features"

	"skerry/pkg/health"
)

// checkGates refuses the alpha features that cannot work in this process.
func checkGates(gates featuregate.FeatureGate) error {
	const releaseOnExit = controllerfeatures.ControllerManagerReleaseLeaderElectionLockOnExit
	const allowCBOR, preferCBOR = featuregate.Feature(features.ClientsAllowCBOR), featuregate.Feature(features.ClientsPreferCBOR)
	switch {
	case gates.Enabled(releaseOnExit):
		return unusableGate(releaseOnExit, "the controller manager shares its process, and cannot take its signals")
	case gates.Enabled(allowCBOR) && gates.Enabled(preferCBOR):
		return unusableGate(preferCBOR, "skerry could then not apply its manifests")
	}
	return nil
}

func unusableGate(gate featuregate.Feature, reason string) error {
	return health.New("argument-rejected", "the feature gate %s cannot be on: %s", gate, reason).
		Fix("set %s=false in the feature-gates of kube-apiserver-arg, kube-controller-manager-arg or kube-scheduler-arg", gate)
}
