package config

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

const k3sDir = "/etc/rancher/k3s"

// UnreadFiles reports the files that look like configuration and are not read: beside the drop-ins, in /etc/skerry
// and in k3s's directory. The last two are looked for under root.
func (r Result) UnreadFiles(root string) []health.Problem {
	main, registries := r.mainFile, r.Config.Runtime.RegistriesFile
	read := append(dropIns(main+".d", &report{}), main, registries)
	unread := func(path string) bool {
		return !slices.ContainsFunc(read, func(other string) bool { return sameContent(path, other) }) && !r.names(path)
	}
	strays := ignored.Where(ignored.Walk(main+".d"), func(path string) bool { return !slices.Contains(read, path) })
	problems := ignored.Files(strays, "a drop-in is named *.yaml or *.yml, and is in no subdirectory",
		"rename it, or move it up")

	for _, dir := range []string{filepath.Dir(DefaultFile), k3sDir} {
		var settings, mirrors []string
		for _, path := range candidates(filepath.Join(root, dir), main+".d") {
			switch kind := sniff(path); {
			case kind == configFile && unread(path):
				settings = append(settings, path)
			case kind == registriesFile && unread(path):
				mirrors = append(mirrors, path)
			}
		}
		problems = slices.Concat(problems,
			ignored.Files(settings, "its configuration is in "+main+" and "+main+".d", "move the settings there"),
			ignored.Files(mirrors, "it takes mirrors and logins from "+registries, "move them there"))
	}
	return problems
}

// candidates returns the files in dir and in its directories of drop-ins, other than the true one.
func candidates(dir, dropInDir string) (paths []string) {
	for _, path := range ignored.List(dir) {
		switch {
		case !ignored.IsDir(path):
			paths = append(paths, path)
		case path != dropInDir && strings.HasSuffix(path, ".d"):
			paths = append(paths, ignored.List(path)...)
		}
	}
	return paths
}

// names reports whether the value of a key, such as an argument, has the path.
func (r Result) names(path string) bool {
	return slices.ContainsFunc(r.Settings, func(s Setting) bool {
		return s.Key != "write-kubeconfig" && strings.Contains(s.Text()+",", path+",")
	})
}

// sameContent holds for a link to a file too, and for a copy.
func sameContent(a, b string) bool {
	first, firstOK := ignored.Read(a)
	second, secondOK := ignored.Read(b)
	return firstOK && secondOK && bytes.Equal(first, second)
}

type fileKind int

const (
	otherFile fileKind = iota
	configFile
	registriesFile
)

// sniff goes by a file's keys, since users also keep certificates, policies and values in these directories.
func sniff(path string) fileKind {
	name := strings.ToLower(filepath.Base(path))
	stem, _, _ := strings.Cut(name, ".")
	_, namedSo := ignored.Nearest(stem, []string{"config", "registries"})
	if !namedSo && !strings.Contains(name, ".y") && !strings.HasSuffix(name, ".conf") {
		return otherFile
	}
	content, _ := ignored.Read(path)
	mistakes := &report{}
	entries, known := parseFile(path, content, mistakes), 0
	for _, e := range entries {
		if e.name == "mirrors" || e.name == "configs" {
			return registriesFile
		} else if keysByName[e.name] != nil {
			known++
		}
	}
	switch doubtful := len(entries) > 0 || len(mistakes.errors) > 0; {
	case doubtful && stem == "registries":
		return registriesFile
	case doubtful && stem == "config" && name != stem, 2*known > len(entries):
		return configFile
	}
	return otherFile
}
