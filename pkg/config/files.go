package config

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
)

const maxFileSize = 1 << 20

var tooLarge = health.New(codeFile, "the file is larger than 1 MiB").Fix("check that it is the file that you mean")

// readFiles returns the entries of the main file and then of its drop-ins, and the files read.
func readFiles(path string, named bool, r *report) (entries []entry, read []string) {
	paths := append([]string{path}, dropIns(path+".d", r)...)
	for _, file := range paths {
		content, err := readLimited(file)
		at := origin{source: file}
		switch {
		case errors.Is(err, fs.ErrNotExist) && file == path:
			if named && len(paths) == 1 {
				r.fail(at, health.New(codeFile, "no such file, and no drop-ins in %s.d", path).Fix("create it, or correct the path"))
			}
		case err != nil:
			r.fail(at, unreadable(err))
		case len(content) > maxFileSize:
			r.fail(at, tooLarge)
		default:
			entries = append(entries, parseFile(file, content, r)...)
			read = append(read, file)
		}
	}
	return entries, read
}

func dropIns(dir string, r *report) []string {
	listing, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.fail(origin{source: dir}, unreadable(err))
	}
	var paths []string
	for _, file := range listing {
		extension := strings.ToLower(filepath.Ext(file.Name()))
		// Editors and archivers leave dotfiles such as .#a.yaml and ._a.yaml.
		if !file.IsDir() && !strings.HasPrefix(file.Name(), ".") && (extension == ".yaml" || extension == ".yml") {
			paths = append(paths, filepath.Join(dir, file.Name()))
		}
	}
	return paths
}

func readLimited(path string) ([]byte, error) {
	return atomicfile.ReadStart(path, maxFileSize+1)
}

func unreadable(err error) health.Problem {
	problem := health.New(codeFile, "cannot be read: %v", withoutPath(err))
	if errors.Is(err, fs.ErrPermission) {
		return problem.Fix("run as a user who may read it")
	}
	return problem.Fix("check the path")
}

// decodeText returns the lines of UTF-8 or UTF-16 text, whatever ends them.
func decodeText(content []byte) []string {
	var fallback transform.Transformer = transform.Nop
	if len(content) >= 2 && (content[0] == 0) != (content[1] == 0) {
		order := unicode.LittleEndian
		if content[0] == 0 {
			order = unicode.BigEndian
		}
		fallback = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder()
	}
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(fallback), content); err == nil {
		content = decoded
	}
	// Bytes of an older encoding do no harm in a comment. In a value, the mark is refused.
	content = bytes.ToValidUTF8(content, []byte(string(utf8.RuneError)))
	// Text copied from a web page brings no-break spaces; files joined with cat bring further marks.
	clean := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\ufeff", "", "\u200b", "")
	lines := strings.Split(clean.Replace(string(content)), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " \t")
	}
	return lines
}
