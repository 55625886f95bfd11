package model

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/pool"
)

// ClassGrace is how long another load balancer may take to give a Service an address.
const ClassGrace = time.Minute

var ownKeys = ignored.Keys{
	Annotations: []string{masqueradeAnnotation, listenAnnotation},
	Labels:      slices.Concat(poolLabels, enableLabels),
}

// The annotations of MetalLB, kube-vip, Cilium, Calico and PureLB, by what they ask for.
var (
	addressKeys = []string{
		"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", "kube-vip.io/loadbalancerIPs",
		"lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips", "projectcalico.org/loadBalancerIPs", "purelb.io/addresses",
	}
	sharingKeys = []string{
		"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip", "purelb.io/allow-shared-ip",
		"lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key",
		"lbipam.cilium.io/sharing-cross-namespace", "io.cilium/lb-ipam-sharing-cross-namespace",
	}
	// writtenKeys are those that another load balancer writes itself.
	writtenKeys = []string{
		"metallb.io/ip-allocated-from-pool", "metallb.universe.tf/ip-allocated-from-pool", "kube-vip.io/vipHost",
		"kube-vip.io/hwaddr", "kube-vip.io/requestedIP", "purelb.io/allocated-by", "purelb.io/allocated-from",
	}
)

// foreign explains the annotations that begin with one of its prefixes. The first that matches counts.
var foreign = []struct {
	prefixes    []string
	why, remedy string
}{
	{
		[]string{
			"metallb.io/address-pool", "metallb.universe.tf/address-pool", "purelb.io/service-group",
			"projectcalico.org/ipv4pools", "projectcalico.org/ipv6pools",
		},
		"skerry has one pool, servicelb-pool", "remove it; spec.loadBalancerIP chooses an address in that pool",
	},
	{
		[]string{"kube-vip.io/serviceInterface"},
		"it is kube-vip's", "name the interface in annotation " + listenAnnotation,
	},
	{
		[]string{"kube-vip.io/ignore"},
		"skerry serves every LoadBalancer that has no class", "set spec.loadBalancerClass to leave it to another",
	},
	{
		[]string{"svccontroller.k3s.cattle.io/"},
		"skerry's load balancer runs no pods, and serves on tainted nodes too",
		"remove it; the label skerry.io/lbpool chooses nodes",
	},
	{
		[]string{
			"metallb.io/", "metallb.universe.tf/", "kube-vip.io/", "lbipam.cilium.io/", "io.cilium/lb-ipam-",
			"io.cilium.nodeipam/", "purelb.io/", "loxilb.io/",
		},
		"it is for another load balancer", "remove it, or set spec.loadBalancerClass to that one's class",
	},
	{
		[]string{
			"service.beta.kubernetes.io/", "networking.gke.io/", "cloud.google.com/load-balancer-type",
			"load-balancer.hetzner.cloud/", "oci.oraclecloud.com/", "loadbalancer.openstack.org/",
		},
		"it is for a cloud's load balancer", "remove it; spec.loadBalancerSourceRanges keeps a Service private",
	},
}

// Notes returns what the Service asks for and does not get, although it is served.
func (s *Service) Notes(ranges []config.AddrRange) []health.Problem {
	notes := append(s.AddressNotes(ranges), s.notes...)
	return notes[:min(len(notes), ignored.MaxNotes)]
}

// AddressNotes returns those notes for which clients would look for the Service where it is not.
func (s *Service) AddressNotes(ranges []config.AddrRange) []health.Problem {
	if pool.Serves(ranges, s.families) {
		return append(s.poolNotes(ranges), s.requestNotes(true)...)
	}
	return s.requestNotes(false)
}

// readIgnored finds the notes that hold with a pool and without.
func (s *Service) readIgnored() {
	annotations := s.Object.Annotations
	s.notes = append(ownKeys.Unknown(s.Object), s.topologyNotes()...)
	ranges, annotated := s.Object.Spec.LoadBalancerSourceRanges, annotations[corev1.AnnotationLoadBalancerSourceRangesKey]
	if len(ranges) > 0 && annotated != "" && !slices.Equal(ranges, splitList(annotated)) {
		s.note("annotation "+corev1.AnnotationLoadBalancerSourceRangesKey, "spec.loadBalancerSourceRanges beats it",
			"put all ranges in the field")
	}
	for _, key := range enableLabels {
		if _, set := s.Object.Labels[key]; set {
			s.note("label "+key, "it belongs on Nodes", "move it to the Nodes that are to serve")
		}
	}
	handled := slices.Concat(addressKeys, sharingKeys, writtenKeys, ownKeys.Labels)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if slices.Contains(handled, key) || key == corev1.AnnotationLoadBalancerSourceRangesKey {
			continue
		}
		for _, kind := range foreign {
			if slices.ContainsFunc(kind.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
				s.note("annotation "+key, kind.why, kind.remedy)
				break
			}
		}
	}
}

func (s *Service) note(what, why, remedy string) {
	s.notes = append(s.notes, ignored.Field(what, why).Fix("%s", remedy))
}

// topologyNotes has none under policy Local, which keeps traffic closer than any preference.
func (s *Service) topologyNotes() (notes []health.Problem) {
	add := func(what string) {
		notes = append(notes, health.New(ignored.FieldCode,
			"%s is ignored at the load balancer's addresses, and holds for the ClusterIP only", what).
			Fix("set trafficDistribution: PreferSameZone instead"))
	}
	if s.local {
		return nil
	}
	for _, key := range []string{corev1.AnnotationTopologyMode, corev1.DeprecatedAnnotationTopologyAwareHints} {
		if strings.EqualFold(s.Object.Annotations[key], "auto") {
			add("annotation " + key)
		}
	}
	return notes
}

// requestNotes passes over a request for addresses that the Service has anyway.
func (s *Service) requestNotes(floats bool) (notes []health.Problem) {
	const onNodes = "with no servicelb-pool for its IP family, the Service is on the nodes' own addresses"
	// Until the status is written, the address may turn out to be a node's.
	if text := s.Object.Spec.LoadBalancerIP; text != "" && !floats && len(s.listed) > 0 && !s.hasAll(text) {
		notes = append(notes, ignored.Field("spec.loadBalancerIP", onNodes).
			Fix("add the address to servicelb-pool on the servers, or remove the field"))
	}
	for _, key := range addressKeys {
		switch text := s.Object.Annotations[key]; {
		case s.hasAll(text):
		case floats:
			notes = append(notes, ignored.Field("annotation "+key, "it is for another load balancer").
				Fix("write the address in spec.loadBalancerIP, and see that servicelb-pool holds it"))
		default:
			notes = append(notes, ignored.Field("annotation "+key, onNodes).
				Fix("add the address to servicelb-pool on the servers, and write it in spec.loadBalancerIP"))
		}
	}
	return notes
}

// hasAll reports whether the status lists every address of a list, which may be written as JSON.
func (s *Service) hasAll(list string) bool {
	return !slices.ContainsFunc(splitList(strings.Trim(list, "[]")), func(text string) bool {
		addr, err := netip.ParseAddr(strings.Trim(text, `"`))
		return err != nil || !slices.Contains(s.listed, addr)
	})
}

// poolNotes are for a Service with floating addresses. On the nodes' own, all Services share them.
func (s *Service) poolNotes(ranges []config.AddrRange) (notes []health.Problem) {
	for _, key := range sharingKeys {
		if s.Object.Annotations[key] != "" {
			notes = append(notes, ignored.Field("annotation "+key, "two Services cannot share a floating address").
				Fix("put the ports in one Service, which may mix TCP and UDP"))
		}
	}
	required := ptr.Deref(s.Object.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack
	for _, family := range s.families {
		if required && !pool.Serves(ranges, []ipfamily.Family{family}) {
			notes = append(notes, health.New(ignored.FieldCode,
				"the Service requires both IP families, and has no %s address, since servicelb-pool has none", family).
				Fix("add an %s range to servicelb-pool, or set ipFamilyPolicy: PreferDualStack", family))
		}
	}
	return notes
}

// UnbalancedNotes returns the notes about a Service that is not Balanced. One appears when it is ClassGrace old.
func UnbalancedNotes(object *corev1.Service, now time.Time) (notes []health.Problem) {
	spec := object.Spec
	if object.DeletionTimestamp != nil {
		return nil
	}
	why, remedy := "the Service is of type "+string(spec.Type), "set type: LoadBalancer, or remove it"
	if spec.LoadBalancerClass != nil {
		why, remedy = "the Service has a loadBalancerClass", "remove one of the two"
	}
	notes = UnservedClass(object, now)
	for _, key := range ownKeys.Annotations {
		if object.Annotations[key] != "" && (key != listenAnnotation || spec.Type != corev1.ServiceTypeNodePort) {
			notes = append(notes, ignored.Field("annotation "+key, why).Fix("%s", remedy))
		}
	}
	if spec.Type == corev1.ServiceTypeNodePort && object.Annotations[listenAnnotation] != "" {
		notes = append(notes, readService(object).problems...)
	}
	return append(notes, ownKeys.Unknown(object)...)
}

// UnservedClass reports a Service that has waited for another load balancer for ClassGrace.
func UnservedClass(object *corev1.Service, now time.Time) []health.Problem {
	if !AwaitsClass(object) || now.Sub(object.CreationTimestamp.Time) < ClassGrace {
		return nil
	}
	return []health.Problem{health.New("class-unserved",
		"no load balancer has given the Service an address, and skerry leaves it to that of class %s",
		*object.Spec.LoadBalancerClass).
		Fix("start that load balancer, or make the Service again without spec.loadBalancerClass")}
}

// AwaitsClass reports whether the Service is another load balancer's, and has no address.
func AwaitsClass(object *corev1.Service) bool {
	return object.Spec.LoadBalancerClass != nil && !Balanced(object) && object.DeletionTimestamp == nil &&
		len(object.Status.LoadBalancer.Ingress) == 0
}

// UnusedListen reports a node's servicelb-listen if it selects nothing. With a pool, that leaves floating addresses.
func UnusedListen(items []string, p plan.Plan, facts host.Facts) []health.Problem {
	selector, _ := ParseSelector(items) // The configuration has checked them.
	if !selector.narrows || !p.Cluster.Enabled(config.ServiceLB) || len(p.Cluster.ServiceLBPool) > 0 ||
		len(selector.apply(hostAddresses(p, facts))) > 0 {
		return nil
	}
	return []health.Problem{health.New("servicelb-listen-empty",
		"servicelb-listen (%s) selects no address of this node, so it serves no LoadBalancer", strings.Join(items, ", ")).
		Fix("correct it, or bring that interface up; to keep a node from serving, label the others skerry.io/enablelb=true")}
}
