package nodes

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/network/plan"
)

const (
	labelManager              = "skerry-config"
	codeLabel     health.Code = "label-refused"
	maxRejections             = 10
)

// steering matches the labels that change what other nodes do. The admission policy has the same pattern.
var steering = regexp.MustCompile(`^([a-z]+[.])?(skerry[.]io|svccontroller[.]k3s[.]cattle[.]io)/`)

// Labeler gives Nodes the labels that their machines ask for.
type Labeler struct{ Nodes typedcorev1.NodeInterface }

// Apply replaces those that the machine has asked for before, and says why it does not get some.
func (l Labeler) Apply(ctx context.Context, request joinapi.LabelRequest) ([]health.Problem, error) {
	node, err := l.Nodes.Get(ctx, request.Node, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	given, rejections := judgeLabels(node, request.Labels)
	change := coreapply.Node(node.Name).WithUID(request.UID).WithResourceVersion(node.ResourceVersion).WithLabels(given)
	_, err = l.Nodes.Apply(ctx, change, metav1.ApplyOptions{FieldManager: labelManager, Force: true})
	return rejections[:min(len(rejections), maxRejections)], err
}

func judgeLabels(node *corev1.Node, asked map[string]string) (given map[string]string, rejections []health.Problem) {
	given = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(asked)) {
		value := asked[key]
		present, has := node.Labels[key]
		switch {
		case len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0:
			rejections = append(rejections, health.New(codeLabel, "%.80q is no valid label", key+"="+value).Fix("correct it"))
		case key == plan.SiteLabel:
			rejections = append(rejections, health.New(codeLabel, "only the servers write the label %s", key).Fix("set node-site"))
		case !config.NodeMayLabel(key) || key == egressLabel:
			rejections = append(rejections, health.New(codeLabel, "a node may not give itself the label %s", key).
				Fix("remove it from the node's configuration, and set it with kubectl"))
		case steering.MatchString(key) && has && present != value && !wasAsked(node, key):
			rejections = append(rejections, health.New(codeLabel, "the Node keeps %s=%s, which an admin has set", key, present).
				Fix("remove it from node-label, or run `kubectl label node %s %s-`", node.Name, key))
		default:
			given[key] = value
		}
	}
	return given, rejections
}

// wasAsked reports whether a label is the machine's. client-go's ExtractNode would keep every type's schema in memory.
func wasAsked(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == labelManager && strings.Contains(entry.FieldsV1.GetRawString(), strconv.Quote("f:"+key))
	})
}
