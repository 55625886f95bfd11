package controlplane

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericapiserver "k8s.io/apiserver/pkg/server"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
)

// roleWriters write at once, and so share the datastore's syncs.
const roleWriters = 16

// seedRolesEarly uses the second that upstream's hook sleeps before it makes the built-in roles, one sync after another.
// That hook still runs, decides when the API is ready, and makes whatever is missing then.
func seedRolesEarly(config *genericapiserver.Config) error {
	if config.DisabledPostStartHooks.Has(rbacrest.PostStartHookName) {
		return nil
	}
	return config.AddPostStartHook("seed-roles", func(hook genericapiserver.PostStartHookContext) error {
		client, err := rbacclient.NewForConfig(hook.LoopbackClientConfig)
		if err == nil {
			_ = seedRoles(hook, client) // Upstream's hook tries again, and reports.
		}
		return err
	})
}

// seedRoles leaves a cluster that has any role alone: only upstream knows how to migrate those.
func seedRoles(ctx context.Context, client rbacclient.RbacV1Interface) error {
	existing, err := client.ClusterRoles().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil || len(existing.Items) > 0 {
		return err
	}
	var writes errgroup.Group
	writes.SetLimit(roleWriters)
	for _, role := range slices.Concat(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles()) {
		writes.Go(func() error {
			_, err := client.ClusterRoles().Create(ctx, &role, metav1.CreateOptions{})
			return err
		})
	}
	for _, binding := range slices.Concat(bootstrappolicy.ClusterRoleBindings(), bootstrappolicy.ControllerRoleBindings()) {
		writes.Go(func() error {
			_, err := client.ClusterRoleBindings().Create(ctx, &binding, metav1.CreateOptions{})
			return err
		})
	}
	return writes.Wait()
}
