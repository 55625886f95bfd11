package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// Reader reads a Service again only when it or one of its EndpointSlices is another object than last time, which in a
// cache means that it has changed. Its zero value is ready to use.
type Reader struct{ known map[*corev1.Service]reading }

type reading struct {
	slices  []*discoveryv1.EndpointSlice
	service *Service
}

// Services is that of a new Reader.
func Services(objects []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) []*Service {
	return new(Reader).Services(objects, endpoints)
}

// Services reads those of objects that are Balanced, oldest first.
func (r *Reader) Services(objects []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) []*Service {
	services := r.read(objects, endpoints, Balanced)
	shareOutPorts(services)
	return services
}

func (r *Reader) read(
	objects []*corev1.Service, endpoints []*discoveryv1.EndpointSlice, wanted func(*corev1.Service) bool,
) (services []*Service) {
	slicesOf := make(map[[2]string][]*discoveryv1.EndpointSlice, len(endpoints))
	for _, slice := range endpoints {
		owner := [2]string{slice.Namespace, slice.Labels[discoveryv1.LabelServiceName]}
		slicesOf[owner] = append(slicesOf[owner], slice)
	}
	before := r.known
	r.known = make(map[*corev1.Service]reading, len(before))
	for _, object := range objects {
		if !wanted(object) {
			continue
		}
		last, own := before[object], slicesOf[[2]string{object.Namespace, object.Name}]
		if last.service == nil || !slices.Equal(last.slices, own) {
			last = reading{own, readService(object)}
			for _, slice := range own {
				last.service.addBackends(slice)
			}
			last.service.checkSize()
		}
		// A copy, since what the others take decides whether it is set aside.
		r.known[object], services = last, append(services, new(*last.service))
	}
	slices.SortFunc(services, byAge)
	return services
}
