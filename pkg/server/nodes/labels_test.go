package nodes

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/manifests"
)

func TestAMachineGetsNoLabelThatIsTheServersOrAnAdmins(t *testing.T) {
	own := &metav1.FieldsV1{}
	own.SetRawString(`{"f:metadata":{"f:labels":{"f:skerry.io/lbpool":{}}}}`)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Labels:        map[string]string{"skerry.io/enablelb": "false", "skerry.io/lbpool": "old", "disk": "old"},
		ManagedFields: []metav1.ManagedFieldsEntry{{Manager: labelManager, FieldsV1: own}},
	}}
	given, rejections := judgeLabels(node, map[string]string{
		"skerry.io/enablelb": "true", "skerry.io/lbpool": "new", "disk": "new", "skerry.io/site": "home",
		"node-role.kubernetes.io/control-plane": "true", "a b": "c",
	})
	if fmt.Sprint(given) != "map[disk:new skerry.io/lbpool:new]" || len(rejections) != 4 {
		t.Errorf("it gets %v, and is told %v", given, rejections)
	}
}

func TestTheAdmissionPolicyGuardsTheSameLabels(t *testing.T) {
	if policy, err := fs.ReadFile(manifests.Files, "access.yaml"); err != nil || !strings.Contains(string(policy), steering.String()) {
		t.Errorf("it lacks %s (%v)", steering, err)
	}
}
