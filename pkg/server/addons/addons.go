// Package addons keeps the cluster's built-in objects as this release defines them.
package addons

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"text/template"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/manifests"
	"skerry/pkg/config"
	"skerry/pkg/payload"
)

// Installer applies the built-in objects.
type Installer struct {
	// Skips reports whether the user wants a component's objects left as they are. It may be nil.
	Skips func(name string) bool

	log     *slog.Logger
	apply   apply.Apply
	objects dynamic.Interface
	client  kubernetes.Interface
	cluster config.Cluster
}

// NewInstaller returns an installer that acts as admin.
func NewInstaller(admin *rest.Config, cluster config.Cluster, log *slog.Logger) (*Installer, error) {
	client, err := kubernetes.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	objects, err := dynamic.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	applier, err := apply.NewForConfig(admin)
	return &Installer{log: log, apply: applier, objects: objects, client: client, cluster: cluster}, err
}

// Access applies the roles and the admission policy that skerry's own parts run under.
func (i *Installer) Access(ctx context.Context) error {
	return i.install(ctx, "access", true, i.values())
}

// CoreDNS applies the cluster's DNS, or removes it if it is disabled.
func (i *Installer) CoreDNS(ctx context.Context) error {
	enabled := i.cluster.Enabled(config.CoreDNS)
	if enabled && !i.skips(config.CoreDNS) {
		if err := i.dropMovedDNSService(ctx); err != nil {
			return err
		}
	}
	return i.component(ctx, config.CoreDNS, enabled, i.values())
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
			i.log.Info("deleting Service kube-system/kube-dns to replace it: cluster-dns has changed")
			return services.Delete(ctx, service.Name, metav1.DeleteOptions{})
		}
	}
	return nil
}

// values is what the templates may refer to.
type values struct {
	config.Cluster
	CoreDNSVersion    string
	OtherDefaultClass bool
}

func (i *Installer) values() values {
	return values{Cluster: i.cluster, CoreDNSVersion: payload.CoreDNS.Version()}
}

func (i *Installer) skips(name config.Component) bool { return i.Skips != nil && i.Skips(string(name)) }

// component installs something that the user may disable, or take over with a .skip file.
func (i *Installer) component(ctx context.Context, name config.Component, enabled bool, with values) error {
	if enabled && i.skips(name) {
		return nil
	}
	return i.install(ctx, string(name), enabled, with)
}

func (i *Installer) install(ctx context.Context, name string, enabled bool, with values) error {
	objects, err := render(name, with)
	if err != nil {
		return err
	}
	setID := "skerry-" + name
	if !enabled {
		return i.remove(ctx, setID, objects)
	}
	return i.apply.WithContext(ctx).WithSetID(setID).WithDynamicLookup().ApplyObjects(objects...)
}

func render(name string, with values) ([]runtime.Object, error) {
	var text bytes.Buffer
	parsed, err := template.ParseFS(manifests.Files, name+".yaml")
	if err == nil {
		err = parsed.Execute(&text, with)
	}
	if err != nil {
		return nil, fmt.Errorf("render %s: %w", name, err)
	}
	return yaml.ToObjects(&text)
}
