// Package podrefs names what a pod refers to, by the kubelet's own rules.
package podrefs

import (
	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// Of returns the names of the Secrets and ConfigMaps that the kubelet reads for a pod.
func Of(pod *corev1.Pod) (secrets, configMaps []string) {
	into := func(names *[]string) podutil.Visitor {
		return func(name string) bool {
			*names = append(*names, name)
			return true
		}
	}
	podutil.VisitPodSecretNames(pod, into(&secrets))
	podutil.VisitPodConfigmapNames(pod, into(&configMaps))
	return secrets, configMaps
}
