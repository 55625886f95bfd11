package offline

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"skerry/pkg/atomicfile"
)

// A resource that is read as a whole has a list of its files, since a lost one would pass for a deleted pod or policy.
// A file enters the list once it is written, and leaves it before it is removed, so a power cut breaks nothing.
const contentsName = ".contents"

func (s store) contentsFile(r resource) string { return filepath.Join(s.dir(r), contentsName) }

// keepOnly makes files the whole of a resource.
func (s store) keepOnly(r resource, files map[string]bool) error {
	names := []string{}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if filepath.Dir(file) == s.dir(r) {
			names = append(names, filepath.Base(file))
		}
	}
	if err := atomicfile.WriteJSON(s.contentsFile(r), names); err != nil {
		return err
	}
	return s.prune(r, files)
}

// setListed puts one file into the list, or takes it out.
func (s store) setListed(r resource, file string, listed bool) error {
	names, err := atomicfile.ReadJSON[[]string](s.contentsFile(r))
	i, found := slices.BinarySearch(names, filepath.Base(file))
	switch {
	case err != nil || found == listed:
		return err
	case listed:
		names = slices.Insert(names, i, filepath.Base(file))
	default:
		names = slices.Delete(names, i, i+1)
	}
	return atomicfile.WriteJSON(s.contentsFile(r), names)
}

// check fails if a file is lost of the pods, or of the other resources that are read as a whole.
func (s store) check(resources []resource) (err error) {
	for _, r := range resources {
		if r != pods && slices.Contains(partial, r) {
			continue
		}
		names, readErr := atomicfile.ReadJSON[[]string](s.contentsFile(r))
		if slices.ContainsFunc(names, func(name string) bool {
			if atomicfile.Exists(filepath.Join(s.dir(r), name)) {
				return false
			}
			now, _ := atomicfile.ReadJSON[[]string](s.contentsFile(r)) // A mirror may just have removed it.
			return slices.Contains(now, name)
		}) {
			readErr = fmt.Errorf("one of the %s is lost", r.Name)
		}
		err = errors.Join(err, readErr)
	}
	return err
}
