package main

import (
	"embed"
	"reflect"
	"strings"

	"skerry/pkg/lifecycle/inits"
)

//go:embed imports
var imports embed.FS

// ready returns a function once its package, and all that this imports, are initialised. Nothing outside the standard
// library may be called from this package in another way.
func ready[F any](function F) F {
	path := inits.PackageAt(reflect.ValueOf(function).Pointer())
	lines, _ := imports.ReadFile("imports/imports.txt") // Without it, no line is found.
	wanted := map[string]bool{}
	for line := range strings.Lines(string(lines)) {
		if strings.HasPrefix(line, path+" ") {
			for imported := range strings.FieldsSeq(line) {
				wanted[imported] = true
			}
		}
	}
	if !wanted[path] {
		panic("this binary was not made by `make build`")
	}
	inits.Run(func(path string) bool { return wanted[path] })
	return function
}
