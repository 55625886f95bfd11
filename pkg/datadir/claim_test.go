package datadir

import (
	"os"
	"path/filepath"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
)

func code(err error) health.Code {
	problem, _ := health.As(err)
	return problem.Code
}

func TestADirectoryIsMadeLateAndHeldByOne(t *testing.T) {
	dir := Dir(filepath.Join(t.TempDir(), "data"))
	claim, err := Inspect(dir)
	if _, statErr := os.Stat(string(dir)); err != nil || statErr == nil {
		t.Fatalf("Inspect made the directory, or failed: %v", err)
	}
	if err := claim.Create(); err != nil {
		t.Fatal(err)
	}
	if _, err := Inspect(dir); code(err) != "data-dir-in-use" {
		t.Errorf("a second claim gave %v", err)
	}
	claim.Release()
	if _, err := Inspect(dir); err != nil {
		t.Errorf("after the release: %v", err)
	}
}

func TestOtherFormatsAreRefused(t *testing.T) {
	for _, file := range [][2]string{{"format", "2\n"}, {"format", "two"}, {"server/db/state.db", ""}} {
		dir := t.TempDir()
		if err := atomicfile.Write(filepath.Join(dir, file[0]), []byte(file[1]), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Inspect(Dir(dir)); code(err) != "data-dir-format" {
			t.Errorf("%q gave %v", file, err)
		}
	}
}
