package originals

import (
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// It stands here because a test that imported the package would be held back itself.
func TestGoStillLetsInitialisersBeHeldBack(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "run", "../../pkg/lifecycle/inits/testdata/program").CombinedOutput()
	if err != nil || string(out) != "main first second again " {
		t.Errorf("it printed %q (%v); compare pkg/lifecycle/inits with the runtime's moduledata and initTask", out, err)
	}
}

// A process gets nothing from the packages that only the others import.
func TestEachProcessRegistersWhatUpstreamsMainDoes(t *testing.T) {
	for program, ours := range map[string]string{
		"kubelet": "node", "kube-proxy": "node", "kubectl": "tools",
		"kube-apiserver": "controlplane", "kube-controller-manager": "controlplane", "kube-scheduler": "controlplane",
	} {
		imported, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "skerry/pkg/upstream/"+ours).Output()
		files, _ := filepath.Glob(filepath.Join(moduleDir(t, kubernetes), "cmd", program, "*.go")) // None fails below.
		if err != nil || len(files) == 0 {
			t.Fatalf("%s has %d files: %v", program, len(files), err)
		}
		for _, file := range files {
			parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
			if err != nil {
				t.Fatal(err)
			}
			for _, blank := range parsed.Imports {
				if path := strings.Trim(blank.Path.Value, `"`); blank.Name.String() == "_" && !slices.Contains(strings.Fields(string(imported)), path) {
					t.Errorf("pkg/upstream/%s must import %s, as %s does", ours, path, program)
				}
			}
		}
	}
}
