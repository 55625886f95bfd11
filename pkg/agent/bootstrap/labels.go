package bootstrap

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
)

// RequestLabels has a server give the Node these labels, and returns why it does not get some.
func (m *Node) RequestLabels(ctx context.Context, node types.UID, labels map[string]string) ([]health.Problem, error) {
	routes := m.Routes.Get()
	if len(routes) == 0 {
		return nil, joinapi.ErrStarting
	}
	password, err := NodePassword(m.Dir)
	if err != nil {
		return nil, err
	}
	request := joinapi.LabelRequest{Node: m.Name, UID: node, Password: password.Reveal(), Labels: labels}
	return m.client.RequestLabels(ctx, routes[0].Address, request)
}
