package datadir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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
	lock, err := Inspect(dir)
	if _, statErr := os.Stat(string(dir)); err != nil || statErr == nil {
		t.Fatalf("Inspect made the directory, or failed: %v", err)
	}
	if err := lock.Create(); err != nil {
		t.Fatal(err)
	}
	if _, err := Inspect(dir); code(err) != "data-dir-in-use" {
		t.Errorf("a second lock gave %v", err)
	}
	lock.Release()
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

func TestALostFormatIsWrittenAgain(t *testing.T) {
	for _, content := range []string{"missing", "", "\x00\x00", "1"} {
		dir := Dir(t.TempDir())
		files := map[string]string{dir.Server("db", "state.db"): "", dir.Server("version.json"): "{}"}
		if content != "missing" {
			files[dir.Format()] = content
		}
		for path, text := range files {
			if err := atomicfile.Write(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		lock, err := Inspect(dir)
		if err == nil {
			err = lock.Create()
			lock.Release()
		}
		if now, readErr := os.ReadFile(dir.Format()); err != nil || string(now) != "1\n" {
			t.Errorf("%q gave %v and became %q (%v)", content, err, now, readErr)
		}
	}
}

func TestTheRemedyForAnUnknownFormatWorks(t *testing.T) {
	dir := Dir(filepath.Join(t.TempDir(), "Bob's $disk"))
	if err := atomicfile.Write(dir.Server("db", "state.db"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Inspect(dir)
	problem, _ := health.As(err)
	parts := strings.Split(problem.Remedy, "`")
	if len(parts) < 3 {
		t.Fatalf("%v names no command", err)
	}
	if out, err := exec.Command("sh", "-c", parts[1]).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", parts[1], err, out)
	}
	if _, err := Inspect(dir); err != nil {
		t.Error(err)
	}
}
