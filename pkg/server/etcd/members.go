package etcd

import (
	"context"
	"fmt"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/upstream/storage"
)

// Members lets a control plane add and remove members, through its own.
type Members struct {
	Dir    datadir.Dir
	Self   string
	Client *storage.Etcd
}

// List returns the members and their CA.
func (m Members) List(ctx context.Context) (joinapi.Peers, error) {
	peers, err := m.Client.Peers(ctx)
	if err != nil {
		return joinapi.Peers{}, err
	}
	return m.describe(peers)
}

func (m Members) describe(peers []storage.Peer) (list joinapi.Peers, err error) {
	for _, peer := range peers {
		list.Members = append(list.Members, joinapi.Peer{Name: peer.Name, Addr: peer.Addr, Learner: peer.Learner})
	}
	list.CA, err = homeOf(m.Dir).ca()
	return list, err
}

// Add makes a learner of a server that has proved its right to its name. It takes the place of the
// member that the same machine had before it lost its data.
func (m Members) Add(ctx context.Context, candidate joinapi.Candidate) (joinapi.Peers, error) {
	if candidate.Node == m.Self {
		return joinapi.Peers{}, health.New(joinapi.NameTaken, "the server that was asked is itself named %s", m.Self).Fix("choose another node-name")
	}
	if err := reach(ctx, candidate.Addr); err != nil {
		return joinapi.Peers{}, health.New(joinapi.PeerUnreachable, "the server %s cannot reach %s at %s (%v)", m.Self, candidate.Node, candidate.Addr, err).
			Fix("servers must reach each other on TCP port %d, at their node-ip and through no NAT", peerPort)
	}
	peers, err := m.Client.Peers(ctx)
	if err != nil {
		return joinapi.Peers{}, err
	}
	for _, peer := range peers {
		switch {
		case peer.Name == candidate.Node || peer.Addr == candidate.Addr && peer.Learner:
			if err := m.Client.Remove(ctx, peer); err != nil {
				return joinapi.Peers{}, err
			}
		case peer.Addr == candidate.Addr:
			return joinapi.Peers{}, health.New(joinapi.NameTaken, "the address %s is that of the server %s", peer.Addr, peer.Name).
				Fix("if this is that machine, set node-name: %s; if that one is gone, run `skerry member remove %[1]s` on another", peer.Name)
		}
	}
	if peers, err = m.Client.AddLearner(ctx, candidate.Addr); err != nil {
		return joinapi.Peers{}, err
	}
	return m.describe(peers)
}

// Remove removes the named member, and reports whether there was one.
func (m Members) Remove(ctx context.Context, name string) (bool, error) {
	peers, err := m.Client.Peers(ctx)
	for _, peer := range peers {
		if peer.Name == name {
			if err := m.Client.Remove(ctx, peer); err != nil {
				return true, fmt.Errorf("etcd keeps the member %s: %w", name, err)
			}
			return true, nil
		}
	}
	return false, err
}
