package process

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/pkg/logging"
)

func TestOnlyDamagedCheckpointsAreSetAside(t *testing.T) {
	for _, test := range []struct {
		name, content string
		damaged       bool
	}{
		{"cpu_manager_state", "", true},
		{"cpu_manager_state", `{"policyName":"none","defaultCpuSet":"","checksum":1353318690}`, false},
		{"cpu_manager_state", `{"data":"{}","dataChecksum":1}`, true},
		{"memory_manager_state", "\x00\x00\x00", true},
		{"allocated_pods_state", `{"data":"{}","checksum":1}`, true},
		{"dra_manager_state", `{"Data":"{}","Checksum":2745614147}`, false},
		{"dra_manager_state", `{"Data":"{}","Checksum":2745614148}`, true},
		{"dra_health_state", `{"dri`, true},
		{"pods/1/userns", `{"uidMap`, true},
		{"pods/1/volumes/kubernetes.io~empty-dir/data/own_state", "", false},
	} {
		root := filepath.Join(t.TempDir(), "a[b")
		path := filepath.Join(root, test.name)
		var log bytes.Buffer
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(test.content), 0o600),
			setAsideDamaged(root, checkpoints, logging.New(&log, false))); err != nil {
			t.Fatal(err)
		}
		_, err := os.Stat(path)
		if (err != nil) != test.damaged || strings.Contains(log.String(), path) != test.damaged {
			t.Errorf("%s with %q: %v, and the log %q", test.name, test.content, err, log.String())
		}
	}
}
