// Package prune finds and deletes objects that a manifest or a chart no longer has, and says which
// of them must stay because data would go with them.
package prune

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skerry/pkg/health"
)

const (
	// AllowLabel, set to true, lets skerry delete an object that holds data.
	AllowLabel = "skerry.io/prune"
	// ForbidLabel, set to false, keeps any object. It is k3s's.
	ForbidLabel = "objectset.rio.cattle.io/prune"
	// RecordPrefix starts the name of each manifest file's record.
	RecordPrefix = "manifest-"
)

// The kinds whose deletion deletes data.
var (
	Claim     = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Volume    = schema.GroupKind{Kind: "PersistentVolume"}
	Namespace = schema.GroupKind{Kind: "Namespace"}
	CRD       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

	dataKinds = []schema.GroupKind{Claim, Volume, Namespace, CRD}
)

// Ref names an object, in whichever version of its kind.
type Ref struct {
	Kind            schema.GroupKind
	Namespace, Name string
}

// HoldsData reports whether the object is a claim, a volume, a Namespace or a CRD.
func (r Ref) HoldsData() bool { return slices.Contains(dataKinds, r.Kind) }

func (r Ref) String() string {
	return r.Kind.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// DeleteCommand returns the command with which a user deletes the object.
func (r Ref) DeleteCommand() string {
	command := "skerry kubectl delete"
	if r.Namespace != "" {
		command += " -n " + health.Shell(r.Namespace)
	}
	return command + " " + health.Shell(strings.ToLower(r.Kind.String())+"/"+r.Name)
}

// Object is an object as the cluster has it.
type Object struct {
	Ref
	Meta metav1.ObjectMeta
}

// Pinned reports whether the user has asked that the object is never deleted.
func (o Object) Pinned() bool { return o.Meta.Labels[ForbidLabel] == "false" }

func (o Object) protected() bool {
	return o.Pinned() || o.HoldsData() && o.Meta.Labels[AllowLabel] != "true"
}

// Release is the name of the Helm release that has the object, if one does.
func (o Object) Release() string { return o.Meta.Annotations["meta.helm.sh/release-name"] }

// Record is the name of the record of the manifest file that has the object, if one does.
func (o Object) Record() string {
	if name := o.Meta.Annotations["objectset.rio.cattle.io/owner-name"]; strings.HasPrefix(name, RecordPrefix) {
		return name
	}
	return ""
}

// Kept is an object that was not deleted, and why.
type Kept struct {
	Ref
	Reason string
}

// Describe lists the first few kept objects, and gives the command that deletes those.
func Describe(kept []Kept) (list, command string) {
	const maxNamed = 10
	var names, commands []string
	for _, k := range kept[:min(len(kept), maxNamed)] {
		names, commands = append(names, k.String()+" ("+k.Reason+")"), append(commands, k.DeleteCommand())
	}
	if len(kept) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(kept)-maxNamed))
	}
	return strings.Join(names, ", "), strings.Join(commands, "; ")
}
