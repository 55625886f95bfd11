package offline

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/apicache"
	"skerry/pkg/atomicfile"
)

const (
	// readerLabel has a pod's part of the API kept, as that of CoreDNS and Traefik is.
	readerLabel = "skerry.io/offline-api"
	// noNamespace has no Roles, so that the rights in it are those in every namespace.
	noNamespace = "skerry-no-such-namespace"
)

// restless are the resources that change all the time, and that nothing needs at its start.
var restless = []string{"events", "leases"}

// readerToken returns the token's file of a pod that cannot start without the API, and "" for any other.
func (o Options) readerToken(pod *corev1.Pod) string {
	wanted := pod.Labels["app.kubernetes.io/name"] == "traefik" ||
		pod.Namespace == metav1.NamespaceSystem && pod.Labels["k8s-app"] == "kube-dns"
	if choice, made := pod.Labels[readerLabel]; made {
		wanted = choice == "true"
	}
	if !wanted || apicache.Ended(pod) || pod.DeletionTimestamp != nil {
		return ""
	}
	return o.tokenFiles(pod)[""]
}

// addReader wants what a pod may read. Of the Secrets that is only those that its other objects name.
func (r *recorder) addReader(ctx context.Context, pod types.UID, tokenFile string, want func(subject)) (err error) {
	if !atomicfile.Exists(tokenFile) {
		return fmt.Errorf("the kubelet has yet to write %s", tokenFile)
	}
	rights, asked := r.rights[pod]
	if !asked {
		if rights, err = r.askRights(ctx, tokenFile); err != nil {
			return err
		}
		r.rights[pod] = rights
	}
	r.index.Readers[pod] = rights
	for _, right := range rights {
		if _, ours := nodeReads[right]; ours || slices.Contains(partial, right) {
			continue
		}
		want(subject{resource: right, tokenFile: tokenFile})
		if !slices.Contains(rights, secrets) {
			continue
		}
		objects, _ := r.cache.list(right) // Its mirror writes a damaged one anew.
		for _, object := range objects {
			for _, name := range secretNames(object.Object["spec"], false) {
				if namespace := object.GetNamespace(); namespace != "" && len(validation.IsDNS1123Subdomain(name)) == 0 {
					want(subject{resource: secrets, namespace: namespace, name: name, tokenFile: tokenFile})
				}
			}
		}
	}
	return nil
}

// secretNames returns the texts under the fields with which Ingresses, Gateways and Traefik's objects name Secrets.
func secretNames(value any, inField bool) (names []string) {
	switch v := value.(type) {
	case string:
		if inField {
			return []string{v}
		}
	case []any:
		for _, item := range v {
			names = append(names, secretNames(item, inField)...)
		}
	case map[string]any:
		for key, item := range v {
			naming := strings.Contains(strings.ToLower(key), "secret") || key == "certificateRefs" || inField && key == "name"
			names = append(names, secretNames(item, naming)...)
		}
	}
	return names
}

// askRights passes over rules with wildcards, which would have the whole cluster kept.
func (r *recorder) askRights(ctx context.Context, tokenFile string) (rights []resource, err error) {
	client, err := kubernetes.NewForConfig(r.accessTo(subject{tokenFile: tokenFile}))
	if err != nil {
		return nil, err
	}
	review, err := client.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx, &authorizationv1.SelfSubjectRulesReview{
		Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: noNamespace},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	lists, err := client.Discovery().ServerPreferredResourcesWithContext(ctx)
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // The API has written it.
		for _, found := range list.APIResources {
			may := func(verb string) bool {
				return slices.Contains(found.Verbs, verb) && slices.ContainsFunc(review.Status.ResourceRules, func(rule authorizationv1.ResourceRule) bool {
					return len(rule.ResourceNames) == 0 && slices.Contains(rule.APIGroups, version.Group) &&
						slices.Contains(rule.Resources, found.Name) && (slices.Contains(rule.Verbs, verb) || slices.Contains(rule.Verbs, "*"))
				})
			}
			if may("list") && may("watch") && !slices.Contains(restless, found.Name) {
				rights = append(rights, resource{version.Group, version.Version, found.Name, found.Kind})
			}
		}
	}
	slices.SortFunc(rights, compareResources)
	return rights, nil
}
