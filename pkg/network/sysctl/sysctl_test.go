package sysctl

import (
	"strings"
	"testing"
)

func TestTheModulesPackageIsTheRunningKernels(t *testing.T) {
	for release, want := range map[string]string{
		"6.12.0-55.el10_0.x86_64": "kernel-modules-extra-", "5.15.0-1034-raspi": "linux-modules-extra-", "6.1.0-37-amd64": "of Linux ",
	} {
		if got := ModulePackage(release); !strings.HasSuffix(got, want+release) {
			t.Errorf("%s: %s", release, got)
		}
	}
}
