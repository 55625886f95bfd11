package screen

import (
	"strings"
	"testing"
)

func TestColoursDoNotShiftColumnsAndTextCannotSetThem(t *testing.T) {
	rows := [][]Cell{{Bad.Of("a"), Text("1")}, {Text("\x1b[2J"), Text("2\n")}}
	for colour, want := range map[bool]string{false: "a     1\n [2J  2\n", true: "\x1b[31ma\x1b[0m     1\n [2J  2\n"} {
		var out strings.Builder
		if (Screen{Out: &out, Colour: colour}).Table("", rows); out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	}
}
