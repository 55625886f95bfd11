package command

import (
	"strings"
	"testing"
)

func TestFlagsMayStandBeforeTheirCommand(t *testing.T) {
	for line, want := range map[string]string{
		"--debug -t x --disable=a server -v 2": "server --debug -t x --disable=a -v 2",
		"--node-name agent -c f server":        "server --node-name agent -c f",
		"--node-name server":                   "--node-name server",
		"config check --role server":           "config check --role server",
		"--unknown server":                     "--unknown server",
	} {
		got := CommandFirst(strings.Fields("skerry "+line), "server", "agent")
		if strings.Join(got[1:], " ") != want {
			t.Errorf("%s became %q", line, got)
		}
	}
}
