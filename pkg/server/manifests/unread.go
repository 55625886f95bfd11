package manifests

import (
	"maps"
	"path"
	"slices"
	"strings"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

// Unread reports the files that are neither applied nor asked not to be, and the names in disable that match nothing.
func (d Directory) Unread(disable []config.Component) []health.Problem {
	found, err := d.list()
	if err != nil {
		return nil // The deployer reports it.
	}
	var strays, skips []string
	for _, dir := range slices.Sorted(maps.Keys(found.directories)) {
		for _, full := range ignored.List(d.path(dir)) {
			file := path.Join(dir, path.Base(full))
			_, isFile := found.files[file]
			_, isDir := found.directories[file]
			if !isFile && !isDir && !disabled(file, disable) && !found.skipped[path.Base(file)] {
				strays = append(strays, full)
			}
		}
	}
	files := slices.Sorted(maps.Keys(found.files))
	for _, name := range slices.Sorted(maps.Keys(found.skipped)) {
		if meant := meantToSkip(name, files); meant != "" && !found.skipped[meant] {
			skips = append(skips, name+skipSuffix+" to "+meant+skipSuffix)
		}
	}
	problems := ignored.Files(strays,
		"a manifest is named *.yaml, *.yml or *.json, and a link to a directory is followed only at the top", "rename it")
	if len(skips) > 0 {
		problems = append(problems, health.New(ignored.FileCode,
			"a .skip file in %s skips nothing, since it lacks the manifest's whole name", d).
			Fix("rename %s", strings.Join(skips, ", ")))
	}
	for _, name := range disable {
		if !slices.ContainsFunc(files, func(file string) bool { return disabled(file, []config.Component{name}) }) {
			problems = append(problems, name.Unmatched()...)
		}
	}
	return problems
}

// meantToSkip returns the file or built-in manifest whose name differs from this one in its extension at most.
func meantToSkip(name string, files []string) (meant string) {
	bare := func(file string) string {
		if extension := path.Ext(file); slices.Contains(extensions, strings.ToLower(extension)) {
			return strings.TrimSuffix(file, extension)
		}
		return file
	}
	if config.Component(bare(name)).Known() {
		meant = bare(name) + ".yaml"
	}
	for _, file := range files {
		if base := path.Base(file); base == name {
			return name
		} else if bare(base) == bare(name) {
			meant = base
		}
	}
	return meant
}
