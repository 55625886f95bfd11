package pki

import "testing"

func TestARemovalEndsOnlyThatNodesEarlierCertificates(t *testing.T) {
	before := RemovedNodes{}.Group("lost")
	removed := RemovedNodes{"lost": {Count: 1, Barred: []string{"hash"}}}
	for _, c := range []struct {
		user   string
		groups []string
		ended  bool
	}{
		{"system:node:lost", []string{"system:nodes", before}, true},
		{"system:kube-proxy", []string{before}, true},
		{"system:node:lost", []string{"system:nodes"}, true},
		{"skerry:node:lost", nil, true},
		{"system:node:lost", []string{removed.Group("lost")}, false},
		{"system:node:other", []string{removed.Group("other")}, false},
		{"system:node:other", nil, false},
		{"lost", nil, false},
	} {
		if removed.Ends(c.user, c.groups) != c.ended {
			t.Errorf("%s in %v: ended should be %t", c.user, c.groups, c.ended)
		}
	}
	if removed.Bars("hash") != "lost" || removed.Bars("another") != "" {
		t.Error("the wrong machine is barred")
	}
}
