package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"skerry/pkg/network/nft"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// knowledge is what a node has last heard from the API. It is cached on disk, so that a node that
// starts without a server enforces what it did before: its JSON form is a stored format.
type knowledge struct {
	Policies   []Policy              `json:"policies"`
	Namespaces map[string]labels.Set `json:"namespaces,omitempty"`
	Own        map[types.UID]Pod     `json:"own,omitempty"`
	Remote     []Pod                 `json:"remote,omitempty"`
	// Vetted are the pods that existed when the policies were read. An older reading may lack a
	// policy that was made for the pod.
	Vetted []types.UID `json:"vetted,omitempty"`

	// saved says that the cache has these policies.
	saved bool
}

func versionOf(object metav1.Object) string {
	return fmt.Sprint(object.GetUID(), object.GetGeneration())
}

// hasPolicies reports whether these are the very ones that are known.
func (k *knowledge) hasPolicies(objects []metav1.PartialObjectMetadata) bool {
	return slices.EqualFunc(k.Policies, objects, func(policy Policy, object metav1.PartialObjectMetadata) bool {
		return policy.version == versionOf(&object)
	})
}

func (k *knowledge) setPolicies(objects []networkingv1.NetworkPolicy, existing []sandbox) {
	before := make(map[types.NamespacedName]Policy, len(k.Policies))
	for _, policy := range k.Policies {
		before[types.NamespacedName{Namespace: policy.Namespace, Name: policy.Name}] = policy
	}
	k.Policies, k.Vetted, k.saved = nil, k.pods(existing), false
	for _, object := range objects {
		policy := before[types.NamespacedName{Namespace: object.Namespace, Name: object.Name}]
		if version := versionOf(&object); object.UID == "" || policy.version != version {
			policy = Policy{Namespace: object.Namespace, Name: object.Name, Spec: object.Spec, version: version, blockSets: map[string]nft.Set{}}
			if excessOf(object.Spec) != nil {
				policy.Spec.Ingress, policy.Spec.Egress = nil, nil
			}
		}
		k.Policies = append(k.Policies, policy)
	}
}

// vetOnly follows a reading that may be older than a pod. It vouches for those that were vetted before, as one with an
// address was.
func (k *knowledge) vetOnly(before []types.UID, pods []*corev1.Pod) {
	k.Vetted = slices.DeleteFunc(k.Vetted, func(uid types.UID) bool {
		return !slices.Contains(before, uid) &&
			!slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == uid && pod.Status.PodIP != "" })
	})
}

func (k *knowledge) setNamespaces(objects []*corev1.Namespace) {
	k.Namespaces = map[string]labels.Set{}
	for _, object := range objects {
		k.Namespaces[object.Name] = object.Labels
	}
}

func (k *knowledge) setOwn(objects []*corev1.Pod) {
	k.Own = map[types.UID]Pod{}
	for _, object := range objects {
		if pod, ok := podOf(object); ok {
			// The runtime knows a static pod by another UID than its mirror has.
			k.Own[cmp.Or(types.UID(object.Annotations[corev1.MirrorPodAnnotationKey]), object.UID)] = pod
		}
	}
}

func (k *knowledge) setRemote(pages []*corev1.ConfigMap, self string) {
	k.Remote = nil
	for _, page := range pages {
		var pods []Pod
		if page.Name != pageName(self) && json.Unmarshal([]byte(page.Data[pageKey]), &pods) == nil {
			k.Remote = append(k.Remote, pods...)
		}
	}
}

// pods returns the UIDs that the API or the runtime has on this node, sorted.
func (k *knowledge) pods(sandboxes []sandbox) []types.UID {
	uids := slices.Collect(maps.Keys(k.Own))
	for _, s := range sandboxes {
		uids = append(uids, s.uid)
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}

func (k *knowledge) vetted(uid types.UID) bool {
	_, found := slices.BinarySearch(k.Vetted, uid)
	return found
}

func (k *knowledge) hasUnvetted(sandboxes []sandbox) bool {
	return slices.ContainsFunc(k.pods(sandboxes), func(uid types.UID) bool { return !k.vetted(uid) })
}

// reportedSandboxes stands in for leases under a CNI configuration of the user's.
func (k *knowledge) reportedSandboxes() []sandbox {
	var sandboxes []sandbox
	for _, uid := range slices.Sorted(maps.Keys(k.Own)) {
		pod := k.Own[uid]
		sandboxes = append(sandboxes, sandbox{uid: uid, namespace: pod.Namespace, name: pod.Name, addrs: pod.Addrs})
	}
	return sandboxes
}

// state leaves out, and so closes, each pod that a policy unknown to this node may select, or whose
// labels matter and are unknown.
func (k *knowledge) state(sandboxes []sandbox) state {
	s := state{policies: k.Policies, namespaces: k.Namespaces, remote: k.Remote}
	for _, box := range sandboxes {
		pod, known := k.Own[box.uid]
		guarded := slices.ContainsFunc(k.Policies, func(p Policy) bool { return p.Namespace == box.namespace })
		if (k.vetted(box.uid) || box.static()) && (known || !guarded) {
			pod.Namespace, pod.Name, pod.Addrs = box.namespace, box.name, box.addrs
			s.local = append(s.local, pod)
		}
	}
	return s
}

// forDisk is empty in a cluster with no policies, whose nodes then write nothing as pods change.
func (k *knowledge) forDisk() knowledge {
	if len(k.Policies) == 0 {
		return knowledge{}
	}
	return *k
}
