package localpath

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// VolumesOn names the volumes whose data is on a node.
func VolumesOn(ctx context.Context, api kubernetes.Interface, node string) (names []string, err error) {
	list, err := api.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{LabelSelector: nodeLabel + "=" + node})
	if err != nil {
		return nil, err
	}
	for _, volume := range list.Items {
		names = append(names, describe(&volume))
	}
	return names, nil
}
