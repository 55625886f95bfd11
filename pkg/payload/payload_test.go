package payload

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/klauspost/compress/zstd"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/logging"
)

func contentOf(name string) []byte { return bytes.Repeat([]byte(name), 1000) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start unpacks small programs, checks them, and returns the log.
func start(t *testing.T, dir datadir.Dir) string {
	t.Helper()
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	var index, bundle []byte
	for _, name := range []string{"bridge", "runc"} {
		index = fmt.Appendf(index, "%s.%.8x all.zst %d %d\n", name, sha256.Sum256(contentOf(name)), len(bundle), len(contentOf(name)))
		bundle = append(bundle, contentOf(name)...)
	}
	files := fstest.MapFS{"embedded/index": {Data: index}, "embedded/all.zst": {Data: encoder.EncodeAll(bundle, nil)}}
	var log bytes.Buffer
	must(t, unpack(programsIn(files), dir, logging.New(&log, false)))
	for _, path := range []string{filepath.Join(CNIDir(dir), "bridge"), filepath.Join(BinDir(dir), "runc")} {
		content, readErr := os.ReadFile(path)
		info, statErr := os.Stat(path)
		must(t, errors.Join(readErr, statErr))
		if !bytes.Equal(content, contentOf(filepath.Base(path))) || info.Mode() != programMode {
			t.Errorf("%s has %d bytes and the mode %v", path, len(content), info.Mode())
		}
	}
	return log.String()
}

func replaceWithDir(path string) error {
	return errors.Join(os.Remove(path), os.MkdirAll(filepath.Join(path, "inside"), 0o755))
}

func replaceWithFile(path string) error {
	return errors.Join(os.RemoveAll(path), os.WriteFile(path, nil, 0o644))
}

func TestADamagedProgramIsUnpackedAgain(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"empty":          func(path string) error { return os.Truncate(path, 0) },
		"cut":            func(path string) error { return os.Truncate(path, 2000) },
		"zeroed":         func(path string) error { return os.WriteFile(path, make([]byte, 4000), 0) },
		"missing":        os.Remove,
		"not executable": func(path string) error { return os.Chmod(path, 0o644) },
		"a directory":    replaceWithDir,
	} {
		t.Run(name, func(t *testing.T) {
			dir := datadir.Dir(t.TempDir())
			if log := start(t, dir) + start(t, dir); log != "" {
				t.Errorf("without damage it logs %q", log)
			}
			must(t, damage(filepath.Join(BinDir(dir), "runc")))
			if log := start(t, dir); !strings.Contains(log, "/runc is damaged") || strings.Contains(log, "bridge") {
				t.Errorf("it logs %q", log)
			}
		})
	}
}

func TestLinksAndACutUnpackingAreMadeAgain(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	start(t, dir)
	version, err := filepath.EvalSymlinks(BinDir(dir))
	must(t, err)
	own := filepath.Join(CNIDir(dir), "macvlan")
	must(t, os.WriteFile(own, nil, 0o755))
	for _, damage := range []func() error{
		func() error { return os.Remove(BinDir(dir)) },
		func() error { return replaceWithDir(BinDir(dir)) },
		func() error { return replaceWithFile(filepath.Join(CNIDir(dir), "bridge")) },
		func() error { return replaceWithFile(version) },
		func() error {
			return errors.Join(os.Truncate(version+"/runc", 1), os.Rename(version, version+".partial"))
		},
	} {
		must(t, damage())
		start(t, dir)
	}
	_, err = os.Stat(own)
	must(t, err)
}

func TestOnlySkerrysOlderProgramsAreRemoved(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	for file, stays := range map[string]bool{
		"0123456789abcdef/skerry-gate": false, "0123456789abcdef.partial/runc": false, "0123456789abcdef/photo": true,
	} {
		must(t, atomicfile.Write(dir.Payload(file), nil, 0o600))
		start(t, dir)
		if _, err := os.Stat(dir.Payload(file)); (err == nil) != stays {
			t.Errorf("%s: %v", file, err)
		}
	}
}
