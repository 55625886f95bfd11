package helm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/helmtask"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typeddiscoveryv1 "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

// services finds and dials the Services that hosts name.
type services struct {
	helmtask.Cluster
	api *rest.Config
	// namespace is that of a name with no dot.
	namespace string
}

// nameOf reports as sure a name that only the cluster's DNS could know.
func (s services) nameOf(host string) (namespace, name string, sure bool) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	for _, suffix := range []string{".svc." + s.Domain, ".svc"} {
		if short, full := strings.CutSuffix(host, suffix); full {
			host, sure = short, true
			break
		}
	}
	name, namespace, qualified := strings.Cut(host, ".")
	if !qualified {
		namespace = s.namespace
	}
	if strings.ContainsAny(namespace+name, ".:") {
		return "", "", false
	}
	return namespace, name, sure
}

// find returns nil for a host outside. A short name that the host's resolver knows is one, so that nobody can take a
// public name by making a Service.
func (s services) find(ctx context.Context, host string) (*corev1.Service, error) {
	namespace, name, sure := s.nameOf(host)
	if name == "" {
		return nil, nil
	}
	if !sure {
		_, err := net.DefaultResolver.LookupHost(ctx, host)
		if failure, failed := errors.AsType[*net.DNSError](err); !failed || !failure.IsNotFound && strings.Contains(host, ".") {
			return nil, nil
		}
	}
	core, err := typedcorev1.NewForConfig(s.api)
	if err != nil {
		return nil, err
	}
	service, err := core.Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return service, nil
	} else if sure {
		return nil, fmt.Errorf("in the namespace %s: %w", namespace, err)
	}
	return nil, nil
}

// divert sends a transport's connections to a Service past any proxy, and to one of its pods.
func (s services) divert(transport *http.Transport) {
	proxy, dial := transport.Proxy, transport.DialContext
	transport.Proxy = func(request *http.Request) (*url.URL, error) {
		through, err := proxy(request)
		if through == nil {
			return nil, err
		}
		if service, err := s.find(request.Context(), request.URL.Hostname()); service != nil || err != nil {
			return nil, err
		}
		return through, err
	}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address) // The transport has joined them.
		switch service, err := s.find(ctx, host); {
		case err != nil:
			return nil, err
		case service == nil:
			return dial(ctx, network, address)
		case service.Spec.ExternalName != "":
			return dial(ctx, network, net.JoinHostPort(service.Spec.ExternalName, port))
		default:
			return s.dial(ctx, service, port)
		}
	}
}

func (s services) dial(ctx context.Context, service *corev1.Service, port string) (net.Conn, error) {
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return strconv.Itoa(int(p.Port)) == port && p.Protocol == corev1.ProtocolTCP
	})
	if i < 0 {
		return nil, fmt.Errorf("the Service %s/%s has no port %s", service.Namespace, service.Name, port)
	}
	discovery, err := typeddiscoveryv1.NewForConfig(s.api)
	if err != nil {
		return nil, err
	}
	list, err := discovery.EndpointSlices(service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name})
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("the Service %s/%s has no ready pod", service.Namespace, service.Name)
	for _, address := range readyAt(list.Items, service.Spec.Ports[i].Name) {
		var conn net.Conn
		if conn, err = s.connect(ctx, address); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func readyAt(all []discoveryv1.EndpointSlice, portName string) (addresses []string) {
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
		for _, endpoint := range slice.Endpoints {
			if i >= 0 && ptr.Deref(endpoint.Conditions.Ready, true) && slice.AddressType != discoveryv1.AddressTypeFQDN {
				addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port))))
			}
		}
	}
	return addresses
}

func (s services) connect(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.Egress)
	if err != nil {
		return nil, err
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address}
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(bufio.NewReader(conn), request) //nolint:bodyclose // The body is the connection.
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
