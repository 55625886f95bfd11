package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/apicache"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/servicelb/model"
)

var served = []corev1.LoadBalancerIngress{{IP: "192.0.2.1", Ports: []corev1.PortStatus{{Port: 80}}}}

func TestTheConditionSaysWhetherAServiceIsServedAndElseWhyNot(t *testing.T) {
	problems := []health.Problem{health.New("port-held", "%s", strings.Repeat("é", 5000)), health.New("other", "")}
	service := &corev1.Service{Status: corev1.ServiceStatus{Conditions: []metav1.Condition{{Type: "Theirs"}}}}
	for want, status := range map[string]model.Status{
		"True Served": {Ingress: served}, "False Pending": {}, "False PortHeld": {Ingress: served, Problems: problems},
	} {
		cached := service.DeepCopy()
		got := withStatus(service, status)
		if !reflect.DeepEqual(service, cached) {
			t.Error("the cached Service was modified")
		}
		condition := meta.FindStatusCondition(got.Conditions, "skerry.io/Served")
		if string(condition.Status)+" "+condition.Reason != want || len(got.Conditions) != 2 ||
			len(got.LoadBalancer.Ingress) != len(status.Ingress) || len([]rune(condition.Message)) > 1024 {
			t.Errorf("want %s, got %.300v", want, &got)
		}
		if service.Status = got; !reflect.DeepEqual(withStatus(service, status), got) {
			t.Errorf("%s would be written again", want)
		}
	}
}

func TestOnlySkerrysOwnStatusIsWithdrawn(t *testing.T) {
	theirs := []corev1.LoadBalancerIngress{
		{IP: "192.0.2.2"}, {Hostname: "lb.example", Ports: served[0].Ports},
		{IP: "192.0.2.3", IPMode: new(corev1.LoadBalancerIPModeVIP), Ports: served[0].Ports},
	}
	service := &corev1.Service{}
	service.Status.LoadBalancer.Ingress = served
	if got := withdrawn(service); len(got.LoadBalancer.Ingress) != 1 {
		t.Error("a status without skerry's condition was withdrawn")
	}
	service.Status = withStatus(service, model.Status{Ingress: slices.Concat(served, theirs)})
	if got := withdrawn(service); len(got.Conditions) > 0 || !reflect.DeepEqual(got.LoadBalancer.Ingress, theirs) {
		t.Errorf("it leaves %v", &got)
	}
}

// api has one Service that never changes, and no other object. It refuses the first write of a status.
type api struct {
	service          corev1.Service
	statuses, events chan []byte
}

func (a api) RoundTrip(r *http.Request) (*http.Response, error) {
	status, body := http.StatusOK, []byte("{}")
	header := http.Header{"Content-Type": {"application/json"}}
	var err error
	switch query := r.URL.Query(); {
	case query.Has("sendInitialEvents"):
		status = http.StatusBadRequest
	case query.Has("watch"):
		silence, end := io.Pipe()
		context.AfterFunc(r.Context(), func() { _ = end.Close() }) // It cannot fail.
		return &http.Response{StatusCode: status, Header: header, Body: silence}, nil
	case r.URL.Path == "/api/v1/services":
		kind := metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceList"}
		body, err = json.Marshal(corev1.ServiceList{TypeMeta: kind, Items: []corev1.Service{a.service}})
	case r.URL.Path == "/api/v1/nodes":
		body = []byte(`{"apiVersion": "v1", "kind": "NodeList"}`)
	case r.Method == http.MethodGet:
		body = []byte(`{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSliceList"}`)
	default:
		to := a.events
		if strings.HasSuffix(r.URL.Path, "/status") {
			if to = a.statuses; len(to) == 0 {
				status = http.StatusConflict
			}
		}
		body, err = io.ReadAll(r.Body)
		to <- body
	}
	return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(bytes.NewReader(body))}, err
}

func run(t *testing.T, cluster config.Cluster, status corev1.ServiceStatus) api {
	a := api{statuses: make(chan []byte, 100), events: make(chan []byte, 100), service: corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "web"}, Status: status,
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			Ports:                    []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 80}},
			LoadBalancerSourceRanges: []string{"bad"},
		},
	}}
	access := &rest.Config{Host: "http://api.invalid", Transport: a}
	access.ContentType = "application/json"
	nodes := apicache.Nodes(kubernetes.NewForConfigOrDie(access)).Follow(t.Context())
	go func() {
		err := Run(t.Context(), Options{
			API: access, Nodes: nodes, Cluster: cluster, Log: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			t.Error(err)
		}
	}()
	time.Sleep(time.Minute)
	return a
}

func TestAProblemIsAnEventOnceAndAgainBeforeThatExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := run(t, config.Cluster{}, corev1.ServiceStatus{})
		first := len(a.events)
		if first == 0 || len(a.statuses) != 2 {
			t.Fatalf("there were %d Events and %d writes of the status", first, len(a.statuses))
		}
		var told []string
		for range first {
			var event corev1.Event
			if err := json.Unmarshal(<-a.events, &event); err != nil || event.Type != corev1.EventTypeWarning {
				t.Errorf("the Event is %v, %v", &event, err)
			}
			told = append(told, event.Reason)
		}
		time.Sleep(59 * time.Minute)
		if synctest.Wait(); !slices.Contains(told, "InvalidSourceRange") || len(a.events) != first {
			t.Errorf("it told %v, and then %d within the hour that an Event lasts", told, len(a.events))
		}
	})
}

func TestADisabledBalancerTakesItsStatusBackAndTellsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disabled := config.Cluster{Disabled: []config.Component{config.ServiceLB}}
		a := run(t, disabled, withStatus(&corev1.Service{}, model.Status{Ingress: served}))
		if len(a.events) > 0 || len(a.statuses) != 2 {
			t.Fatalf("there were %d Events and %d writes of the status", len(a.events), len(a.statuses))
		}
		var written corev1.Service
		if err := json.Unmarshal(<-a.statuses, &written); err != nil || !reflect.ValueOf(written.Status).IsZero() {
			t.Errorf("it wrote %v, %v", &written.Status, err)
		}
	})
}
