package sites

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/apicache"
	"skerry/pkg/network/plan"
)

const (
	dnsName = "coredns"
	// builtInMark is on the pods of skerry's own CoreDNS. A Deployment of the user's by that name is not copied.
	builtInMark = "skerry.io/image-version"
	copyDigest  = "skerry.io/copy-of"
)

// keepDNS copies CoreDNS's Deployment for each site that has none of its pods.
func (c *Controller) keepDNS(ctx context.Context, sites map[string][]*corev1.Node) error {
	deployments := c.Admin.AppsV1().Deployments(metav1.NamespaceSystem)
	copies, err := deployments.List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns," + plan.SiteLabel})
	if err != nil {
		return err
	}
	wanted, err := c.wantedDNS(ctx, sites)
	if err != nil {
		return err
	}
	var errs []error
	for _, have := range copies.Items {
		want := wanted[have.Name]
		switch delete(wanted, have.Name); {
		case want == nil:
			errs = append(errs, deployments.Delete(ctx, have.Name, metav1.DeleteOptions{}))
		case want.Annotations[copyDigest] != have.Annotations[copyDigest]:
			want.ResourceVersion, want.Spec.Replicas = have.ResourceVersion, have.Spec.Replicas
			_, err := deployments.Update(ctx, want, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	for _, want := range wanted {
		_, err := deployments.Create(ctx, want, metav1.CreateOptions{})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (c *Controller) wantedDNS(ctx context.Context, sites map[string][]*corev1.Node) (map[string]*appsv1.Deployment, error) {
	if len(sites) < 2 {
		return nil, nil
	}
	main, err := c.Admin.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, dnsName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && main.Spec.Template.Annotations[builtInMark] == "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	pods, err := c.Admin.CoreV1().Pods(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "k8s-app=kube-dns,!" + plan.SiteLabel, ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	hosts := map[string]bool{}
	for _, pod := range pods.Items {
		hosts[pod.Spec.NodeName] = hosts[pod.Spec.NodeName] || pod.DeletionTimestamp == nil && !apicache.Ended(&pod)
	}
	wanted := map[string]*appsv1.Deployment{}
	for name, nodes := range sites {
		if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return hosts[node.Name] }) {
			wanted[dnsName+"-"+name] = copyFor(main, name, nodes)
		}
	}
	return wanted, nil
}

// copyFor tolerates the taints with which the user keeps other pods from the site.
func copyFor(main *appsv1.Deployment, site string, nodes []*corev1.Node) *appsv1.Deployment {
	spec := *main.Spec.DeepCopy()
	labels := map[string]string{"k8s-app": "kube-dns", plan.SiteLabel: site}
	spec.Replicas, spec.Selector = new(int32(1)), &metav1.LabelSelector{MatchLabels: labels}
	maps.Copy(spec.Template.Labels, labels)
	pod := &spec.Template.Spec
	pod.NodeSelector, pod.Affinity = map[string]string{corev1.LabelOSStable: "linux", plan.SiteLabel: site}, nil
	for _, node := range nodes {
		for _, taint := range node.Spec.Taints {
			toleration := corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists}
			if !strings.Contains(taint.Key, "kubernetes.io/") && !slices.Contains(pod.Tolerations, toleration) {
				pod.Tolerations = append(pod.Tolerations, toleration)
			}
		}
	}
	content, _ := json.Marshal(spec) // It came from the API.
	return &appsv1.Deployment{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name: dnsName + "-" + site, Labels: labels,
		Annotations:     map[string]string{copyDigest: fmt.Sprintf("%.8x", sha256.Sum256(content))},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: main.Name, UID: main.UID}},
	}}
}
