package outcomes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"skerry/pkg/apicache"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/helmtask"
	"skerry/pkg/ignored"
	"skerry/pkg/reconcile"
)

const (
	// downGrace is for a workload with no ready pod, and shortGrace for one with too few, as in a rollout.
	downGrace, shortGrace = 15 * time.Second, 2 * time.Minute
	// creationGrace is for pods that are only being created, which includes pulling their images.
	creationGrace = 5 * time.Minute
	// chartGrace lets a chart's next try succeed.
	chartGrace = 10 * time.Second

	recheckInterval = 5 * time.Second
)

var helmCharts = schema.GroupVersionResource{Group: "helm.cattle.io", Version: "v1", Resource: "helmcharts"}

// Components watches CoreDNS, the HelmCharts, and the workloads of their releases.
type Components struct {
	API      kubernetes.Interface
	Admin    *rest.Config
	Cluster  config.Cluster
	Problems *health.Tracker
}

// Run reports until ctx ends. It asks the API only while something is unhealthy, or Traefik serves the Gateway API.
func (c Components) Run(ctx context.Context) error {
	api := c.API
	objects, err := dynamic.NewForConfig(c.Admin)
	if err != nil {
		return err
	}
	var inputs []reconcile.Input
	listCharts := func() ([]*unstructured.Unstructured, bool) { return nil, true }
	if !c.Cluster.DisableHelm {
		charts := followCharts(ctx, objects.Resource(helmCharts))
		listCharts, inputs = charts.List, append(inputs, charts)
	}
	anyHas := func(kind string) func() bool {
		return func() bool {
			charts, _ := listCharts()
			return slices.ContainsFunc(charts, func(chart *unstructured.Unstructured) bool { return mayHave(chart, kind) })
		}
	}
	helmsServices := apicache.Services(api, apicache.Filter{Labels: byHelm})
	helmsServices.Trim = func(s *corev1.Service) { *s = corev1.Service{ObjectMeta: s.ObjectMeta} }
	services, listServices := followOnceNeeded(ctx, helmsServices, anyHas("Service"))
	workloads, listWorkloads := followWorkloads(ctx, api, anyHas)
	inputs = append(append(inputs, services), workloads...)
	j := judge{coreDNS: c.Cluster.Enabled(config.CoreDNS), podsOf: func(w workload) ([]corev1.Pod, error) {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		list, err := api.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: w.selector, ResourceVersion: "0"})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	}}
	reconcile.Loop{Inputs: inputs, Debounce: time.Second}.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		charts, _ := listCharts()
		kinds := gatewayKindsOf(charts)
		c.Problems.Set("gateway API", gatewayProblems(ctx, api.Discovery().RESTClient(), kinds)...)
		if c.Problems.Set("components", j.problems(time.Now(), charts, listWorkloads(), listServices())...); len(j.troubles) > 0 {
			return reconcile.After(recheckInterval)
		} else if len(kinds) > 0 {
			return reconcile.After(gatewayInterval)
		}
		return reconcile.Done
	})
	return nil
}

// followCharts keeps of each only its status. The kind may not be defined yet.
func followCharts(ctx context.Context, charts dynamic.ResourceInterface) *apicache.Cache[*unstructured.Unstructured] {
	list := func(ctx context.Context, options metav1.ListOptions) (list runtime.Object, err error) {
		_ = reconcile.Retry(ctx, reconcile.Backoff(time.Second, recheckInterval), func() bool { // err says the same.
			list, err = charts.List(ctx, options)
			return !apierrors.IsNotFound(err)
		})
		return list, err
	}
	return apicache.Source[*unstructured.Unstructured]{
		From: &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: charts.Watch}, Kind: &unstructured.Unstructured{},
		Trim: func(chart *unstructured.Unstructured) {
			delete(chart.Object, "spec")
			if _, unmanaged := chart.GetAnnotations()["helmcharts.helm.cattle.io/unmanaged"]; unmanaged {
				unstructured.RemoveNestedField(chart.Object, "status", "objects")
			}
			chart.SetAnnotations(nil)
		},
	}.Follow(ctx)
}

// mayHave is false if a chart's status shows that its release has no object of a kind.
func mayHave(chart *unstructured.Unstructured, kind string) bool {
	namespace, _, _ := unstructured.NestedString(chart.Object, "status", "namespace") // It has none before its release.
	made, _, _ := unstructured.NestedStringSlice(chart.Object, "status", "objects")   // Nor has it these.
	unlisted := namespace != "" && len(made) == 0 || len(made) >= helmtask.MaxVital
	return unlisted || slices.ContainsFunc(made, func(name string) bool { return strings.HasPrefix(name, kind+" ") })
}

// judge remembers for how long each thing has been unhealthy.
type judge struct {
	coreDNS  bool
	podsOf   func(workload) ([]corev1.Pod, error)
	troubles map[string]health.Grace
}

func (j *judge) problems(
	now time.Time, charts []*unstructured.Unstructured, workloads []workload, services []*corev1.Service,
) (problems []health.Problem) {
	before := j.troubles
	j.troubles = map[string]health.Grace{}
	lasted := func(key string) time.Duration {
		grace := before[key]
		grace.Over(now, true)
		j.troubles[key] = grace
		return grace.Lasted(now)
	}
	releases, present := map[types.NamespacedName]bool{}, namesOf(workloads, services)
	for _, chart := range charts {
		namespace, _, _ := unstructured.NestedString(chart.Object, "status", "namespace") // It has none before its release.
		releases[types.NamespacedName{Namespace: namespace, Name: chart.GetName()}] = true
		name := chart.GetNamespace() + "/" + chart.GetName()
		// Its message may quote values, and problems are shown to more people than charts are.
		if reason := failureOf(chart); reason != "" && lasted("HelmChart "+name) >= chartGrace {
			problems = append(problems, health.New("chart-failed", "the HelmChart %s has failed (%s)", name, reason).
				Fix("`kubectl -n %s describe helmchart %s` says why", chart.GetNamespace(), chart.GetName()))
		}
		if unknown, _, _ := unstructured.NestedString(chart.Object, "status", "unknownValues"); unknown != "" { // Most have none.
			problems = append(problems, ignored.Field("a value of the HelmChart "+name, "its chart does not know it").
				Fix("`kubectl -n %s describe helmchart %s` names it", chart.GetNamespace(), chart.GetName()))
		}
		if lost := lostBy(chart, present); lost != "" && lasted("the objects of "+name) >= downGrace {
			problems = append(problems, health.New("component-unhealthy", "%s of the HelmChart %s has been deleted", lost, name).
				Fix("`kubectl -n %s annotate --overwrite helmchart %s skerry.io/redeploy=$RANDOM` puts it back", chart.GetNamespace(), chart.GetName()))
		}
	}
	for _, w := range workloads {
		ours := releases[w.release] || j.coreDNS && w.String() == "Deployment kube-system/coredns"
		if !ours || w.ready >= w.desired && !w.surging {
			continue
		}
		short := lasted(w.String())
		if short < shortGrace && (w.ready > 0 || lasted(w.String()+" is down") < downGrace) {
			continue
		}
		if problem, bad := j.explain(w, short); bad {
			problems = append(problems, problem)
		}
	}
	return problems
}

func namesOf(workloads []workload, services []*corev1.Service) map[string]bool {
	names := map[string]bool{}
	for _, w := range workloads {
		names[w.String()] = true
	}
	for _, service := range services {
		names["Service "+service.Namespace+"/"+service.Name] = true
	}
	return names
}

// lostBy returns an object that a chart's release has made and that is not present. One that is being changed may
// have removed it itself.
func lostBy(chart *unstructured.Unstructured, present map[string]bool) string {
	made, _, _ := unstructured.NestedStringSlice(chart.Object, "status", "objects") // A new chart has none.
	i := slices.IndexFunc(made, func(name string) bool { return !present[name] })
	if i < 0 || chart.GetDeletionTimestamp() != nil || failureOf(chart) != "" {
		return ""
	}
	return made[i]
}

// failureOf returns the reason for which a chart is not ready.
func failureOf(chart *unstructured.Unstructured) string {
	conditions, _, _ := unstructured.NestedSlice(chart.Object, "status", "conditions") // A new chart has none.
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == "Failed" && condition["status"] == "True" {
			return fmt.Sprint(condition["reason"])
		}
	}
	return ""
}

func (j *judge) explain(w workload, lasted time.Duration) (problem health.Problem, bad bool) {
	const code = "component-unhealthy"
	state := w.String() + " has too few pods that are ready"
	if w.ready == 0 {
		state = w.String() + " has no pod that is ready"
	} else if w.ready >= w.desired {
		state = w.String() + " serves with its old pods, and cannot finish its rollout"
	}
	pods, err := j.podsOf(w)
	for _, pod := range pods {
		if why, command := obstacleOf(&pod); why != "" {
			return health.New(code, "%s: %s %s", state, pod.Name, why).Fix("`kubectl -n %s %s` says more", w.Namespace, command), true
		}
	}
	creating := err == nil && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodPending })
	return health.New(code, "%s", state).Fix("`kubectl -n %s describe %s %s` says more", w.Namespace, strings.ToLower(w.kind), w.Name),
		!creating || lasted >= creationGrace
}

// obstacleOf says what keeps a pod from being ready, in words that last through the turns of a crash loop.
func obstacleOf(pod *corev1.Pod) (why, command string) {
	describe := "describe pod " + pod.Name
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		switch waiting := ptr.Deref(c.State.Waiting, corev1.ContainerStateWaiting{}).Reason; {
		case c.Ready:
		case waiting == "ErrImagePull", waiting == "ImagePullBackOff", waiting == "ErrImageNeverPull":
			return "cannot pull its image " + c.Image, describe
		case waiting == "RunContainerError", ended != nil && ended.Reason == "StartError":
			return "cannot run the command of container " + c.Name, describe
		case strings.HasSuffix(waiting, "Error") || waiting == "InvalidImageName":
			return "has " + waiting, describe
		case ended != nil && c.RestartCount > 0:
			return fmt.Sprintf("keeps ending (%s, status %d)", ended.Reason, ended.ExitCode), "logs --previous " + pod.Name + " -c " + c.Name
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return "fits on no node", describe
		}
	}
	return "", ""
}
