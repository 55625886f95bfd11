package ruleset

import (
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/network/ipfamily"
)

// A ban is a rule that names some clients and stops them, whatever the port, as `ufw deny from` does.

func (r *Rule) addSource(text string) {
	if addr, err := netip.ParseAddr(text); err == nil {
		r.sources = append(r.sources, ipfamily.Host(addr))
	} else if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Bits() > 0 {
		r.sources = append(r.sources, prefix.Masked())
	}
}

func (t nftTable) addSources(rule *Rule, match term) {
	if !slices.Contains([]string{"ip saddr", "ip6 saddr"}, fieldName(match.at("left"))) ||
		!slices.Contains([]string{"==", "in"}, match.at("op").text) {
		return
	}
	for _, value := range t.members(match.at("right")) {
		if value.has("elem") {
			value = value.at("elem").at("val")
		}
		if prefix := value.at("prefix"); value.has("prefix") {
			value.text = prefix.at("addr").text + "/" + prefix.at("len").text
		}
		rule.addSource(value.text)
	}
}

// banned returns whom a rule bans. Tailscale's rule against 100.64.0.0/10 is not the admin's word.
func (c *Chain) banned(rule Rule) []netip.Prefix {
	if !rule.Stops() || rule.namesPort || strings.HasPrefix(c.Name, "ts-") {
		return nil
	}
	return rule.sources
}

func (w *walker) bans(chain *Chain, rule Rule) bool {
	banned, src := chain.banned(rule), w.packet.Src
	w.visited += len(banned) / 16
	return slices.ContainsFunc(banned, func(p netip.Prefix) bool { return p.Bits() <= src.Bits() && p.Contains(src.Addr()) })
}

// banned returns the clients that some rule of the host's bans, in any chain.
func (r Ruleset) banned() (clients []netip.Prefix) {
	for _, table := range r.Tables {
		for _, chain := range table.Chains {
			for _, rule := range chain.Rules {
				if !chain.Own() {
					clients = append(clients, chain.banned(rule)...)
				}
			}
		}
	}
	slices.SortFunc(clients, netip.Prefix.Compare)
	return slices.Compact(clients)
}

// judgeBans asks about each banned range by itself, which costs far less than to find it by halving.
func (j *denialJudge) judgeBans(packet Packet, ports []uint16, banned []netip.Prefix) {
	j.limit = maxEffort
	for _, clients := range banned {
		if j.effort >= maxEffort {
			j.doubts.Note("it bans too many addresses, such as " + clients.String())
			return
		}
		if packet.Src = clients; clients.Addr().Is4() == packet.Dst.Addr().Is4() {
			j.judge(packet, ports)
		}
	}
}
