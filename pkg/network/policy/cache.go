package policy

import (
	"errors"
	"io/fs"
	"strings"

	"skerry/pkg/atomicfile"
)

// The cache is two files, so that a pod's start does not write the policies again. One that has vetted pods beside its
// policies is of the first format, and is whole by itself.

func podsFile(cacheFile string) string { return strings.TrimSuffix(cacheFile, ".json") + "-pods.json" }

func readCache(cacheFile string) (knowledge, error) {
	known, err := atomicfile.ReadJSON[knowledge](cacheFile)
	if err != nil || len(known.Policies) == 0 || known.Vetted != nil {
		return known, err
	}
	pods, err := atomicfile.ReadJSON[knowledge](podsFile(cacheFile))
	if errors.Is(err, fs.ErrNotExist) {
		return known, nil
	}
	pods.Policies = known.Policies
	return pods, err
}

// writeCache writes the policies first, since the other file vouches that they are as new as its pods.
func (k *knowledge) writeCache(cacheFile string) error {
	pods := k.forDisk()
	if !k.saved || !atomicfile.Exists(cacheFile) {
		if err := atomicfile.WriteJSON(cacheFile, knowledge{Policies: pods.Policies}); err != nil {
			return err
		}
		k.saved = true
	}
	pods.Policies = nil
	return atomicfile.WriteJSON(podsFile(cacheFile), pods)
}
