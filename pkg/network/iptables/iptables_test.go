package iptables

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/tests/lab/bounded"
)

const saved = `-A INPUT -j ORPHAN
*filter
:INPUT DROP [0:0]
:FORWARD ACCEPT [0:0]
:KUBE-FORWARD - [0:0]
:KUBE-ROUTER-INPUT - [0:0]
-A INPUT -m comment --comment "not -j KUBE-X" -j ACCEPT
-A INPUT
-A FORWARD -j KUBE-FORWARD
-A KUBE-FORWARD -j ACCEPT
-A KUBE-ROUTER-INPUT -j ACCEPT
COMMIT
` + "# Table `mangle' is incompatible, use 'nft' tool.\n" + `*nat
:INPUT ACCEPT [0:0]
-A FORWARD -j UNDECLARED
COMMIT
`

func TestAListingIsParsedTableByTable(t *testing.T) {
	want := []Table{
		{Name: "filter", Chains: []Chain{
			{"INPUT", "DROP", []Rule{`-m comment --comment "not -j KUBE-X" -j ACCEPT`, ""}},
			{"FORWARD", "ACCEPT", []Rule{"-j KUBE-FORWARD"}},
			{"KUBE-FORWARD", "-", []Rule{"-j ACCEPT"}},
			{"KUBE-ROUTER-INPUT", "-", []Rule{"-j ACCEPT"}},
		}},
		{Name: "mangle", Opaque: true},
		{Name: "nat", Chains: []Chain{{Name: "INPUT", Policy: "ACCEPT"}}},
	}
	if got := Parse(saved); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheHostsRulesAreCountedApartFromTheClusters(t *testing.T) {
	for name, want := range map[string][2]int{"filter": {4, 3}, "mangle": {1, 0}, "nat": {}, "raw": {}} {
		if hosts, own := Named(Parse(saved), name).Count(); [2]int{hosts, own} != want {
			t.Errorf("%s has %d and %d, want %v", name, hosts, own, want)
		}
	}
}

func TestATargetIsNotTakenFromACommentNorAnOptionFromANegation(t *testing.T) {
	for rule, want := range map[Rule][2]string{
		`-i eth0 -j DROP`: {"eth0", "DROP"}, `! -i eth0 -g NEXT`: {"", "NEXT"}, `-j`: {}, ``: {},
		`--comment "a \" -i x -j NO" -j YES`: {"", "YES"},
	} {
		if got := [2]string{rule.Option("-i"), rule.Target()}; got != want {
			t.Errorf("%s gave %q", rule, got)
		}
	}
}

func TestCommandsRunTheFamilysProgramsAndNeverFlush(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "iptables")
	for name, script := range map[string]string{
		"ip6tables-nft":         `printf '%s\n' "-N $4" "-A $4 -j $2" "-A ${4}2 -j OTHER"`,
		"ip6tables-nft-save":    `echo '*raw'; echo complaint >&2; exit 1`,
		"ip6tables-nft-restore": `{ echo "$@"; cat; } >"$0.got"`,
	} {
		if err := atomicfile.Write(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), bounded.Limit())
	defer cancel()
	command := Command{Path: filepath.Join(dir, "iptables-nft"), IPv6: true}
	if rules, err := command.List(ctx, "nat", "C"); err != nil || !slices.Equal(rules, []Rule{"-j nat"}) {
		t.Errorf("listed %q, %v", rules, err)
	}
	if tables, err := command.Save(ctx); len(tables) != 1 || err == nil || !strings.Contains(err.Error(), "complaint") {
		t.Errorf("a save that failed half way gave %v, %v", tables, err)
	}
	err := command.Restore(ctx, "nat", []string{":C -", "-A C"})
	got, readErr := os.ReadFile(command.Program("-restore.got"))
	args, input, _ := strings.Cut(string(got), "\n")
	if err != nil || !strings.Contains(args, "--noflush") || input != "*nat\n:C -\n-A C\nCOMMIT\n" {
		t.Errorf("restore got %q, %v, %v", got, err, readErr)
	}
}
