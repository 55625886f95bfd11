package containerd

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

const (
	// CodeDropIn is for a drop-in that does not work as it is written.
	CodeDropIn    health.Code = "containerd-drop-in"
	maxDropInSize             = 1 << 20
)

var k3sNames = []string{"config.toml.tmpl", "config-v3.toml.tmpl", "config-v3.toml.d"}

func etc(dir datadir.Dir, name string) string { return dir.Agent("etc", "containerd", name) }

// DropIns returns the user's additions to containerd's configuration, in order. It refuses those
// over which containerd would exit without naming the file, and those that nothing would read.
func DropIns(dir datadir.Dir) ([]string, error) {
	directory := etc(dir, "config.toml.d")
	for _, name := range k3sNames {
		if atomicfile.Exists(etc(dir, name)) {
			return nil, health.New(CodeDropIn, "%s is for k3s, and skerry does not read it", etc(dir, name)).
				Fix("move the settings that you added to %s/NAME.toml, and remove it", directory)
		}
	}
	names, err := atomicfile.Names(directory)
	if err != nil {
		return nil, health.New(CodeDropIn, "%v", err).Fix("make it a directory that root can read")
	}
	files := []string{}
	for _, name := range names {
		if isDropIn(name) {
			file := filepath.Join(directory, name)
			if err := checkDropIn(file); err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

// mention reports whether the text of one of the drop-ins matches a regular expression.
func mention(dropIns []string, pattern string) bool {
	return slices.ContainsFunc(dropIns, func(file string) bool {
		content, _ := ignored.Read(file)
		found, _ := regexp.Match(pattern, content) // A name that is not UTF-8 is in no TOML file.
		return found
	})
}

func isDropIn(name string) bool {
	return strings.HasSuffix(name, ".toml") && !strings.HasPrefix(name, ".")
}

func checkDropIn(file string) error {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxDropInSize {
		return health.New(CodeDropIn, "%s is not a file of at most 1 MiB", file).Fix("correct or remove it")
	}
	content, err := os.ReadFile(file)
	if err != nil {
		return health.New(CodeDropIn, "%v", err).Fix("let root read it, or remove it")
	}
	if err := toml.Unmarshal(content, new(map[string]any)); err != nil {
		line := 1
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = located.Position()
		}
		// The parser's own message may quote a password.
		return health.New(CodeDropIn, "%s:%d: invalid TOML", file, line).
			Fix("put text in quotes, give each key and table once, and save the file as UTF-8 without a byte order mark")
	}
	return nil
}
