package offline

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/atomicfile"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}
	pod.Spec.NodeName = "home"
	pod.Spec.Containers = []corev1.Container{{Name: "pulled", ImagePullPolicy: corev1.PullAlways}, {Name: "not", ImagePullPolicy: corev1.PullAlways}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "pulled", ImageID: "sha256:1"}}
	return pod
}

func TestOnlyTheNodeAndItsReadersAreAnswered(t *testing.T) {
	r := &recorder{cache: store(t.TempDir())}
	keep, reader, other := map[string]bool{}, newPod("reader"), newPod("other")
	for _, pod := range []*corev1.Pod{reader, other} {
		must(t, r.putPod(pod, keep))
		must(t, atomicfile.Write(r.cache.file(tokens, pod.Name, ""), []byte("token-of-"+pod.Name), 0o600))
	}
	must(t, r.put(secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "key"}}, keep))
	must(t, r.put(configMaps, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: rootCA}, Data: map[string]string{"ca.crt": "theirs"},
	}, keep))
	certs, certFile := map[string]*x509.Certificate{}, filepath.Join(t.TempDir(), "cert")
	for _, name := range []string{"stranger", "node"} {
		ca, err := pki.NewCA(name, time.Now())
		must(t, err)
		certs[name], err = pki.ParseCert(ca.Cert)
		must(t, err)
		must(t, os.WriteFile(certFile, ca.Cert, 0o600))
	}
	a := &api{
		cache: r.cache, pods: []*corev1.Pod{reader, other}, away: context.Background(),
		index: index{Resources: append(slices.Clone(partial), nodes), Readers: map[types.UID][]resource{"reader": {nodes, endpointSlices}}},
	}
	a.Certificate.Cert = []byte("ours")
	a.Access = func(joinapi.Credential) pki.Access { return pki.Access{CertFile: certFile} }
	const key = "GET /api/v1/namespaces/ns/secrets?fieldSelector=metadata.name=key"
	for _, c := range []struct {
		who, request string
		code         int
		shows        string
	}{
		{"node", key, 200, `"name":"key"`}, {"stranger", key, 401, ""}, {"nobody", key, 401, ""},
		{"node", "GET /api/v1/namespaces/else/secrets?fieldSelector=metadata.name=key", 200, `"items":[]`},
		{"node", "GET /api/v1/namespaces/ns/configmaps/" + rootCA, 200, `theirs\nours`},
		{"node", "GET /api/v1/pods?fieldSelector=spec.nodeName=home", 200, `"IfNotPresent","name":"pulled"`},
		{"node", "GET /api/v1/namespaces/ns/pods/other", 200, `"Always","name":"not"`},
		{"node", "GET /api/v1/pods?fieldSelector=spec.nodeName=away", 200, `"items":[]`},
		{"node", "GET /api/v1/persistentvolumes", 503, ""}, {"node", "GET /api/v1/persistentvolumes/away", 503, ""},
		{"node", "GET /api/v1/namespaces/ns/pods/unknown", 503, ""}, {"node", "DELETE /api/v1/namespaces/ns/pods/other", 503, ""},
		{"node", "GET /apis/skerry.io/v1/tokens", 503, ""},
		{"token-of-reader", "GET /api/v1/nodes", 200, "NodeList"}, {"token-of-reader", key, 503, ""},
		{"token-of-reader", "GET /apis/discovery.k8s.io/v1/endpointslices", 503, ""},
		{"token-of-other", "GET /api/v1/nodes", 503, ""}, {"token-", "GET /api/v1/nodes", 503, ""},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		w, request := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
		if request.TLS = (&tls.ConnectionState{}); certs[c.who] != nil {
			request.TLS.PeerCertificates = []*x509.Certificate{certs[c.who]}
		}
		var handler http.HandlerFunc = a.forNode
		if strings.HasPrefix(c.who, "token-") {
			handler = a.forPod
			request.Header.Set("Authorization", "Bearer "+c.who)
		}
		if handler(w, request); w.Code != c.code || !strings.Contains(w.Body.String(), c.shows) {
			t.Errorf("%+v: %d %s", c, w.Code, w.Body)
		}
	}

	must(t, os.WriteFile(r.cache.file(pods, "ns", "other"), nil, 0o600))
	if _, err := cachedPods(r.cache); err == nil {
		t.Error("a damaged pod was left out in silence")
	}
}

func TestAHeartbeatIsNoWrite(t *testing.T) {
	r, node := &recorder{cache: store(t.TempDir())}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "home"}}
	write := func(beat int64, status corev1.ConditionStatus) os.FileInfo {
		node.ResourceVersion += "7"
		node.Status.Conditions = []corev1.NodeCondition{{Status: status, LastHeartbeatTime: metav1.Unix(beat, 0)}}
		must(t, r.put(nodes, node, map[string]bool{}))
		info, err := os.Stat(r.cache.file(nodes, "", "home"))
		must(t, err)
		return info
	}
	first := write(1, corev1.ConditionTrue)
	if !os.SameFile(first, write(2, corev1.ConditionTrue)) || os.SameFile(first, write(3, corev1.ConditionFalse)) {
		t.Error("the file does not follow the condition alone")
	}
}

func TestTheSecretsThatRoutesNameAreFound(t *testing.T) {
	var spec any
	must(t, json.Unmarshal([]byte(`{"tls": [{"hosts": ["no"], "secretName": "a"}], "basicAuth": {"secret": "b"}, "name": "no",
		"listeners": [{"tls": {"certificateRefs": [{"kind": "Secret", "name": "c"}]}}], "clientAuth": {"secretNames": ["d"]}}`), &spec))
	if got := slices.Sorted(slices.Values(secretNames(spec, false))); !slices.Equal(got, []string{"a", "b", "c", "d"}) {
		t.Errorf("got %v", got)
	}
}

func TestAVolumeThatMayBeInUseElsewhereIsNotKept(t *testing.T) {
	for _, c := range []struct {
		source corev1.PersistentVolumeSource
		mode   corev1.PersistentVolumeAccessMode
		kept   bool
	}{
		{corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}, corev1.ReadWriteOnce, true},
		{corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}, corev1.ReadWriteMany, true},
		{corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}, corev1.ReadWriteOnce, false},
		{corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}}, corev1.ReadWriteOnce, false},
	} {
		spec := corev1.PersistentVolumeSpec{PersistentVolumeSource: c.source, AccessModes: []corev1.PersistentVolumeAccessMode{c.mode}}
		if usableAlone(&corev1.PersistentVolume{Spec: spec}) != c.kept {
			t.Errorf("%v, %s: want %t", &c.source, c.mode, c.kept)
		}
	}
}

func TestALostFileDoesNotPassForADeletedObject(t *testing.T) {
	cache := store(t.TempDir())
	m := &mirror{subject: subject{resource: nodes}, cache: cache, changed: func() {}, failed: func(err error) { t.Error(err) }}
	named := func(name string) any {
		object, err := unstructuredOf(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
		must(t, err)
		return object
	}
	must(t, m.Replace([]any{named("listed"), named("deleted")}, ""))
	must(t, m.Add(named("added")))
	must(t, m.Delete(named("deleted")))
	must(t, cache.check([]resource{nodes, secrets}))
	for _, file := range []string{cache.file(nodes, "", "listed"), cache.file(nodes, "", "added"), cache.contentsFile(nodes)} {
		must(t, os.Rename(file, file+"-away"))
		if cache.check([]resource{nodes}) == nil {
			t.Errorf("the loss of %s is not noticed", file)
		}
		must(t, os.Rename(file+"-away", file))
	}
	if cache.check([]resource{pods}) == nil {
		t.Error("pods that were never written pass for none")
	}
}
