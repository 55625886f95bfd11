package controlplane

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/core"

	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

func TestWhichPortsANodeKeepsFromServices(t *testing.T) {
	const usual, own = "6443/TCP,6444/TCP/loopback,31000/TCP", "192.0.2.1"
	for _, c := range []struct {
		reserved, label, externalIP string
		port, nodePort              int32
		refused                     bool
	}{
		{usual, "", own, 6443, 0, true},
		{usual, "", own, 6444, 0, false},
		{usual, "", "192.0.2.2", 6443, 0, false},
		{usual, "", "", 80, 6444, true},
		{usual, "", "", 80, 644, false},
		{usual, "", "", 80, 31000, false},
		{usual, plan.ControlPlaneLabel, "", 80, 31000, true},
		{"6443/UDP", "", own, 6443, 6443, false},
		{usual + strings.Repeat(",1/TCP", mostReserved), "", "", 80, 6443, false},
	} {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{c.label: ""}, Annotations: map[string]string{string(nodemeta.ReservedPorts): c.reserved}},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: own}}},
		}
		//nolint:staticcheck // As in checkPorts.
		service := core.ServiceSpec{ExternalIPs: []string{c.externalIP}, Ports: []core.ServicePort{{Protocol: core.ProtocolTCP, Port: c.port, NodePort: c.nodePort}}}
		if err := checkPorts(service, node); (err != nil) != c.refused {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
