package plan

import (
	"net/netip"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
)

// The clusters of these tests, as "POD-RANGES SERVICE-RANGES".
const (
	only4  = "10.42.0.0/16 10.43.0.0/16"
	only6  = "fd00:42::/56 fd00:43::/112"
	first4 = "10.42.0.0/16,fd00:42::/56 10.43.0.0/16,fd00:43::/112"
	first6 = "fd00:42::/56,10.42.0.0/16 fd00:43::/112,10.43.0.0/16"
)

func listOf[T any](text string, parse func(string) T) []T {
	var items []T
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		items = append(items, parse(item))
	}
	return items
}

// serverOn returns the inputs of a server. Each line describes an interface: its name, with
// ":KIND" unless it is a plain device, then its addresses, each with ",FLAG" if it has one, and
// its routes as ">DESTINATION".
func serverOn(cluster string, lines ...string) Inputs {
	pods, services, _ := strings.Cut(cluster, " ")
	in := Inputs{
		Config: config.Config{Role: config.RoleServer, Node: config.Node{Name: "a"}, Control: config.Control{Port: 6443}},
		Cluster: config.Cluster{
			PodRanges: listOf(pods, netip.MustParsePrefix), ServiceRanges: listOf(services, netip.MustParsePrefix),
			Backend: config.BackendVXLAN,
		},
		Facts: host.Facts{Firewall: host.Firewall{NFTables: true, Kernel: "6.1.0-18-amd64", NFTVersion: "1.0.6"}},
	}
	for i, line := range lines {
		words := strings.Fields(line)
		name, kind, _ := strings.Cut(words[0], ":")
		device := host.Interface{Name: name, Kind: kind, Index: i + 1, MTU: 1500, Up: true, Loopback: name == "lo"}
		for _, word := range words[1:] {
			text, flag, _ := strings.Cut(strings.TrimPrefix(word, ">"), ",")
			prefix := netip.MustParsePrefix(text)
			in.Facts.Routes = append(in.Facts.Routes, host.Route{Dst: prefix.Masked(), Interface: name, Table: host.MainTable, Metric: i})
			if word[0] != '>' {
				device.Addrs = append(device.Addrs, host.Addr{
					Prefix: prefix, Global: true, Secondary: flag == "secondary",
					Temporary: flag == "temporary", Tentative: flag == "tentative", Deprecated: flag == "deprecated",
				})
			}
		}
		in.Facts.Interfaces = append(in.Facts.Interfaces, device)
	}
	return in
}

func agentOn(cluster string, lines ...string) Inputs {
	in := serverOn(cluster, lines...)
	in.Config.Role = config.RoleAgent
	return in
}

func mustCompute(t *testing.T, in Inputs) (Plan, []health.Problem) {
	t.Helper()
	p, warnings, err := Compute(in)
	if err != nil {
		t.Fatal(err)
	}
	return p, warnings
}

func wantRejection(t *testing.T, in Inputs, code health.Code, mentions ...string) {
	t.Helper()
	_, _, err := Compute(in)
	problem, _ := health.As(err)
	if problem.Code != code || problem.Remedy == "" {
		t.Fatalf("got %q (%v), want %q with a remedy", problem.Code, err, code)
	}
	for _, text := range mentions {
		if !strings.Contains(problem.Error(), text) {
			t.Errorf("%q does not mention %q", problem, text)
		}
	}
}

func codesOf(problems []health.Problem) string {
	var codes []string
	for _, problem := range problems {
		codes = append(codes, string(problem.Code))
	}
	return strings.Join(codes, ",")
}
