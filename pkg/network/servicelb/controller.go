package servicelb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	wranglercore "github.com/rancher/wrangler/v3/pkg/generated/controllers/core"
	wranglercorev1 "github.com/rancher/wrangler/v3/pkg/generated/controllers/core/v1"
	wranglerdiscovery "github.com/rancher/wrangler/v3/pkg/generated/controllers/discovery"
	wranglerdiscoveryv1 "github.com/rancher/wrangler/v3/pkg/generated/controllers/discovery/v1"
	"github.com/rancher/wrangler/v3/pkg/start"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	events "k8s.io/client-go/tools/record"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
)

const (
	controllerName = "skerry-servicelb"
	// servedCondition also marks a status as skerry's own, to be cleared when servicelb is disabled.
	servedCondition = "skerry.io/Served"
	// passInterval gathers the changes that come in bursts into one pass, and lets the nodes go first.
	passInterval = 200 * time.Millisecond
	// eventInterval repeats a standing problem before its Event expires.
	eventInterval = 30 * time.Minute
	maxMessage    = 1000
)

// ControllerOptions are what the controller needs.
type ControllerOptions struct {
	// API may read Nodes, Services and EndpointSlices, and write Services' status and Events.
	API     *rest.Config
	Cluster config.Cluster
	Log     *slog.Logger
}

type controller struct {
	cluster  config.Cluster
	services wranglercorev1.ServiceController
	nodes    wranglercorev1.NodeController
	slices   wranglerdiscoveryv1.EndpointSliceController
	recorder events.EventRecorder
	told     map[notice]time.Time
}

type notice struct {
	service types.UID
	problem health.Problem
}

// RunController keeps the status and Events of LoadBalancer Services until ctx ends. Where
// servicelb is disabled it only takes back what it once wrote.
func RunController(ctx context.Context, opts ControllerOptions) error {
	api := rest.CopyConfig(opts.API)
	// A node's new address is one write for every Service.
	api.QPS, api.Burst = 500, 1000
	client, clientErr := kubernetes.NewForConfig(api)
	core, coreErr := wranglercore.NewFactoryFromConfig(api)
	discovery, discoveryErr := wranglerdiscovery.NewFactoryFromConfig(api)
	if err := errors.Join(clientErr, coreErr, discoveryErr); err != nil {
		return fmt.Errorf("make the load balancer's API clients: %w", err)
	}
	c := &controller{cluster: opts.Cluster, services: core.Core().V1().Service()}
	wake, pass := make(signal, 1), c.withdrawAll
	if opts.Cluster.Enabled(config.ServiceLB) {
		broadcaster := events.NewBroadcaster(events.WithContext(ctx))
		broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
		c.recorder = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: controllerName})
		c.nodes, c.slices, pass = core.Core().V1().Node(), discovery.Discovery().V1().EndpointSlice(), c.updateAll
		c.services.OnChange(ctx, controllerName, raising[*corev1.Service](wake))
		c.nodes.OnChange(ctx, controllerName, raising[*corev1.Node](wake))
		c.slices.OnChange(ctx, controllerName, raising[*discoveryv1.EndpointSlice](wake))
		if err := start.All(ctx, 1, core, discovery); err != nil && ctx.Err() == nil {
			return fmt.Errorf("start the load balancer's controller: %w", err)
		}
	}
	for ctx.Err() == nil {
		next := eventInterval
		if err := pass(); err != nil {
			opts.Log.Debug("writing the status of Services", "error", err)
			next = time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(next):
		case <-wake:
			time.Sleep(passInterval)
		}
	}
	return nil
}

// raising is a handler that asks for a pass. Services compete for ports and addresses, so none
// can be settled alone.
func raising[T any](wake signal) func(string, T) (T, error) {
	return func(_ string, object T) (T, error) {
		wake.raise()
		return object, nil
	}
}

func (c *controller) updateAll() error {
	objects, servicesErr := c.services.Cache().List("", labels.Everything())
	nodeObjects, nodesErr := c.nodes.Cache().List(labels.Everything())
	endpoints, slicesErr := c.slices.Cache().List("", labels.Everything())
	if err := errors.Join(servicesErr, nodesErr, slicesErr); err != nil {
		return err
	}
	nodes := make([]plan.Node, len(nodeObjects))
	for i, object := range nodeObjects {
		nodes[i] = plan.NodeOf(object)
	}
	slices.SortFunc(nodes, func(a, b plan.Node) int { return cmp.Compare(a.Name, b.Name) })

	var errs []error
	services := model.Services(objects, endpoints)
	statuses := model.Statuses(services, nodes, c.cluster.ServiceLBPool)
	told := map[notice]time.Time{}
	for _, service := range services {
		errs = append(errs, c.write(service.Object, withStatus(service.Object, statuses[service])))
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
			errs = append(errs, c.write(object, withdrawn(object)))
		}
	}
	return errors.Join(errs...)
}

func (c *controller) withdrawAll() error {
	list, err := c.services.List("", metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		err = errors.Join(err, c.write(&list.Items[i], withdrawn(&list.Items[i])))
	}
	return err
}

func (c *controller) write(service *corev1.Service, status corev1.ServiceStatus) error {
	if equality.Semantic.DeepEqual(service.Status, status) {
		return nil
	}
	service = service.DeepCopy()
	service.Status = status
	_, err := c.services.UpdateStatus(service)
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
