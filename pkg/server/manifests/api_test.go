package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

var (
	servedKinds = map[string][]metav1.APIResource{
		"v1": {
			{Name: "configmaps", Kind: "ConfigMap", Namespaced: true},
			{Name: "secrets", Kind: "Secret", Namespaced: true},
			{Name: "persistentvolumeclaims", Kind: "PersistentVolumeClaim", Namespaced: true},
			{Name: "persistentvolumes", Kind: "PersistentVolume"},
			{Name: "namespaces", Kind: "Namespace"},
		},
		"apiextensions.k8s.io/v1": {{Name: "customresourcedefinitions", Kind: "CustomResourceDefinition"}},
	}
	apiPath = regexp.MustCompile(`^/apis?/((?:[^/]+/)?v1)(?:/namespaces/([^/]+)(/\w+)|(/\w+))?(?:/([^/]+))?$`)
)

// fakeAPI stores objects as an apiserver does. It has no controllers, and refuses only the name Refused.
type fakeAPI struct {
	sync.Mutex
	// objects are keyed by resource/namespace/name.
	objects map[string]*unstructured.Unstructured
	// deleted holds the name of each object that was deleted, but for skerry's own.
	deleted []string
	made    int
}

func (a *fakeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.Lock()
	defer a.Unlock()
	w.Header().Set("Content-Type", "application/json")
	answer, failure := a.answer(r)
	if failure != nil {
		failure.ErrStatus.Kind, failure.ErrStatus.APIVersion = "Status", "v1"
		answer = failure.ErrStatus
		w.WriteHeader(int(failure.ErrStatus.Code))
	}
	_ = json.NewEncoder(w).Encode(answer) // The client would report a broken answer.
}

func (a *fakeAPI) answer(r *http.Request) (any, *apierrors.StatusError) {
	parts := apiPath.FindStringSubmatch(r.URL.Path)
	switch {
	case r.URL.Path == "/api":
		return metav1.APIVersions{Versions: []string{"v1"}}, nil
	case r.URL.Path == "/apis":
		versions := []metav1.GroupVersionForDiscovery{{GroupVersion: "apiextensions.k8s.io/v1", Version: "v1"}}
		return metav1.APIGroupList{Groups: []metav1.APIGroup{{Name: "apiextensions.k8s.io", Versions: versions}}}, nil
	case parts[3]+parts[4] == "":
		return metav1.APIResourceList{GroupVersion: parts[1], APIResources: servedKinds[parts[1]]}, nil
	}
	resource, namespace, name := (parts[3] + parts[4])[1:], parts[2], parts[5]
	if r.Method == http.MethodGet && name == "" {
		return a.list(r, resource, namespace)
	}
	sent := &unstructured.Unstructured{}
	if r.Method == http.MethodPost || r.Method == http.MethodPatch {
		body, err := io.ReadAll(r.Body)
		if err := errors.Join(err, json.Unmarshal(body, &sent.Object)); err != nil || sent.GetName() == "Refused" {
			return nil, apierrors.NewBadRequest(fmt.Sprint("the API refuses it: ", err))
		}
	}
	if r.Method == http.MethodPost {
		name = sent.GetName()
	}
	key := resource + "/" + namespace + "/" + name
	switch old := a.objects[key]; {
	case r.Method == http.MethodPost && old != nil:
		return nil, apierrors.NewAlreadyExists(schema.GroupResource{Resource: resource}, name)
	case r.Method == http.MethodPost || r.Header.Get("Content-Type") == string(types.ApplyPatchType):
		a.made++
		sent.SetUID(types.UID(fmt.Sprint("uid-", a.made)))
		a.objects[key] = sent
	case old == nil:
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: resource}, name)
	case r.Method == http.MethodPatch:
		merge(old.Object, sent.Object)
	case r.Method == http.MethodDelete:
		if delete(a.objects, key); namespace != metav1.NamespaceSystem {
			a.deleted = append(a.deleted, name)
		}
		return old, nil
	}
	return a.objects[key], nil
}

func (a *fakeAPI) list(r *http.Request, resource, namespace string) (any, *apierrors.StatusError) {
	selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	items, kind := []any{}, "List"
	for key, o := range a.objects {
		if strings.HasPrefix(key, resource+"/") && (namespace == "" || o.GetNamespace() == namespace) &&
			selector.Matches(labels.Set(o.GetLabels())) {
			items = append(items, o.Object)
		}
	}
	for _, served := range servedKinds["v1"] {
		if served.Name == resource {
			kind = served.Kind + "List"
		}
	}
	return map[string]any{"apiVersion": "v1", "kind": kind, "items": items}, nil
}

func merge(into, patch map[string]any) {
	for key, value := range patch {
		inner, isMap := value.(map[string]any)
		switch old, wasMap := into[key].(map[string]any); {
		case value == nil:
			delete(into, key)
		case isMap && wasMap:
			merge(old, inner)
		default:
			into[key] = value
		}
	}
}
