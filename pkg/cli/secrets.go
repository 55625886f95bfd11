package cli

import (
	"slices"
	"strings"
	"unsafe"

	"skerry/pkg/config"
)

// hideSecrets returns a copy of args, and overwrites the values of secret flags in the original.
// The strings of os.Args point into the memory that the kernel shows as the process's command line.
func hideSecrets(args []string) []string {
	copied := make([]string, len(args))
	for i, arg := range args {
		copied[i] = strings.Clone(arg)
	}
	for i, arg := range copied {
		name, value, joined := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "-") || !slices.Contains(secretFlags(), strings.TrimLeft(name, "-")) {
			continue
		}
		if joined {
			blank(args[i][len(arg)-len(value):])
		} else if i+1 < len(args) {
			blank(args[i+1])
		}
	}
	return copied
}

func secretFlags() []string {
	names := append(config.SecretFlags(), newTokenFlag)
	for _, name := range config.SecretFlags() {
		names = append(names, snapshotAliases(name)...)
	}
	return names
}

func blank(text string) {
	bytes := unsafe.Slice(unsafe.StringData(text), len(text))
	for i := range bytes {
		bytes[i] = '*'
	}
}
