package admin

import (
	"context"
	"net/http"
	"time"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/server/margin"
	"skerry/pkg/socket"
	"skerry/pkg/socket/unixhttp"
)

// listLimit is longer than a look at servers that do not answer.
const listLimit = 8 * time.Second

// listMembers has a socket of its own, since another process may answer it.
const listMembers Command[None, []margin.Member] = "list-members"

// ServeMembers answers ListMembers until ctx ends.
func ServeMembers(ctx context.Context, watcher *margin.Watcher) error {
	listener, err := socket.ListenPrivate(datadir.MembersSocket)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	listMembers.handle(routes, listLimit, func(ctx context.Context, _ None) ([]margin.Member, error) {
		return watcher.List(ctx)
	})
	return unixhttp.Serve(ctx, listener, routes)
}

// ListMembers returns the cluster's servers, and any other member of embedded etcd, as this server sees them.
func ListMembers() ([]margin.Member, error) {
	client := &http.Client{Transport: unixhttp.Transport(datadir.MembersSocket), Timeout: listLimit}
	return listMembers.call(client, None{})
}

func (c *Commands) removeMember(ctx context.Context, name string) error {
	if name == c.Archive.Server {
		return health.New("server-is-self", "%s is this server", name).Fix("run the command on another")
	}
	return c.Nodes.RemoveServer(ctx, name)
}

const (
	stepDown      Command[None, None] = "step-down"
	stepDownLimit                     = time.Second
)

// StepDown has a control plane that is about to end free its Leases.
func StepDown() {
	client := &http.Client{Transport: unixhttp.Transport(socketPath), Timeout: stepDownLimit}
	_, _ = stepDown.call(client, None{}) // They expire otherwise.
}
