package addons

import (
	"context"
	"slices"

	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
	"skerry/pkg/runtimes"
)

// RuntimeClasses makes those that are missing. It changes and removes none: a class of the same name may be the user's.
func (i *Installer) RuntimeClasses(ctx context.Context) error {
	if !i.cluster.Enabled(config.Runtimes) || i.skips(config.Runtimes) {
		return nil
	}
	classes := i.client.NodeV1().RuntimeClasses()
	present, err := classes.List(ctx, metav1.ListOptions{})
	for _, runtime := range runtimes.Known() {
		if err == nil && !slices.ContainsFunc(present.Items, func(c nodev1.RuntimeClass) bool { return c.Name == runtime.Name }) {
			class := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: runtime.Name}, Handler: runtime.Name}
			_, err = classes.Create(ctx, class, metav1.CreateOptions{})
		}
	}
	return err
}
