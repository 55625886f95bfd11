package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestARestoreBringsBackTheKeysThatTheConfigurationLacks(t *testing.T) {
	dir := t.TempDir()
	restoredFile := filepath.Join(dir, "restored.yaml")
	server := func(text string) Config {
		t.Helper()
		file := filepath.Join(dir, "config.yaml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		lastRun := func(string, Role) LastRun { return LastRun{SettingsFile: restoredFile} }
		result, err := Load(Input{Role: RoleServer, File: file, Hostname: "box", LastRun: lastRun})
		if err != nil {
			t.Fatal(err)
		}
		return result.Config
	}
	original := server(`
cluster-cidr: fd00:52::/56,10.52.0.0/16
flannel-ipv6-masq: false
flannel-backend: wireguard-native
disable: [traefik, shop]
servicelb-pool: 192.168.1.200-192.168.1.210
service-node-port-range: 20000-22000
egress-selector-mode: pod
`).Cluster

	restored := server("egress-selector-mode: cluster").Restoring(original)
	want := []string{"cluster-cidr", "service-node-port-range", "flannel-backend", "flannel-ipv6-masq", "disable", "servicelb-pool"}
	if !slices.Equal(restored.Keys, want) {
		t.Errorf("it brings back %v", restored.Keys)
	}
	if conflict := restored.Conflict; conflict == nil || strings.Count(conflict.Error(), " here ") != 1 {
		t.Errorf("the conflict is %v", conflict)
	}
	if err := os.WriteFile(restoredFile, []byte(restored.File), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := server("egress-selector-mode: pod").Cluster.CheckSame(original); err != nil {
		t.Error(err)
	}
	if later := server("disable: []\nflannel-backend: host-gw").Cluster; len(later.Disabled) > 0 || later.Backend != BackendHostGW {
		t.Errorf("the configuration does not beat the file: %+v", later)
	}
}
