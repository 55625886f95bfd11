package firewall

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry/pkg/network/iptables"
	"skerry/pkg/network/plan"
)

// LinkTools fills dir with iptables commands of the plan's mode. A program that has dir first in
// its PATH writes its rules in that mode.
func LinkTools(dir string, firewall plan.Firewall) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return fmt.Errorf("link the iptables commands: %w", err)
	}
	if firewall.IPTables == "" {
		return nil
	}
	for _, ipv6 := range []bool{false, true} {
		link := iptables.Command{Path: filepath.Join(dir, "iptables"), IPv6: ipv6}
		target := iptables.Command{Path: firewall.Command(firewall.IPTables), IPv6: ipv6}
		for _, suffix := range []string{"", "-save", "-restore"} {
			if err := os.Symlink(target.Program(suffix), link.Program(suffix)); err != nil {
				return fmt.Errorf("link the iptables commands: %w", err)
			}
		}
	}
	return nil
}
