package policy

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func exceptingMany(namespace string, count int) networkingv1.NetworkPolicy {
	block := &networkingv1.IPBlock{CIDR: "0.0.0.0/0"}
	for i := range count {
		block.Except = append(block.Except, fmt.Sprintf("11.%d.%d.0/25", i/256, i%256))
	}
	return networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "many", UID: "uid"},
		Spec: networkingv1.NetworkPolicySpec{
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress:     []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{IPBlock: block}}}},
		},
	}
}

func TestAPolicyThatIsTooLargeClosesItsOwnPodsAlone(t *testing.T) {
	var k knowledge
	k.setPolicies([]networkingv1.NetworkPolicy{exceptingMany("within", maxRanges-1), exceptingMany("over", maxRanges)}, nil)
	s := state{policies: k.Policies}
	for i, namespace := range []string{"within", "over", "other"} {
		s.local = append(s.local, Pod{Namespace: namespace, Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 42, 0, byte(i)})}})
	}
	for client, want := range map[string]string{"11.3.4.127": "[false false true]", "11.3.4.128": "[true false true]"} {
		var admitted []bool
		for _, pod := range s.local {
			admitted = append(admitted, judgeOf(s).Ingress(Connection{netip.MustParseAddr(client), netip.AddrPortFrom(pod.Addrs[0], 80), "TCP"}).Admits())
		}
		if fmt.Sprint(admitted) != want {
			t.Errorf("%s is admitted: %v", client, admitted)
		}
	}
}

func TestTheLargestPodsAreLeftOutOfTheDirectory(t *testing.T) {
	var pods []*corev1.Pod
	for i, size := range append(slices.Repeat([]int{maxEntry - 200}, 100), 10, 2*maxEntry) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), Labels: map[string]string{"a": strings.Repeat("b", size)}}}
		pod.Status.PodIPs = []corev1.PodIP{{IP: "10.42.0.2"}}
		pods = append(pods, pod)
	}
	pages, leftOut := pagesOf(pods)
	var listed []Pod
	err := json.Unmarshal([]byte(pages[pageName("")]), &listed)
	if err != nil || len(pages[pageName("")]) > 1<<20 || listed[0].Name != "100" || len(listed)+len(leftOut) != len(pods) ||
		leftOut[len(leftOut)-1].Name != "101" {
		t.Errorf("%d are listed (%v), and %d left out", len(listed), err, len(leftOut))
	}
}
