// Package untranslated keeps a process that is not kubectl from unpacking kubectl's translations,
// which takes a sixth of the time before main. It must import little, to be initialised first.
package untranslated

import (
	"os"
	"slices"
	"strings"

	"k8s.io/kubectl/pkg/util/i18n"
)

func init() {
	if !slices.ContainsFunc(os.Args[:min(2, len(os.Args))], func(arg string) bool { return strings.HasSuffix(arg, "kubectl") }) {
		_ = i18n.SetLoadTranslationsFunc(func() error { return nil }) // At worst the translations are loaded.
	}
}
