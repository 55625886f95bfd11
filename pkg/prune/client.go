package prune

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// Client serves one round of pruning: it looks up the cluster's kinds and its data only once.
type Client struct {
	objects metadata.Interface
	served  map[schema.GroupKind]resource
	// failed holds the groups that discovery could not read. Their kinds are unknown, not gone.
	failed map[string]error
	data   []dependent
	listed bool
}

type resource struct {
	schema.GroupVersionResource
	namespaced bool
}

// NewClient asks the cluster which kinds it serves.
func NewClient(ctx context.Context, config *rest.Config) (*Client, error) {
	objects, objectsErr := metadata.NewForConfig(config)
	kinds, kindsErr := discovery.NewDiscoveryClientForConfig(config)
	if err := errors.Join(objectsErr, kindsErr); err != nil {
		return nil, err
	}
	c := &Client{objects: objects, served: map[schema.GroupKind]resource{}, failed: map[string]error{}}
	lists, err := kinds.ServerPreferredResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, err
	}
	for version, cause := range failed {
		c.failed[version.Group] = fmt.Errorf("the API %s does not answer: %w", version, cause)
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			if !strings.Contains(r.Name, "/") {
				c.served[version.WithKind(r.Kind).GroupKind()] = resource{version.WithResource(r.Name), r.Namespaced}
			}
		}
	}
	return c, nil
}

// List returns the objects of a kind that match a label selector, from all namespaces. A kind that
// the cluster no longer has gives none.
func (c *Client) List(ctx context.Context, kind schema.GroupKind, selector string) ([]Object, error) {
	r, served := c.served[kind]
	if !served {
		return nil, c.failed[kind.Group]
	}
	list, err := c.objects.Resource(r.GroupVersionResource).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("listing each %s: %w", kind.Kind, err)
	}
	objects := make([]Object, len(list.Items))
	for i, item := range list.Items {
		objects[i] = Object{Ref{kind, item.Namespace, item.Name}, item.ObjectMeta}
	}
	return objects, nil
}

// Get returns nil if there is no such object.
func (c *Client) Get(ctx context.Context, ref Ref) (*Object, error) {
	r, served := c.served[ref.Kind]
	if !served {
		return nil, c.failed[ref.Kind.Group]
	}
	if !r.namespaced {
		ref.Namespace = ""
	}
	item, err := c.objects.Resource(r.GroupVersionResource).Namespace(ref.Namespace).
		Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	return &Object{ref, item.ObjectMeta}, nil
}

// Delete deletes an object unless it has changed since it was read, and so since it was judged.
func (c *Client) Delete(ctx context.Context, o Object) error {
	err := c.objects.Resource(c.served[o.Kind].GroupVersionResource).Namespace(o.Namespace).
		Delete(ctx, o.Name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &o.Meta.UID, ResourceVersion: &o.Meta.ResourceVersion},
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting %s: %w", o.Ref, err)
	}
	return nil
}
