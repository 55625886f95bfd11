// Package addons keeps the cluster's built-in objects as this release defines them.
package addons

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"text/template"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/manifests"
	"skerry/pkg/agent/payload"
	"skerry/pkg/config"
)

// Installer applies the built-in objects.
type Installer struct {
	apply   apply.Apply
	client  kubernetes.Interface
	cluster config.Cluster
}

// NewInstaller returns an installer that acts as admin.
func NewInstaller(admin *rest.Config, cluster config.Cluster) (*Installer, error) {
	client, err := kubernetes.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	applier, err := apply.NewForConfig(admin)
	return &Installer{apply: applier, client: client, cluster: cluster}, err
}

// Access applies the roles and the admission policy that skerry's own parts run under.
func (i *Installer) Access(ctx context.Context) error {
	return i.install(ctx, "access", true)
}

// CoreDNS applies the cluster's DNS, or removes it if it is disabled.
func (i *Installer) CoreDNS(ctx context.Context) error {
	enabled := i.cluster.Enabled(config.CoreDNS)
	if enabled {
		if err := i.dropMovedDNSService(ctx); err != nil {
			return err
		}
	}
	return i.install(ctx, string(config.CoreDNS), enabled)
}

// dropMovedDNSService makes way for a new cluster-dns: a Service's address cannot be changed.
func (i *Installer) dropMovedDNSService(ctx context.Context) error {
	services := i.client.CoreV1().Services(metav1.NamespaceSystem)
	service, err := services.Get(ctx, "kube-dns", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	for n, addr := range i.cluster.DNS {
		if n < len(service.Spec.ClusterIPs) && service.Spec.ClusterIPs[n] != addr.String() {
			return services.Delete(ctx, service.Name, metav1.DeleteOptions{})
		}
	}
	return nil
}

func (i *Installer) install(ctx context.Context, name string, enabled bool) error {
	objects, err := render(name, i.cluster)
	if err != nil {
		return err
	}
	// Naming the kinds lets apply find what to remove when there are no objects.
	var kinds []schema.GroupVersionKind
	for _, object := range objects {
		if kind := object.GetObjectKind().GroupVersionKind(); !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	if !enabled {
		objects = nil
	}
	return i.apply.WithContext(ctx).WithSetID("skerry-" + name).WithDynamicLookup().WithGVK(kinds...).ApplyObjects(objects...)
}

func render(name string, cluster config.Cluster) ([]runtime.Object, error) {
	var text bytes.Buffer
	parsed, err := template.ParseFS(manifests.Files, name+".yaml")
	if err == nil {
		err = parsed.Execute(&text, struct {
			config.Cluster
			CoreDNSVersion string
		}{cluster, payload.CoreDNS.Version()})
	}
	if err != nil {
		return nil, fmt.Errorf("render %s: %w", name, err)
	}
	return yaml.ToObjects(&text)
}
