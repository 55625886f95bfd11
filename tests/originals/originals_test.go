// Package originals fails when upstream changes something that skerry copies, or relies on without a promise.
package originals

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"skerry/tests/lab/bounded"
)

const checkout = "../.."

// original is a part of one file of a module: a text that its code holds, or a declaration with its hash.
type original struct {
	module, file, part, hash string
}

func text(module, file, text string) original { return original{module, file, text, ""} }

// decl names a declaration as Name or Type.Method, or as (Name) for the whole group that holds it.
func decl(module, file, name, hash string) original { return original{module, file, name, hash} }

func TestUpstreamIsStillWhatSkerryReliesOn(t *testing.T) {
	// A cached result holds until a file that the test has opened changes, and no import ties it to these modules.
	if _, err := os.ReadFile(filepath.Join(checkout, "go.mod")); err != nil {
		t.Fatal(err)
	}
	dirs := map[string]string{}
	for ours, relied := range originals {
		if _, err := os.Stat(filepath.Join(checkout, ours)); err != nil {
			t.Errorf("the table is out of date: %v", err)
		}
		for _, o := range relied {
			if dirs[o.module] == "" {
				dirs[o.module] = moduleDir(t, o.module)
			}
			path := filepath.Join(dirs[o.module], o.file)
			source, err := os.ReadFile(path)
			if err == nil {
				err = o.check(source)
			}
			if err != nil {
				t.Errorf("read %s again beside %s, and then update the table: %v", ours, path, err)
			}
		}
	}
}

func TestOnlyAChangeOfTheNamedCodeCounts(t *testing.T) {
	const source = "package p\nconst (\na = 1\nb = \"name\"\n)\nfunc f() {}\nfunc (t *T) f() { g(1) }\n"
	for _, c := range []struct {
		part, from, to string
		counts         bool
	}{
		{"T.f", "{ g(1) }", "{\n// Why.\ng( 1 )\n}", false}, {"T.f", "g(1)", "g(2)", true}, {"T.f", "*T", "*U", true},
		{"f", "g(1)", "g(2)", false}, {"a", "name", "other", false}, {"a", "= 1", "= 2", true},
		{"(a)", "name", "other", true},
	} {
		hash, err := hashOf([]byte(source), c.part)
		if err != nil {
			t.Fatal(err)
		}
		err = decl("", "", c.part, hash).check([]byte(strings.Replace(source, c.from, c.to, 1)))
		if (err != nil) != c.counts {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	name := text("", "", `"name"`)
	if name.check([]byte(source)) != nil || name.check([]byte(`package p // "name"`)) == nil {
		t.Error("a text is not looked for in the code alone")
	}
}

func moduleDir(t *testing.T, module string) string {
	run := func(args ...string) string {
		out, err := bounded.Output(exec.Command("go", append(args, module)...))
		if err != nil {
			t.Fatalf("go %s: %v: %s", args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	if dir := run("list", "-m", "-f", "{{.Dir}}"); dir != "" {
		return dir
	}
	run("mod", "download") // No test imports the modules of the embedded programs.
	return run("list", "-m", "-f", "{{.Dir}}")
}

func (o original) check(source []byte) error {
	if o.hash == "" {
		if !strings.Contains(tokens(source), o.part) {
			return fmt.Errorf("%s is gone", o.part)
		}
		return nil
	}
	hash, err := hashOf(source, o.part)
	if err == nil && hash != o.hash {
		return fmt.Errorf("the hash of %s has changed from %s to %s", o.part, o.hash, hash)
	}
	return err
}

func hashOf(source []byte, name string) (string, error) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		return "", err
	}
	node := declarations(file)[name]
	if node == nil {
		return "", fmt.Errorf("%s is gone", name)
	}
	sum := sha256.Sum256([]byte(tokens(source[node.Pos()-file.FileStart : node.End()-file.FileStart])))
	return fmt.Sprintf("%x", sum[:4]), nil
}

func declarations(file *ast.File) map[string]ast.Node {
	named := map[string]ast.Node{}
	for _, declaration := range file.Decls {
		switch d := declaration.(type) {
		case *ast.FuncDecl:
			name := d.Name.Name
			if d.Recv != nil {
				name = strings.TrimPrefix(types.ExprString(d.Recv.List[0].Type), "*") + "." + name
			}
			named[name] = d
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				switch s := spec.(type) {
				case *ast.TypeSpec:
					named[s.Name.Name] = s
				case *ast.ValueSpec:
					named[s.Names[0].Name], named["("+s.Names[0].Name+")"] = s, d
				}
			}
		}
	}
	return named
}

// tokens returns code without its comments and layout, with a space after each token.
func tokens(source []byte) string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	var code strings.Builder
	for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
		if kind != token.SEMICOLON {
			code.WriteString(cmp.Or(literal, kind.String()) + " ")
		}
	}
	return code.String()
}
