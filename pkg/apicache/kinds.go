package apicache

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Filter narrows a list, by those of its fields that are not empty.
type Filter struct{ Namespace, Labels, Fields string }

func source[T Object](client cache.Getter, resource string, kind T, filter Filter) Source[T] {
	narrow := func(o *metav1.ListOptions) { o.LabelSelector, o.FieldSelector = filter.Labels, filter.Fields }
	return Source[T]{Kind: kind, From: cache.NewFilteredListWatchFromClient(client, resource, filter.Namespace, narrow)}
}

// Nodes are all of them.
func Nodes(api kubernetes.Interface) Source[*corev1.Node] {
	return source(api.CoreV1().RESTClient(), "nodes", &corev1.Node{}, Filter{})
}

// Namespaces are all of them.
func Namespaces(api kubernetes.Interface) Source[*corev1.Namespace] {
	return source(api.CoreV1().RESTClient(), "namespaces", &corev1.Namespace{}, Filter{})
}

// Pods are those that filter admits.
func Pods(api kubernetes.Interface, filter Filter) Source[*corev1.Pod] {
	return source(api.CoreV1().RESTClient(), "pods", &corev1.Pod{}, filter)
}

// ConfigMaps are those that filter admits.
func ConfigMaps(api kubernetes.Interface, filter Filter) Source[*corev1.ConfigMap] {
	return source(api.CoreV1().RESTClient(), "configmaps", &corev1.ConfigMap{}, filter)
}

// Volumes are the PersistentVolumes that filter admits.
func Volumes(api kubernetes.Interface, filter Filter) Source[*corev1.PersistentVolume] {
	return source(api.CoreV1().RESTClient(), "persistentvolumes", &corev1.PersistentVolume{}, filter)
}

// StorageClasses are those that filter admits.
func StorageClasses(api kubernetes.Interface, filter Filter) Source[*storagev1.StorageClass] {
	return source(api.StorageV1().RESTClient(), "storageclasses", &storagev1.StorageClass{}, filter)
}

// Claims are all PersistentVolumeClaims.
func Claims(api kubernetes.Interface) Source[*corev1.PersistentVolumeClaim] {
	return source(api.CoreV1().RESTClient(), "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, Filter{})
}

// Services are those that filter admits.
func Services(api kubernetes.Interface, filter Filter) Source[*corev1.Service] {
	return source(api.CoreV1().RESTClient(), "services", &corev1.Service{}, filter)
}

// EndpointSlices are those of Services that are not headless.
func EndpointSlices(api kubernetes.Interface) Source[*discoveryv1.EndpointSlice] {
	withAddress := Filter{Labels: "!" + corev1.IsHeadlessService}
	return source(api.DiscoveryV1().RESTClient(), "endpointslices", &discoveryv1.EndpointSlice{}, withAddress)
}

// APIEndpointSlice is that of the kubernetes Service.
func APIEndpointSlice(api kubernetes.Interface) Source[*discoveryv1.EndpointSlice] {
	named := Filter{Namespace: metav1.NamespaceDefault, Fields: "metadata.name=kubernetes"}
	return source(api.DiscoveryV1().RESTClient(), "endpointslices", &discoveryv1.EndpointSlice{}, named)
}

// NetworkPolicies are all of them.
func NetworkPolicies(api kubernetes.Interface) Source[*networkingv1.NetworkPolicy] {
	return source(api.NetworkingV1().RESTClient(), "networkpolicies", &networkingv1.NetworkPolicy{}, Filter{})
}

// Deployments are all of them.
func Deployments(api kubernetes.Interface) Source[*appsv1.Deployment] {
	return source(api.AppsV1().RESTClient(), "deployments", &appsv1.Deployment{}, Filter{})
}

// DaemonSets are those that filter admits.
func DaemonSets(api kubernetes.Interface, filter Filter) Source[*appsv1.DaemonSet] {
	return source(api.AppsV1().RESTClient(), "daemonsets", &appsv1.DaemonSet{}, filter)
}

// StatefulSets are those that filter admits.
func StatefulSets(api kubernetes.Interface, filter Filter) Source[*appsv1.StatefulSet] {
	return source(api.AppsV1().RESTClient(), "statefulsets", &appsv1.StatefulSet{}, filter)
}

// Ended reports whether a pod will never run again.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
