package controlplane

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestOnlyAClusterWithoutRolesIsSeeded(t *testing.T) {
	for seeded, client := range map[bool]*fake.Clientset{
		true:  fake.NewClientset(),
		false: fake.NewClientset(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "edit"}}),
	} {
		if err := seedRoles(t.Context(), client.RbacV1()); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"cluster-admin", "system:controller:job-controller"} {
			_, roleErr := client.RbacV1().ClusterRoles().Get(t.Context(), name, metav1.GetOptions{})
			_, bindingErr := client.RbacV1().ClusterRoleBindings().Get(t.Context(), name, metav1.GetOptions{})
			if (roleErr == nil) != seeded || (bindingErr == nil) != seeded {
				t.Errorf("%s is to be there: %t; got %v and %v", name, seeded, roleErr, bindingErr)
			}
		}
	}
}
