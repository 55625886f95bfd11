package ruleset

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/health"
)

// Opening returns the command that lets a port through a chain, in the words of whoever manages that.
func Opening(chain *Chain, protocol string, port uint16) string {
	table, number := chain.Table, strconv.Itoa(int(port))
	switch {
	case slices.ContainsFunc(chain.Rules, func(r Rule) bool { return strings.HasPrefix(r.Target, "ufw") }):
		return "ufw allow " + number + "/" + protocol
	case table.Name == "firewalld":
		return fmt.Sprintf("firewall-cmd --add-port=%s/%s && firewall-cmd --runtime-to-permanent", number, protocol)
	case table.Native():
		return health.Shell("nft", "insert", "rule", table.Family, table.Name, chain.Name, protocol, "dport", number, "accept")
	}
	return health.Shell(table.Command, "-t", table.Name, "-I", chain.Name, "-p", protocol, "--dport", number, "-j", "ACCEPT")
}

func admitting(chain *Chain, pods netip.Prefix) (commands []string) {
	table, header := chain.Table, "ip"
	if table.Name == "firewalld" {
		return []string{fmt.Sprintf("firewall-cmd --zone=trusted --add-source=%s && firewall-cmd --runtime-to-permanent", pods)}
	}
	if pods.Addr().Is6() {
		header = "ip6"
	}
	for _, end := range []string{"s", "d"} {
		if table.Native() {
			commands = append(commands, health.Shell("nft", "insert", "rule", table.Family, table.Name, chain.Name, header, end+"addr", pods.String(), "accept"))
		} else {
			commands = append(commands, health.Shell(table.Command, "-t", table.Name, "-I", chain.Name, "-"+end, pods.String(), "-j", "ACCEPT"))
		}
	}
	return commands
}

func trusting(chain *Chain, device string) string {
	switch table := chain.Table; {
	case table.Name == "firewalld":
		return "firewall-cmd --zone=trusted --add-interface=" + device + " && firewall-cmd --runtime-to-permanent"
	case table.Native():
		return health.Shell("nft", "insert", "rule", table.Family, table.Name, chain.Name, "iifname", device, "accept")
	default:
		return health.Shell(table.Command, "-t", table.Name, "-I", chain.Name, "-i", device, "-j", "ACCEPT")
	}
}
