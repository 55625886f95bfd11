package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"skerry/tests/lab"
)

// This file has what the released build is given to keep, and the checks that today's has kept it.

const (
	legacyPort = 8100
	legacyFile = lab.DataDir + "/server/manifests/legacy.yaml"
	// legacyStarts has a line for each start of the pod's container.
	legacyStarts = "cat " + lab.DataDir + "/storage/pvc-*_legacy_data/starts"

	legacySpare    = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {namespace: legacy, name: spare}}\n"
	legacyManifest = `{apiVersion: v1, kind: Namespace, metadata: {name: legacy}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: legacy, name: settings}, data: {colour: green}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: legacy, name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: legacy, name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {kubernetes.io/hostname: agent}
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
      containers:
        - name: probe
          image: lab.test/probe:1
          command: [sh, -c, "echo started >>/data/starts; exec probe serve"]
          env: [{name: POD_NAME, value: legacy}]
          volumeMounts: [{name: data, mountPath: /data}]
---
{apiVersion: v1, kind: Service, metadata: {namespace: legacy, name: web},
 spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 8100, targetPort: 8080}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: legacy, name: web},
 spec: {podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: 8080}]}]}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: orders.lab.test},
 spec: {group: lab.test, scope: Namespaced, names: {kind: Order, plural: orders}, versions: [{name: v1, served: true,
  storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
---
{apiVersion: lab.test/v1, kind: Order, metadata: {namespace: legacy, name: first}, spec: {item: tea}}
---
{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {namespace: legacy, name: note}, spec: {chartContent: %s}}
`
	// legacyObjects are those of the manifest, and what skerry and kubectl have added to them.
	legacyObjects = `skerry kubectl -n legacy get -o json ns/legacy cm/settings cm/note secret/known pvc/data deploy/web \
		svc/web netpol/web crd/orders.lab.test order/first helmchart/note
		skerry kubectl get -o json pv,nodes`
)

func writeLegacyManifest(t *testing.T, server *lab.Host) {
	chart := lab.Chart{Name: "note", Version: "1.0.0", Files: map[string]string{
		"templates/note.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata: {from: chart}\n",
	}}
	archive := base64.StdEncoding.EncodeToString(chart.Archive(t))
	server.WriteFile(t, legacyFile, fmt.Sprintf(legacyManifest, archive)+legacySpare)
}

// awaitLegacy waits until the manifest's pod serves, adds a Secret, and returns the objects.
func awaitLegacy(t *testing.T, server, client *lab.Host) (objects fields) {
	t.Helper()
	mustServeLegacy(t, client, server)
	server.Run(t, "skerry kubectl -n legacy create secret generic known --from-literal=text=throwaway")
	lab.Eventually(t, "the manifest's objects", func() (err error) {
		objects, err = readLegacyObjects(server)
		return err
	})
	return objects
}

func mustServeLegacy(t *testing.T, client *lab.Host, entries ...*lab.Host) {
	t.Helper()
	for _, entry := range entries {
		if answer := lab.Reach(t, client, "tcp", entry.Addrs().At(legacyPort)); answer.Server != "legacy" {
			t.Fatalf("at %s the answer is %v", entry.Name, answer)
		}
	}
}

func readLegacyObjects(server *lab.Host) (fields, error) {
	out, err := server.Exec("sh", "-ec", legacyObjects)
	if err != nil {
		return nil, err
	}
	all := fields{}
	for lists := json.NewDecoder(strings.NewReader(out)); lists.More(); {
		var list struct {
			Items []struct {
				Kind       string
				Metadata   struct{ Name, UID, DeletionTimestamp string }
				Spec, Data any
			}
		}
		if err := lists.Decode(&list); err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			all.add(item.Kind+"/"+item.Metadata.Name, map[string]any{
				"uid": item.Metadata.UID, "deleted": item.Metadata.DeletionTimestamp, "spec": item.Spec, "data": item.Data,
			}, false)
		}
	}
	return all, nil
}

func mustHaveLegacyObjects(t *testing.T, server *lab.Host, want fields) {
	t.Helper()
	lab.Eventually(t, "the released build's objects on "+server.Name, func() error {
		got, err := readLegacyObjects(server)
		if err != nil {
			return err
		}
		return got.contain(want)
	})
}

// mustPruneLegacy shows that today's build knows which objects the released one applied from the file.
func mustPruneLegacy(t *testing.T, servers ...*lab.Node) {
	t.Helper()
	servers[0].Run(t, "skerry kubectl -n legacy get configmap spare")
	for _, server := range servers {
		server.WriteFile(t, legacyFile, strings.TrimSuffix(server.ReadFile(t, legacyFile), legacySpare))
	}
	mustShow(t, servers[0].Host, "skerry kubectl -n legacy get configmaps", "spare", false)
}

// fields are the parts of a JSON document, by path.
type fields map[string]string

// add takes in a decoded value. With shapeOnly it notes types in place of values, and all of an array's
// items share one path. A null says nothing of either.
func (f fields) add(path string, value any, shapeOnly bool) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, part := range value {
			f.add(path+"."+key, part, shapeOnly)
		}
	case []any:
		f[path] = "array"
		for i, item := range value {
			if shapeOnly {
				f.add(path+"[]", item, true)
			} else {
				f.add(fmt.Sprintf("%s[%d]", path, i), item, false)
			}
		}
	default:
		if f[path] = fmt.Sprint(value); shapeOnly {
			f[path] = fmt.Sprintf("%T", value)
		}
	}
}

// contain names each of the wanted fields that is missing or different. Further ones are welcome.
func (f fields) contain(want fields) error {
	var faults []string
	for _, path := range slices.Sorted(maps.Keys(want)) {
		if got, found := f[path]; !found {
			faults = append(faults, path+" is missing")
		} else if got != want[path] {
			faults = append(faults, fmt.Sprintf("%s was %q and is %q", path, want[path], got))
		}
	}
	return lab.Expect(len(want) > 0 && faults == nil, "of %d fields:\n%s", len(want), strings.Join(faults, "\n"))
}
