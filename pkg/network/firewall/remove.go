package firewall

import (
	"context"
	"errors"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
)

// Remove takes away the rules of skerry, the kubelet and kube-proxy, in nftables and in both modes
// of iptables.
func Remove(ctx context.Context, tools host.Firewall) error {
	// With no families and no chosen mode, nothing is wanted anywhere.
	s := state{runsKubeProxy: true, firewall: plan.Firewall{NFTCommand: tools.NFT.Command, LegacyCommand: tools.Legacy.Command}}
	_, legacyErr := syncIPTables(ctx, s, config.IPTablesLegacy)
	if !tools.NFTables {
		return legacyErr
	}
	_, nftErr := syncIPTables(ctx, s, config.IPTablesNFT)
	return errors.Join(legacyErr, nftErr, nft.NewWriter(tableName).Remove(), removeUnusedProxyTables(s))
}
