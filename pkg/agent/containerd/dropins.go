package containerd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

const (
	codeDropIn    health.Code = "containerd-drop-in"
	maxDropInSize             = 1 << 20
)

func etc(dir datadir.Dir, name string) string { return dir.Agent("etc", "containerd", name) }

// DropIns returns the user's additions to containerd's configuration, in order. It refuses those
// over which containerd would exit without naming the file, and those that nothing would read.
func DropIns(dir datadir.Dir) ([]string, error) {
	directory := etc(dir, "config.toml.d")
	for _, name := range []string{"config.toml.tmpl", "config-v3.toml.tmpl", "config-v3.toml.d"} {
		if atomicfile.Exists(etc(dir, name)) {
			return nil, health.New(codeDropIn, "%s is for k3s, and skerry does not read it", etc(dir, name)).
				Fix("move the settings that you added to %s/NAME.toml, and remove it", directory)
		}
	}
	entries, err := os.ReadDir(directory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, health.New(codeDropIn, "%v", err).Fix("make it a directory that root can read")
	}
	files := []string{}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".toml") && !strings.HasPrefix(name, ".") {
			file := filepath.Join(directory, name)
			if err := checkDropIn(file); err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func checkDropIn(file string) error {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxDropInSize {
		return health.New(codeDropIn, "%s is not a file of at most 1 MiB", file).Fix("correct or remove it")
	}
	content, err := os.ReadFile(file)
	if err != nil {
		return health.New(codeDropIn, "%v", err).Fix("let root read it, or remove it")
	}
	if err := toml.Unmarshal(content, new(map[string]any)); err != nil {
		line := 1
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = located.Position()
		}
		// The parser's own message may quote a password.
		return health.New(codeDropIn, "%s:%d: invalid TOML", file, line).
			Fix("put text in quotes, give each key and table once, and save the file as UTF-8 without a byte order mark")
	}
	return nil
}
