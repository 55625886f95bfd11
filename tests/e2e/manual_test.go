package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"skerry/tests/lab"
)

func TestNoExampleShowsATokenOrOpensTheKubeconfig(t *testing.T) {
	unsafe := regexp.MustCompile(`--(agent-|new-)?token[ =][A-Z<$]|_TOKEN=|kubeconfig-mode[: =]+"?0?6.[4-7]`)
	for _, page := range append(succeed(filepath.Glob(lab.Checkout()+"/docs/*.md"))(t), lab.Checkout()+"/README.md") {
		if found := unsafe.Find(succeed(os.ReadFile(page))(t)); found != nil {
			t.Errorf("%s has %s", page, found)
		}
	}
}
