package controllers

import (
	"context"
	"net/netip"

	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/server/upgrades"
)

// Upgrades returns what an admin can do to them.
func (c *Controllers) Upgrades() upgrades.Commands {
	return upgrades.Commands{API: c.admin, Records: c.Records}
}

// asServer returns a new client of the join API that has the server's token.
func (c *Controllers) asServer() *joinapi.Client {
	now := c.Records.Current.Get()
	return joinapi.NewClient(now.Bundle.Trusted().Server.Cert, pki.Token{User: now.Token.User, Password: now.Token.Password}, nil)
}

func (c *Controllers) leadUpgrades(ctx context.Context) error {
	leader := upgrades.Leader{
		Survey: upgrades.Survey{
			Self: c.Node, API: c.admin, Admin: c.Admin, Nodes: c.nodes,
			Reach: func(ctx context.Context) map[string]netip.AddrPort {
				reached := c.reachOthersOnce(ctx)
				reached[c.Node] = netip.MustParseAddrPort(c.Admin.URL[len("https://"):])
				return reached
			},
		},
		Records: c.Records, Log: c.Log,
		Snapshot: func(ctx context.Context) (string, error) { return c.snapshot(ctx, snapshot.BeforeUpgrade) },
	}
	return leader.Run(ctx)
}
