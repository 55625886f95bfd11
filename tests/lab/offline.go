package lab

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// AwaitCached waits until the node could start and serve these pods with no server: its cache has each, as a ready
// endpoint of a Service that it has too. Each kind is copied apart, so one can lag behind the others.
func (n *Node) AwaitCached(t T, names ...string) {
	t.Helper()
	for _, name := range names {
		Eventually(t, n.Name+" to cache pod "+name, func() error { return n.checkCached(name) })
	}
}

func (n *Node) checkCached(name string) error {
	pods, podsErr := cached[corev1.Pod](n, "pods")
	services, servicesErr := cached[corev1.Service](n, "services")
	endpointSlices, slicesErr := cached[discoveryv1.EndpointSlice](n, "endpointslices.discovery.k8s.io")
	if err := errors.Join(podsErr, servicesErr, slicesErr); err != nil {
		return err
	}
	started := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name && pod.Status.PodIP != "" })
	served := slices.ContainsFunc(endpointSlices, func(slice discoveryv1.EndpointSlice) bool {
		return isReadyIn(slice, name) && slices.ContainsFunc(services, func(service corev1.Service) bool {
			return service.Namespace == slice.Namespace && service.Name == slice.Labels[discoveryv1.LabelServiceName]
		})
	})
	return errors.Join(Expect(started, "the cache does not have its address"), Expect(served, "no cached Service has it as ready"))
}

func isReadyIn(slice discoveryv1.EndpointSlice, pod string) bool {
	return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		return e.TargetRef != nil && e.TargetRef.Name == pod && e.Conditions.Ready != nil && *e.Conditions.Ready
	})
}

func cached[Object any](n *Node, resource string) (objects []Object, err error) {
	text, err := n.Exec("sh", "-ec", `cd `+DataDir+`/agent/offline; test -f index.json; cat "objects/$0"/*`, resource)
	for decoder := json.NewDecoder(strings.NewReader(text)); err == nil && decoder.More(); {
		var object Object
		err = decoder.Decode(&object)
		objects = append(objects, object)
	}
	return objects, err
}
