package model

import (
	"fmt"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
)

func withPorts(name string, first, count int32) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}}
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	for i := range count {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Protocol: corev1.ProtocolUDP, Port: first + i})
	}
	return service
}

func TestTheLargestServiceGivesWayToAHostsNarrowEphemeralRange(t *testing.T) {
	services := Services([]*corev1.Service{withPorts("large", 60000, 480), withPorts("low", 1, 900), withPorts("small", 60900, 40)}, nil)
	for ephemeral, want := range map[config.PortRange]string{
		{First: 60000, Last: 60999}: "[a/large]", {First: 59000, Last: 60999}: "[]", {First: 32768, Last: 60999}: "[]", {}: "[]",
	} {
		if got := fmt.Sprint(crowding(services, ephemeral)); got != want {
			t.Errorf("with %v they are %s", ephemeral, got)
		}
	}
}

func TestOnlyAChangedServiceIsReadAgain(t *testing.T) {
	objects, reader := []*corev1.Service{withPorts("changed", 80, 1), withPorts("same", 81, 1)}, Reader{}
	before := reader.Services(objects, nil)
	after := reader.Services(objects, []*discoveryv1.EndpointSlice{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Labels: map[string]string{discoveryv1.LabelServiceName: "changed"}},
	}})
	for i, s := range after {
		kept := reflect.ValueOf(s.backends).Pointer() == reflect.ValueOf(before[i].backends).Pointer()
		if kept != (s.Name == "a/same") {
			t.Errorf("%s is kept: %t", s.Name, kept)
		}
	}
}
