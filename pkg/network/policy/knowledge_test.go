package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/network/plan"
)

func apiPod(uid, namespace string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid), Namespace: namespace, Name: uid},
		Spec:       corev1.PodSpec{NodeName: "node"}, Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "10.42.0.2"}}},
	}
}

func TestAPodIsClosedUntilItsPoliciesAndLabelsAreKnown(t *testing.T) {
	box := func(uid, namespace string) sandbox {
		return sandbox{uid: types.UID(uid), namespace: namespace, name: uid}
	}
	early := []sandbox{box("a-known", "guarded"), box("b-unlabelled", "guarded"), box("c-unlabelled", "free")}
	var k knowledge
	k.setOwn([]*corev1.Pod{apiPod("a-known", "guarded")})
	k.setPolicies([]networkingv1.NetworkPolicy{{ObjectMeta: metav1.ObjectMeta{Namespace: "guarded"}}}, early)
	if k.hasUnvetted(early) {
		t.Error("the policies would be read again for nothing")
	}
	k.setOwn([]*corev1.Pod{apiPod("a-known", "guarded"), apiPod("d-late", "free")})
	all := append(early, box("d-late", "free"), box("staticfree", "free"), box("staticguarded", "guarded"))
	var open []string
	for _, pod := range k.state(all).local {
		open = append(open, pod.Name)
	}
	if got := fmt.Sprint(open); got != "[a-known c-unlabelled staticfree]" || !k.hasUnvetted(all) {
		t.Errorf("the table has %s", got)
	}
}

// After a reboot a pod's status may name an address that another pod now has.
func TestAddressesComeFromTheRuntimeAndNotFromTheStatus(t *testing.T) {
	leases := leaseReader{Leases: Leases{Dir: t.TempDir(), Results: t.TempDir()}}
	for path, content := range map[string]string{
		filepath.Join(leases.network(), "10.42.0.7"):          "abc\r\neth0",
		filepath.Join(leases.network(), "fd00:42::7"):         "abc\r\neth0",
		filepath.Join(leases.network(), "10.42.0.2"):          "starting\r\neth0",
		filepath.Join(leases.network(), "last_reserved_ip.0"): "10.42.0.7",
		filepath.Join(leases.Results, "cbr0-abc-eth0"):        `{"cniArgs": [["K8S_POD_UID", "a-1"], ["K8S_POD_NAMESPACE", "ns"], ["K8S_POD_NAME", "web"]]}`,
	} {
		if err := atomicfile.Write(path, []byte(content), os.FileMode(0o600)); err != nil {
			t.Fatal(err)
		}
	}
	sandboxes, unnamed, err := leases.read()
	if err != nil {
		t.Fatal(err)
	}
	var k knowledge
	k.setOwn([]*corev1.Pod{apiPod("a-1", "ns")})
	k.setPolicies(nil, sandboxes)
	if got := fmt.Sprint(k.state(sandboxes).local, unnamed); got != "[{ns web  [10.42.0.7 fd00:42::7] []}] [10.42.0.2]" {
		t.Error(got)
	}

	// A known attachment is not looked up again, and its name does not stick to its address.
	next := filepath.Join(leases.network(), "10.42.0.7")
	if err := errors.Join(os.RemoveAll(leases.Results), os.WriteFile(next, []byte("next\r\neth0"), 0o600)); err != nil {
		t.Fatal(err)
	}
	sandboxes, unnamed, err = leases.read()
	if got := fmt.Sprint(k.state(sandboxes).local, unnamed); err != nil || got != "[{ns web  [fd00:42::7] []}] [10.42.0.2 10.42.0.7]" {
		t.Error(got, err)
	}

	leases.Dir = next
	if _, _, err := leases.read(); err == nil {
		t.Error("leases that cannot be listed pass for none")
	}
}

func TestTheDirectoryHoldsOnlyWhatPoliciesNeed(t *testing.T) {
	running, finished, onHost := apiPod("running", "ns"), apiPod("finished", "ns"), apiPod("host", "ns")
	running.Spec.InitContainers = []corev1.Container{{
		Env: []corev1.EnvVar{{Name: "PASSWORD", Value: "x"}}, Ports: []corev1.ContainerPort{{Name: "web", Protocol: "TCP", ContainerPort: 80}, {ContainerPort: 81}},
	}}
	finished.Status.Phase, onHost.Spec.HostNetwork = corev1.PodSucceeded, true
	pods := []*corev1.Pod{running, finished, onHost}
	for _, pod := range pods {
		trimPod(pod)
	}
	const want = `map[skerry-pods-node:[{"namespace":"ns","name":"running","addrs":["10.42.0.2"],"ports":[{"name":"web","protocol":"TCP","number":80}]}]]`
	if got, _ := pagesOf(pods); fmt.Sprint(got) != want {
		t.Error(got)
	}
}

func TestWhatPreventsEnforcementIsNamed(t *testing.T) {
	usual := plan.Plan{Cluster: config.Cluster{Backend: config.BackendVXLAN}, Firewall: plan.Firewall{NFTables: true}}
	otherCNI, oldKernel := usual, usual
	otherCNI.Cluster.Backend, oldKernel.Firewall.NFTables = config.BackendNone, false
	for want, problems := range map[string]string{
		"flannel-backend: none": fmt.Sprint(obstacles(otherCNI, nil)),
		"no nf_tables":          fmt.Sprint(obstacles(oldKernel, nil)),
		"flannel-cni-conf":      fmt.Sprint(obstacles(usual, []byte(`{"plugins": [{"type": "bridge", "bridge": "br9"}]}`))),
	} {
		if !strings.Contains(problems, want) {
			t.Errorf("%q is not in %s", want, problems)
		}
	}
	if !canFilter(usual, nil) || !canFilter(usual, []byte(`{"plugins": [{"type": "bridge"}]}`)) {
		t.Error("a node with the usual bridge enforces nothing")
	}
}
