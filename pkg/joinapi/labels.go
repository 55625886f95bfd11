package joinapi

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/health"
)

// LabelsPath gives a Node the labels of its machine's configuration.
const LabelsPath = "/v1/labels"

// LabelRequest carries the node password, which a kubelet does not have.
type LabelRequest struct {
	Node     string            `json:"node"`
	UID      types.UID         `json:"uid"`
	Password string            `json:"password"`
	Labels   map[string]string `json:"labels"`
}

// RequestLabels replaces the labels that the node has asked for before, and says why it does not get some.
func (c *Client) RequestLabels(ctx context.Context, address string, request LabelRequest) ([]health.Problem, error) {
	return call[[]health.Problem](ctx, c, address, LabelsPath, request)
}
