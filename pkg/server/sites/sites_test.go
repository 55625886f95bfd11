package sites

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

// nodesOf reads nodes, oldest first, as NAME:KEY:PRESENT-SITE:LAN-PEERS. With no peers' field a node has plain VXLAN.
func nodesOf(text string) (nodes []*corev1.Node) {
	for i, entry := range strings.Fields(text) {
		f := strings.Split(entry, ":")
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: f[0], CreationTimestamp: metav1.NewTime(time.Unix(int64(i), 0)),
			Labels: map[string]string{plan.SiteLabel: f[2]}, Annotations: map[string]string{},
		}}
		if nodemeta.WantedSite.Write(node.Annotations, f[1]); len(f) > 3 {
			nodemeta.WireGuard.Write(node.Annotations, "{}")
			nodemeta.Text(nodemeta.LANPeers).Write(node.Annotations, f[3])
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func TestNodesThatShareALANAreOneSite(t *testing.T) {
	for text, want := range map[string]string{
		"z:*: a:*:":                    "z z",
		"vps:*:: a:*::b b:*::a":        "vps a a",
		"a:*::b b:*::a,c c:*::b":       "a a a",
		"a:*:: b:*::a":                 "a b",
		"a:*::b b:home::a":             "home home",
		"a:x::b b:y::a":                "x y",
		"b:*:a:c c:*:a:b":              "a a",
		"a:*:a: b:*:a:":                "a b",
		"a:*:: b:a::":                  "a-2 a",
		"pi.home.example:*:: old:::":   "pi ",
		"a:NOT/A/NAME:bad_one:ghost,a": "a",
	} {
		nodes := nodesOf(text)
		var got []string
		for _, node := range nodes {
			got = append(got, assign(nodes)[node.Name].name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestOnlyAPodThatAnotherNodeCouldRunIsLeftToEviction(t *testing.T) {
	here := &corev1.PersistentVolume{}
	here.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "disk", Operator: corev1.NodeSelectorOpExists}},
	}}}}
	for name, change := range map[string]func(*corev1.Pod, *corev1.Node) []*corev1.PersistentVolume{
		"free":          func(*corev1.Pod, *corev1.Node) []*corev1.PersistentVolume { return []*corev1.PersistentVolume{{}} },
		"a volume":      func(*corev1.Pod, *corev1.Node) []*corev1.PersistentVolume { return []*corev1.PersistentVolume{here} },
		"no controller": func(p *corev1.Pod, _ *corev1.Node) []*corev1.PersistentVolume { p.OwnerReferences = nil; return nil },
		"a selector": func(p *corev1.Pod, _ *corev1.Node) []*corev1.PersistentVolume {
			p.Spec.NodeSelector = map[string]string{"a": "b"}
			return nil
		},
		"a taint": func(_ *corev1.Pod, n *corev1.Node) []*corev1.PersistentVolume {
			n.Spec.Taints = []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectNoSchedule}}
			return nil
		},
		"nodeName": func(p *corev1.Pod, _ *corev1.Node) []*corev1.PersistentVolume {
			p.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
			return nil
		},
	} {
		pod, node := &corev1.Pod{}, nodesOf("vps:*:vps")[0]
		pod.OwnerReferences = []metav1.OwnerReference{{Controller: new(true)}}
		if volumes := change(pod, node); couldMove(pod, volumes, node) != (name == "free") {
			t.Errorf("%s: it could move: %t", name, name != "free")
		}
	}
}
