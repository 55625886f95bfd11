package containerd

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

// checksumMark begins the last line of config.toml. A file that was cut short lacks it, and so is not taken as edited.
const checksumMark = "# checksum "

func withChecksum(content []byte) []byte {
	return fmt.Appendf(slices.Clone(content), "%s%.8x\n", checksumMark, sha256.Sum256(content))
}

func isEdited(file string) bool {
	content, _ := ignored.Read(file)
	body, _, whole := bytes.Cut(content, []byte(checksumMark))
	return whole && !bytes.Equal(content, withChecksum(body))
}

// DropInFiles returns those that a start reads, whatever is in them.
func DropInFiles(dir datadir.Dir) []string {
	return ignored.Where(ignored.List(etc(dir, "config.toml.d")), func(path string) bool {
		return isDropIn(filepath.Base(path))
	})
}

// UnreadFiles reports what has no effect in agent/images and agent/etc/containerd.
func UnreadFiles(dir datadir.Dir, runtime config.Runtime) []health.Problem {
	others := ignored.Where(ignored.Walk(dir.Agent("images")), func(path string) bool { return !hasImages(path) })
	return slices.Concat(
		ignored.Files(others, "an image archive is named *.tar, *.tar.gz, *.tgz, *.tar.zst, *.tzst, *.tar.bz2, *.tbz or "+
			"*.tar.lz4, a list is named *.txt, and a link to a directory is not followed", "rename or repack it"),
		unreadConfiguration(dir, runtime))
}

// UnimportedArchives reports the archives on a node whose runtime is no containerd.
func UnimportedArchives(dir datadir.Dir) []health.Problem {
	return ignored.Files(ignored.Where(ignored.Walk(dir.Agent("images")), hasImages), "it can load images only into containerd",
		"load an archive with `podman load` or `docker load`, and pull a list's images with `skerry crictl pull`")
}

func hasImages(path string) bool { return decompressorFor(path) != nil || isList(path) }

func unreadConfiguration(dir datadir.Dir, runtime config.Runtime) []health.Problem {
	main, dropInDir, certs := etc(dir, "config.toml"), etc(dir, "config.toml.d"), etc(dir, "certs.d")
	dropIns := DropInFiles(dir)
	if runtime.Socket != "" {
		return ignored.Files(dropIns, "with container-runtime-endpoint it runs no containerd",
			"move the settings to that runtime's own configuration")
	}
	strays := ignored.Where(slices.Concat(ignored.List(etc(dir, "")), ignored.Walk(dropInDir)), func(path string) bool {
		meant := filepath.Dir(path) != etc(dir, "") || strings.Contains(filepath.Base(path), "toml") ||
			strings.HasSuffix(path, ".d")
		return meant && path != main && path != dropInDir && path != certs &&
			!slices.Contains(dropIns, path) && !imported(path, dropIns)
	})
	hosts := ignored.Where(ignored.Walk(certs), func(path string) bool {
		inPlace := filepath.Dir(filepath.Dir(path)) == certs && filepath.Base(path) == "hosts.toml"
		return !inPlace && slices.Contains([]string{".toml", ".yaml", ".yml"}, filepath.Ext(path))
	})
	problems := slices.Concat(
		ignored.Files(strays, "additions to containerd's configuration are named "+dropInDir+"/*.toml",
			"move the settings there"),
		ignored.Files(hosts, "a registry's settings are named "+certs+"/REGISTRY/hosts.toml", "rename it"))
	if isEdited(main) {
		problems = append(problems, health.New(ignored.FileCode,
			"%s was changed by hand, and the next start overwrites it", main).
			Fix("put your settings in %s/NAME.toml, and restart skerry", dropInDir))
	}
	return problems
}

// imported reports whether a drop-in names the file, as one may that imports it or passes it to a runtime.
func imported(path string, dropIns []string) bool {
	name := filepath.Base(path)
	return !slices.Contains(k3sNames, name) && mention(dropIns, regexp.QuoteMeta("/"+name))
}
