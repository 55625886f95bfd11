package nodes

import (
	"testing"

	"skerry/pkg/config"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAServersEtcdRoleFollowsTheDatastore(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "server"}}
	for _, etcd := range []bool{false, true, false} {
		node = Controller{Judge: Judge{Cluster: func() config.Cluster { return config.Cluster{} }, IsServer: func(string) bool { return true }}, Etcd: etcd}.initialized(node)
		if _, labelled := node.Labels[etcdLabel]; labelled != etcd {
			t.Errorf("with etcd %t, the labels are %v", etcd, node.Labels)
		}
	}
}
