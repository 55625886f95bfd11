package resolver

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"skerry/pkg/datadir"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// nodesFile is imported by the Corefile. It has templates, because the plugin hosts, which a block may have only once,
// is the user's.
const nodesFile = datadir.ResolverDir + "/nodes.forward"

// plainName has no dot, so that no node can take a public name from the pods.
var plainName = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)

// renderNodes answers for both families, since the host's resolver would deny that the name exists.
func renderNodes(nodes []plan.Node) []byte {
	var blocks []string
	for _, node := range nodes {
		if !plainName.MatchString(node.Name) || len(node.Internal) == 0 {
			continue
		}
		for family, kind := range map[ipfamily.Family]string{ipfamily.IPv4: "A", ipfamily.IPv6: "AAAA"} {
			var answer string
			if addr, found := family.Addr(node.Internal); found {
				answer = fmt.Sprintf("    answer \"%s. 30 IN %s %s\"\n", node.Name, kind, addr.WithZone(""))
			}
			blocks = append(blocks,
				fmt.Sprintf("template IN %s %s. {\n    match ^%[2]s[.]$\n%s    fallthrough\n}\n", kind, node.Name, answer))
		}
	}
	slices.Sort(blocks)
	return []byte("# The nodes' names.\n" + strings.Join(blocks, ""))
}
