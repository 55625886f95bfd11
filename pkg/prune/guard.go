package prune

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// dependent is a protected object, and all whose deletion would delete it through owner references.
type dependent struct {
	Ref
	owners []Object
}

// WhyKeep says why an object must not be deleted, or returns "" if it may be.
func (c *Client) WhyKeep(ctx context.Context, o Object) (string, error) {
	switch {
	case o.Pinned():
		return "it is labelled " + ForbidLabel + "=false", nil
	case o.protected():
		return "it may hold data, and is not labelled " + AllowLabel + "=true", nil
	}
	if err := c.listData(ctx); err != nil {
		return "", err
	}
	for _, d := range c.data {
		if o.Contains(d.Ref) || slices.ContainsFunc(d.owners, func(owner Object) bool {
			return owner.Meta.UID == o.Meta.UID || o.Contains(owner.Ref)
		}) {
			return d.String() + " would go with it", nil
		}
	}
	return "", nil
}

// Contains reports whether r is a Namespace or a CRD whose deletion may delete other.
func (r Ref) Contains(other Ref) bool {
	_, group, _ := strings.Cut(r.Name, ".")
	return r.Kind == Namespace && r.Name == other.Namespace || r.Kind == CRD && group == other.Kind.Group
}

func (c *Client) listData(ctx context.Context) error {
	if c.listed {
		return nil
	}
	var data []dependent
	for _, kind := range dataKinds {
		objects, err := c.List(ctx, kind, "")
		if err != nil {
			return err
		}
		for _, o := range objects {
			if !o.protected() || o.Meta.DeletionTimestamp != nil || o.ephemeral() {
				continue
			}
			owners, err := c.owners(ctx, o, nil)
			if err != nil {
				return err
			}
			data = append(data, dependent{o.Ref, owners})
		}
	}
	c.data, c.listed = data, true
	return nil
}

// ephemeral reports whether o is the claim of a pod's ephemeral volume, which is meant to go with the pod.
func (o Object) ephemeral() bool {
	owner := metav1.GetControllerOf(&o.Meta)
	return o.Kind == Claim && owner != nil && owner.Kind == "Pod" && strings.HasPrefix(o.Name, owner.Name+"-")
}

// owners adds o's owners, and theirs, to found.
func (c *Client) owners(ctx context.Context, o Object, found []Object) ([]Object, error) {
	for _, reference := range o.Meta.OwnerReferences {
		kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind()
		known := slices.ContainsFunc(found, func(other Object) bool { return other.Meta.UID == reference.UID })
		// Kubernetes ignores a reference from outside all namespaces to an object in one.
		if known || o.Namespace == "" && c.served[kind].namespaced {
			continue
		}
		owner, err := c.Get(ctx, Ref{kind, o.Namespace, reference.Name})
		if err == nil && owner != nil && owner.Meta.UID == reference.UID {
			found, err = c.owners(ctx, *owner, append(found, *owner))
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
