package originals

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

// pkg/upstream/controlplane/groups.go gives every kind the printers of the first, so one with its own would lose them.
func TestEveryBuiltInKindHasTheSamePrinters(t *testing.T) {
	const anyTable, usualTable = "NewTableGenerator()", "NewTableGenerator().With(printersinternal.AddHandlers)}"
	tree, tables := os.DirFS(moduleDir(t, kubernetes)), 0
	err := fs.WalkDir(tree, "pkg/registry", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(tree, path)
		made := strings.Count(string(source), anyTable)
		if made != strings.Count(string(source), usualTable) {
			t.Errorf("%s makes a table of other printers; slimGroups must leave it alone", path)
		}
		tables += made
		return err
	})
	if err != nil || tables == 0 {
		t.Errorf("found %d tables of printers: %v", tables, err)
	}
}
