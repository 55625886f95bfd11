package health

import (
	"regexp"
	"slices"
	"strings"
)

var plainWord = regexp.MustCompile(`^([-\w@%+=:,./]+|!)$`)

// Shell joins words into a command for a remedy, and quotes those that a shell would change.
func Shell(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
