// Package controller is the load balancer's part on the leading server: it writes the status and Events of Services.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	events "k8s.io/client-go/tools/record"

	"skerry/pkg/apicache"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/reconcile"
)

const (
	controllerName = "skerry-servicelb"
	// servedCondition also marks a status as skerry's own, to be cleared when servicelb is disabled.
	servedCondition = "skerry.io/Served"
	// passInterval gathers the changes that come in bursts into one pass, and lets the nodes go first.
	passInterval = 200 * time.Millisecond
	// eventInterval repeats an active problem before its Event expires.
	eventInterval = 30 * time.Minute
	maxMessage    = 1000
)

// Options are what the controller needs.
type Options struct {
	// API may read Services and EndpointSlices, and write Services' status and Events.
	API     *rest.Config
	Nodes   *apicache.Cache[*corev1.Node]
	Cluster config.Cluster
	Log     *slog.Logger
}

type controller struct {
	Options
	client   kubernetes.Interface
	recorder events.EventRecorder
	told     map[notice]time.Time
}

type notice struct {
	service types.UID
	problem health.Problem
}

// Run keeps the status and Events of LoadBalancer Services until ctx ends. Where servicelb is
// disabled it only takes back what it once wrote.
func Run(ctx context.Context, opts Options) error {
	api := rest.CopyConfig(opts.API)
	// A node's new address is one write for every Service.
	api.QPS, api.Burst = 500, 1000
	client, err := kubernetes.NewForConfig(api)
	if err != nil {
		return fmt.Errorf("make the load balancer's API client: %w", err)
	}
	c := &controller{Options: opts, client: client}
	loop := reconcile.Loop{Resync: eventInterval / 3, Debounce: passInterval, Retry: reconcile.Backoff(time.Second, time.Second)}
	pass := c.withdrawAll
	if opts.Cluster.Enabled(config.ServiceLB) {
		broadcaster := events.NewBroadcaster(events.WithContext(ctx))
		broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
		c.recorder = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: controllerName})
		// Services compete for ports and addresses, so a pass takes them all.
		services, endpoints := apicache.Services(client).Follow(ctx), apicache.EndpointSlices(client).Follow(ctx)
		loop.Inputs = []reconcile.Input{services, endpoints, opts.Nodes}
		pass = func(ctx context.Context) error { return c.updateAll(ctx, services, endpoints) }
	}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		err := pass(ctx)
		if err != nil {
			opts.Log.Debug("writing the status of Services", "error", err)
		}
		return reconcile.RetryIf(err != nil)
	})
	return nil
}

func (c *controller) updateAll(
	ctx context.Context, allServices *apicache.Cache[*corev1.Service], allSlices *apicache.Cache[*discoveryv1.EndpointSlice],
) error {
	objects, servicesWhole := allServices.List()
	endpoints, slicesWhole := allSlices.List()
	nodeObjects, nodesWhole := c.Nodes.List()
	if !servicesWhole || !slicesWhole || !nodesWhole {
		return nil
	}
	nodes := make([]plan.Node, len(nodeObjects))
	for i, object := range nodeObjects {
		nodes[i] = plan.NodeOf(object)
	}

	var errs []error
	services := model.Services(objects, endpoints)
	statuses := model.Statuses(services, nodes, c.Cluster.ServiceLBPool)
	told := map[notice]time.Time{}
	for _, service := range services {
		errs = append(errs, c.write(ctx, service.Object, withStatus(service.Object, statuses[service])))
		for _, problem := range statuses[service].Problems {
			key := notice{service.Object.UID, problem}
			if told[key] = c.told[key]; time.Since(told[key]) >= eventInterval {
				told[key] = time.Now()
				c.recorder.Event(service.Object, corev1.EventTypeWarning, reason(problem.Code), shorten(problem.Error()))
			}
		}
	}
	c.told = told
	for _, object := range objects {
		if !model.Balanced(object) {
			errs = append(errs, c.write(ctx, object, withdrawn(object)))
		}
	}
	return errors.Join(errs...)
}

func (c *controller) withdrawAll(ctx context.Context) error {
	list, err := c.client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		err = errors.Join(err, c.write(ctx, &list.Items[i], withdrawn(&list.Items[i])))
	}
	return err
}

func (c *controller) write(ctx context.Context, service *corev1.Service, status corev1.ServiceStatus) error {
	if equality.Semantic.DeepEqual(service.Status, status) {
		return nil
	}
	service = service.DeepCopy()
	service.Status = status
	_, err := c.client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
	return err
}

func withStatus(service *corev1.Service, wanted model.Status) corev1.ServiceStatus {
	status := corev1.ServiceStatus{LoadBalancer: corev1.LoadBalancerStatus{Ingress: wanted.Ingress}, Conditions: slices.Clone(service.Status.Conditions)}
	condition := metav1.Condition{Type: servedCondition, Status: metav1.ConditionTrue, Reason: "Served"}
	if len(wanted.Problems) > 0 {
		texts := make([]string, len(wanted.Problems))
		for i, problem := range wanted.Problems {
			texts[i] = problem.Cause
		}
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, reason(wanted.Problems[0].Code), shorten(strings.Join(texts, "; "))
	} else if len(wanted.Ingress) == 0 {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "Pending", "no node serves outside clients yet"
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	return status
}

// withdrawn leaves alone what another load balancer has written.
func withdrawn(service *corev1.Service) corev1.ServiceStatus {
	if meta.FindStatusCondition(service.Status.Conditions, servedCondition) == nil {
		return service.Status
	}
	status := *service.Status.DeepCopy()
	meta.RemoveStatusCondition(&status.Conditions, servedCondition)
	status.LoadBalancer.Ingress = slices.DeleteFunc(status.LoadBalancer.Ingress, func(ingress corev1.LoadBalancerIngress) bool {
		proxied := ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeProxy
		return proxied && ingress.Hostname == "" && len(ingress.Ports) > 0
	})
	return status
}

// reason spells a code as Events do: port-held is PortHeld.
func reason(code health.Code) string {
	var camel strings.Builder
	for word := range strings.SplitSeq(string(code), "-") {
		if word != "" {
			camel.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return camel.String()
}

func shorten(text string) string { return fmt.Sprintf("%.*s", maxMessage, text) }
