package cni

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"skerry/pkg/atomicfile"
)

func TestOnlyADamagedLeaseIsWrittenAgain(t *testing.T) {
	const own, others = "abcd\r\neth0", "ffff\r\neth0"
	for before, want := range map[string]string{"": own, "abc": own, "\x00\x00": own, own: own, others: others} {
		leases, results := t.TempDir(), t.TempDir()
		file := filepath.Join(leases, NetworkName, "10.42.0.5")
		err := errors.Join(
			atomicfile.WriteJSON(results+"/cbr0-abcd-eth0", map[string]any{
				"config": fmt.Appendf(nil, `{"plugins": [{"ipam": {"dataDir": %q}}]}`, leases),
				"result": map[string]any{"ips": []map[string]string{{"address": "10.42.0.5/24"}}},
			}),
			atomicfile.Write(file, []byte(before), 0o600),
			restoreLeases(leases, results, []string{"abcd", "a-container"}, slog.New(slog.DiscardHandler)),
		)
		if got, readErr := os.ReadFile(file); errors.Join(err, readErr) != nil || string(got) != want {
			t.Errorf("%q became %q: %v", before, got, errors.Join(err, readErr))
		}
	}
}
