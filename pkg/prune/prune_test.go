package prune

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"skerry/tests/lab/bounded"
)

var (
	podKind      = schema.GroupKind{Kind: "Pod"}
	configKind   = schema.GroupKind{Kind: "ConfigMap"}
	databaseKind = schema.GroupKind{Group: "db.example", Kind: "Database"}
	// The group down.example is listed, and does not answer.
	discoveryDocuments = map[string]string{
		"/api": `{"versions": ["v1"]}`,
		"/apis": `{"groups": [{"name": "db.example", "versions": [{"groupVersion": "db.example/v1", "version": "v1"}]},
			{"name": "down.example", "versions": [{"groupVersion": "down.example/v1", "version": "v1"}]}]}`,
		"/api/v1": `{"resources": [{"name": "pod", "kind": "Pod", "namespaced": true},
			{"name": "configmap", "kind": "ConfigMap", "namespaced": true}, {"name": "namespace", "kind": "Namespace"},
			{"name": "persistentvolumeclaim", "kind": "PersistentVolumeClaim", "namespaced": true},
			{"name": "persistentvolume", "kind": "PersistentVolume"}], "groupVersion": "v1"}`,
		"/apis/db.example/v1": `{"resources": [{"name": "database", "kind": "Database", "namespaced": true}],
			"groupVersion": "db.example/v1"}`,
	}
)

func object(kind schema.GroupKind, key string, owners ...Object) Object {
	namespace, name, _ := strings.Cut(key, "/")
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(kind.Kind + key), ResourceVersion: "7"}
	for _, owner := range owners {
		meta.OwnerReferences = append(meta.OwnerReferences, metav1.OwnerReference{
			APIVersion: owner.Kind.WithVersion("v1").GroupVersion().String(), Kind: owner.Kind.Kind,
			Name: owner.Name, UID: owner.Meta.UID, Controller: new(true),
		})
	}
	return Object{Ref{kind, namespace, name}, meta}
}

func labelled(o Object, key, value string) Object {
	o.Meta.Labels = map[string]string{key: value}
	return o
}

// cluster returns the client of an API that holds objects, and the options of the deletions that it is sent.
func cluster(t *testing.T, objects ...Object) (*Client, <-chan metav1.DeleteOptions) {
	deletions := make(chan metav1.DeleteOptions, 10)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var options metav1.DeleteOptions
		if r.Method == http.MethodDelete && json.NewDecoder(r.Body).Decode(&options) == nil {
			deletions <- options
		}
		list := metav1.PartialObjectMetadataList{}
		list.APIVersion, list.Kind = "meta.k8s.io/v1", "PartialObjectMetadataList"
		var answer any = &list
		for _, o := range objects {
			item, resource := metav1.PartialObjectMetadata{ObjectMeta: o.Meta}, strings.ToLower(o.Kind.Kind)
			item.APIVersion, item.Kind = list.APIVersion, "PartialObjectMetadata"
			if path.Base(r.URL.Path) == resource {
				list.Items = append(list.Items, item)
			} else if strings.HasSuffix(r.URL.Path, path.Join("/", o.Namespace, resource, o.Name)) {
				answer = item
			}
		}
		switch document, known := discoveryDocuments[r.URL.Path]; {
		case known:
			answer = json.RawMessage(document)
		case strings.Contains(r.URL.Path, "down.example"):
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		case answer == &list && strings.Contains(r.URL.Path, "/namespaces/"):
			w.WriteHeader(http.StatusNotFound)
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // The client sees a failure.
	}))
	t.Cleanup(api.Close)
	client, err := NewClient(t.Context(), &rest.Config{Host: api.URL, QPS: -1, Timeout: bounded.Limit()})
	if err != nil {
		t.Fatal(err)
	}
	return client, deletions
}

func TestAnObjectStaysIfDataWouldGoWithIt(t *testing.T) {
	allowed := func(o Object) Object { return labelled(o, "skerry.io/prune", "true") }
	root, pod := object(configKind, "a/root", object(databaseKind, "a/db")), object(podKind, "b/web")
	database, leaving := object(databaseKind, "a/db", root), object(Claim, "c/leaving")
	leaving.Meta.DeletionTimestamp = new(metav1.Now())
	recreated := object(configKind, "d/recreated")
	orphan := object(Claim, "d/orphan", recreated)
	recreated.Meta.UID = "another"
	client, _ := cluster(t, root, database, pod, leaving, recreated, orphan, object(Claim, "a/data", database),
		object(Claim, "b/web-scratch", pod), allowed(object(Claim, "c/cache")), object(Volume, "/pv", pod))
	for _, c := range []struct {
		name string
		o    Object
		kept bool
	}{
		{"a plain object", object(configKind, "a/plain"), false},
		{"a pinned one", labelled(object(configKind, "a/plain"), "objectset.rio.cattle.io/prune", "false"), true},
		{"a claim", object(Claim, "a/data"), true},
		{"a volume", object(Volume, "/pv"), true},
		{"a namespace", object(Namespace, "/empty"), true},
		{"a CRD", object(CRD, "/others.other.example"), true},
		{"a claim that may go", allowed(object(Claim, "c/cache")), false},
		{"a claim's owner", database, true},
		{"its owner, in a loop of owners", root, true},
		{"the CRD of a claim's owner", allowed(object(CRD, "/databases.db.example")), true},
		{"another CRD", allowed(object(CRD, "/others.other.example")), false},
		{"a claim's namespace", allowed(object(Namespace, "/a")), true},
		{"a namespace whose claims may go or are going", allowed(object(Namespace, "/c")), false},
		{"a pod with an ephemeral volume", pod, false},
		{"a namesake of a claim's owner", recreated, false},
	} {
		if reason, err := client.WhyKeep(t.Context(), c.o); err != nil || (reason != "") != c.kept {
			t.Errorf("%s gave %q, %v", c.name, reason, err)
		}
	}
}

func TestAKindWhoseAPIIsDownIsUnknownAndNotGone(t *testing.T) {
	down := object(schema.GroupKind{Group: "down.example", Kind: "Thing"}, "a/thing")
	client, _ := cluster(t, object(Claim, "a/data", down))
	if _, err := client.List(t.Context(), down.Kind, ""); err == nil {
		t.Error("it was listed")
	}
	if reason, err := client.WhyKeep(t.Context(), object(configKind, "a/plain")); err == nil {
		t.Errorf("an object was judged without knowing who owns a claim: %q", reason)
	}
	for _, kind := range []schema.GroupKind{{Group: "gone.example", Kind: "Thing"}, configKind} {
		if got, err := client.Get(t.Context(), Ref{kind, "a", "missing"}); got != nil || err != nil {
			t.Errorf("a missing %s gave %v, %v", kind, got, err)
		}
	}
}

func TestADeletionNamesTheVersionThatWasJudged(t *testing.T) {
	client, deletions := cluster(t)
	gone := object(configKind, "a/gone")
	if err := client.Delete(t.Context(), gone); err != nil {
		t.Fatal(err)
	}
	sent := bounded.Receive(t, "the deletion", deletions).Preconditions
	if sent == nil || *sent.UID != gone.Meta.UID || *sent.ResourceVersion != "7" {
		t.Errorf("its preconditions are %v", sent)
	}
}

func TestTheCommandForKeptObjectsNamesOnlyThoseThatAreListed(t *testing.T) {
	_, command := Describe([]Kept{{Ref: Ref{Claim, "a", "x y"}}, {Ref: Ref{CRD, "", "dbs.db.example"}}})
	if command != "skerry kubectl delete -n a 'persistentvolumeclaim/x y'; "+
		"skerry kubectl delete customresourcedefinition.apiextensions.k8s.io/dbs.db.example" {
		t.Errorf("the command is %s", command)
	}
	list, command := Describe(slices.Repeat([]Kept{{Ref: Ref{Volume, "", "pv-x"}}}, 13))
	if strings.Count(list, "pv-x") != 10 || strings.Count(command, "pv-x") != 10 || !strings.Contains(list, "3") {
		t.Errorf("it lists %s, and deletes with %s", list, command)
	}
}
