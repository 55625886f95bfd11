// Package netcheck is the program in the pods of `skerry doctor --connectivity`. The built-in
// CoreDNS image carries it, so the test needs no registry and a node's start imports nothing more.
package netcheck

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// Command is the first argument with which the image's program becomes this one.
const Command = "netcheck"

// Main runs `serve PORT`, `wait` or `ask`, and returns the exit status. ask reads a list of
// Questions in JSON, and prints for each why it failed, or an empty text.
func Main(args []string) int {
	var err error
	switch {
	case len(args) == 2 && args[0] == "serve":
		err = Serve(":" + args[1])
	case len(args) == 1 && args[0] == "wait":
		awaitSignal()
	case len(args) == 1 && args[0] == "ask":
		err = answer(os.Stdin, os.Stdout)
	default:
		err = errors.New("usage: netcheck serve PORT | wait | ask")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func answer(in io.Reader, out io.Writer) error {
	var questions []Question
	if err := json.NewDecoder(in).Decode(&questions); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(AskAll(questions))
}
