package config

import (
	"net/netip"
	"testing"
)

func TestANodeKeepsItsNameUnlessGivenAnother(t *testing.T) {
	for _, c := range []struct {
		yaml, last, want string
		source           NameSource
	}{
		{want: "box", source: NameOfHost},
		{last: "box", want: "box", source: NameOfHost},
		{last: "old", want: "old", source: NameKept},
		{last: "not a name", want: "box", source: NameOfHost},
		{yaml: "node-name: new", last: "old", want: "new", source: NameGiven},
	} {
		node := setup{yaml: c.yaml, lastRun: LastRun{NodeName: c.last}}.mustLoad(t).Config.Node
		if node.Name != c.want || node.NameSource != c.source {
			t.Errorf("%+v gave %s from %d", c, node.Name, node.NameSource)
		}
	}
}

func TestAClusterKeepsItsFamilyWhateverTheHostHas(t *testing.T) {
	for pods, v6Only := range map[string]bool{"fd00:42::/56": false, "10.42.0.0/16": true} {
		last := LastRun{PodRange: netip.MustParsePrefix(pods)}
		if got := (setup{v6Only: v6Only, lastRun: last}).mustLoad(t).Config.Cluster.PodRanges; got[0] != last.PodRange {
			t.Errorf("%s became %v", pods, got)
		}
	}
}
