// Package iptables runs the host's iptables commands, in either mode, and parses what they list.
package iptables

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Find returns the path of a firewall command and what it prints for --version. Both are empty
// if PATH has no such command, or it does not run.
func Find(ctx context.Context, name string) (path, banner string) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", ""
	}
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", ""
	}
	return path, string(out)
}

// Command is one mode of iptables, for one family.
type Command struct {
	Path string // of the mode's IPv4 command, such as /usr/sbin/iptables-legacy
	IPv6 bool
}

// Program returns the path of the family's command with this suffix: "", "-save" or "-restore".
func (c Command) Program(suffix string) string {
	dir, name := filepath.Split(c.Path)
	if c.IPv6 {
		name = strings.Replace(name, "iptables", "ip6tables", 1)
	}
	return dir + name + suffix
}

// String returns the name that a person would type.
func (c Command) String() string { return filepath.Base(c.Program("")) }

// Save lists the tables that exist. It makes none.
func (c Command) Save(ctx context.Context) ([]Table, error) {
	out, err := c.run(ctx, "-save", "")
	return Parse(out), err
}

// List returns the rules of one chain, which it can even if the rest of the table is opaque.
func (c Command) List(ctx context.Context, table, chain string) ([]Rule, error) {
	out, err := c.run(ctx, "", "", "-t", table, "-S", chain)
	var rules []Rule
	for line := range strings.Lines(out) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "-A "+chain+" "); ok {
			rules = append(rules, Rule(text))
		}
	}
	return rules, err
}

// Restore applies lines, in iptables-save's syntax, to one table in one step. It leaves the
// chains that they do not name as they are.
func (c Command) Restore(ctx context.Context, table string, lines []string) error {
	script := "*" + table + "\n" + strings.Join(lines, "\n") + "\nCOMMIT\n"
	_, err := c.run(ctx, "-restore", script, "--noflush", "--wait", "5")
	return err
}

func (c Command) run(ctx context.Context, suffix, input string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, c.Program(suffix), args...)
	cmd.Stdin = strings.NewReader(input)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s%s: %w: %s", c, suffix, err, strings.Join(strings.Fields(complaints.String()), " "))
	}
	return string(out), err
}
