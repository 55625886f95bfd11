// Package ruleset reads the host's packet rules, from nftables and from both modes of iptables,
// and works out which of them a packet meets. It changes nothing. Where a rule tests something
// that it does not model, its answer is Unknown and never a guess.
//
// kube-proxy's rules and the load balancer's are left out: they grow with the number of Services,
// and what they do follows from the Services themselves.
package ruleset

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/iptables"
)

// Hook is a place on a packet's path through the kernel.
type Hook string

// The hooks, as nft spells them.
const (
	Prerouting  Hook = "prerouting"
	Input       Hook = "input"
	Forward     Hook = "forward"
	Output      Hook = "output"
	Postrouting Hook = "postrouting"
	ingress     Hook = "ingress"
)

// The priorities of iptables's NAT chains, at which the kernel does all translating.
const (
	DNATPriority = -100
	SNATPriority = 100
)

// Ruleset is the host's rules at one moment.
type Ruleset struct {
	Tables []*Table
	// Unread says, for each table that could not be read, which it is and why.
	Unread []string
	// hooked are the chains that the kernel enters by itself, in the order of their priorities.
	hooked []*Chain
}

// Table is a table of nftables, or of one mode and family of iptables.
type Table struct {
	// Command is the one that edits the table, such as nft or ip6tables-legacy.
	Command string
	Family  string // ip, ip6 or inet
	Name    string
	Chains  []*Chain
	// listing is nft's, which has the sets' elements too.
	listing string
}

// Native reports whether the table is written with nft.
func (t *Table) Native() bool { return t.Command == "nft" }

// Legacy reports whether the table is outside nftables, where the kernel's tracing does not reach.
func (t *Table) Legacy() bool { return !t.Native() && !strings.HasSuffix(t.Command, "-nft") }

func (t *Table) String() string {
	if t.Native() {
		return "nftables table " + t.Family + " " + t.Name
	}
	return t.Command + " table " + t.Name
}

func (t *Table) serves(family ipfamily.Family) bool {
	return t.Family == "inet" || (t.Family == "ip") == (family == ipfamily.IPv4)
}

func (t *Table) chain(name string) *Chain {
	if i := slices.IndexFunc(t.Chains, func(c *Chain) bool { return c.Name == name }); i >= 0 {
		return t.Chains[i]
	}
	return nil
}

// Chain is a list of rules. One without a Hook is only reached from others.
type Chain struct {
	Table    *Table
	Name     string
	Hook     Hook
	Priority int
	NAT      bool
	Drops    bool // by its policy
	Rules    []Rule
}

// Own reports whether skerry or the cluster's own components wrote the chain.
func (c *Chain) Own() bool {
	return c.Table.Native() && ownTable(c.Table.Name) || iptables.ClusterChain(c.Name)
}

func ownTable(name string) bool { return strings.HasPrefix(name, "skerry") }

func (c *Chain) String() string { return fmt.Sprintf("%s, chain %s", c.Table, c.Name) }

// Verdict is what a rule does with a packet.
type Verdict string

// The verdicts that a Hit can have.
const (
	Drop   Verdict = "drop"
	Reject Verdict = "reject"
	DNAT   Verdict = "dnat"
	SNAT   Verdict = "snat" // also masquerading
	// Divert hands the packet to a program, or takes it out of connection tracking.
	Divert Verdict = "divert"
)

const (
	accept Verdict = "accept"
	leave  Verdict = "return"
	jump   Verdict = "jump"
	goTo   Verdict = "goto"
)

// Rule is one rule. A verdict map is read as one Rule for each of its elements.
type Rule struct {
	Text    string // as its own command lists it
	Verdict Verdict
	// Target is the chain of a jump.
	Target string
	// To and ToPort are the result of a translation. To is invalid where the rule names no single
	// address, and ToPort is 0 where the port stays.
	To     netip.Addr
	ToPort uint16
	// OfInterface says that the new address is the interface's, as with masquerade and redirect.
	OfInterface bool

	handle     int
	conditions []condition
	// namesPort says that it is for some destination ports, and not for all but some.
	namesPort bool
	// sources are the addresses and ranges that it is for, if it names any.
	sources []netip.Prefix
	// mark, if not nil, changes a mark of the packet.
	mark func(*Packet)
}

// Hit is a rule, or a chain's policy, that stops or rewrites a packet.
type Hit struct {
	Rule
	Chain *Chain
	// Base is the hooked chain that led to Chain.
	Base *Chain
	// Match says how surely the packet gets this far and matches.
	Match  Match
	Policy bool
}

// String quotes the rule and says where it is.
func (h Hit) String() string {
	if h.Policy {
		return fmt.Sprintf("%s: policy drop", h.Chain)
	}
	return fmt.Sprintf("%s: %s", h.Chain, h.Text)
}

// Stops reports whether the rule ends the packet's path.
func (r Rule) Stops() bool { return r.Verdict == Drop || r.Verdict == Reject }

// Deletion returns the shell command that deletes one of the chain's rules.
func (c *Chain) Deletion(rule Rule) string {
	if c.Table.Native() {
		return fmt.Sprintf("%s handle %d", health.Shell("nft", "delete", "rule", c.Table.Family, c.Table.Name, c.Name), rule.handle)
	}
	words := []string{c.Table.Command, "-t", c.Table.Name, "-D", c.Name}
	for _, word := range iptables.Rule(rule.Text).Words() {
		words = append(words, unquote(word))
	}
	return health.Shell(words...)
}

// add leaves other copies of the Ruleset as they are.
func (r *Ruleset) add(table *Table) {
	r.Tables, r.hooked = append(slices.Clip(r.Tables), table), slices.Clone(r.hooked)
	for _, chain := range table.Chains {
		if chain.Hook != "" {
			r.hooked = append(r.hooked, chain)
		}
	}
	slices.SortStableFunc(r.hooked, func(a, b *Chain) int { return cmp.Compare(a.Priority, b.Priority) })
}

// Digest differs for rules that differ. It leaves out the cluster's own chains.
func (r Ruleset) Digest() string {
	sum := sha256.New()
	fmt.Fprintln(sum, r.Unread)
	for _, table := range r.Tables {
		fmt.Fprintln(sum, table, table.listing)
		for _, chain := range table.Chains {
			for i := 0; i < len(chain.Rules) && !chain.Own(); i++ {
				fmt.Fprintln(sum, chain.Name, chain.Rules[i].Text, chain.Rules[i].Verdict)
			}
			if chain.Drops {
				fmt.Fprintln(sum, chain.Name)
			}
		}
	}
	return string(sum.Sum(nil))
}

// Hooked returns the chains that the kernel enters by itself.
func (r Ruleset) Hooked() []*Chain { return r.hooked }

// Where returns the rules with only those hooked chains for which keep is true.
func (r Ruleset) Where(keep func(*Chain) bool) Ruleset {
	r.hooked = slices.DeleteFunc(slices.Clone(r.hooked), func(c *Chain) bool { return !keep(c) })
	return r
}

// Between returns the rules with only the hooked chains from one priority to another.
func (r Ruleset) Between(first, last int) Ruleset {
	return r.Where(func(c *Chain) bool { return first <= c.Priority && c.Priority <= last })
}
