package outcomes

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/apicache"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

const customDNS = "coredns-custom"

// WatchCustomDNS reports the keys of coredns-custom that nothing reads, until ctx ends.
func WatchCustomDNS(ctx context.Context, api kubernetes.Interface, problems *health.Tracker) {
	defer problems.Set(customDNS)
	filter := apicache.Filter{Namespace: metav1.NamespaceSystem, Fields: "metadata.name=" + customDNS}
	apicache.ConfigMaps(api, filter).Poll(ctx, func(found []*corev1.ConfigMap) {
		problems.Set(customDNS, unreadKeys(found)...)
	})
}

// unreadKeys passes over a file that a block names, such as a zone.
func unreadKeys(objects []*corev1.ConfigMap) (notes []health.Problem) {
	for _, object := range objects {
		all := strings.Join(slices.Collect(maps.Values(object.Data)), "\n")
		for _, key := range slices.Sorted(maps.Keys(object.Data)) {
			read := strings.HasSuffix(key, ".override") || strings.HasSuffix(key, ".server") || strings.Contains(all, key)
			if !read && len(notes) < ignored.MaxNotes {
				notes = append(notes, ignored.Field("key "+key+" of the ConfigMap kube-system/"+customDNS, "no block names it").
					Fix("end its name with .override or .server"))
			}
		}
	}
	return notes
}

// WatchLocalClass reports that the built-in StorageClass has been deleted, until ctx ends.
func WatchLocalClass(ctx context.Context, api kubernetes.Interface, problems *health.Tracker) {
	const name = "local-path"
	defer problems.Set(name)
	first := true // The first look may come before the API's cache has it.
	apicache.StorageClasses(api, apicache.Filter{Fields: "metadata.name=" + name}).Poll(ctx, func(found []*storagev1.StorageClass) {
		var gone []health.Problem
		if len(found) == 0 && !first {
			gone = append(gone, health.New("component-unhealthy", "the StorageClass %s is gone, so its claims get no volumes", name).
				Fix("restart the leading server, which puts it back; or set disable: local-storage"))
		}
		first = false
		problems.Set(name, gone...)
	})
}
