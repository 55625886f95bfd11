// Command machine is the lab's helper: process 1 of each host, and the sweeper that outlives a lab.
// Both end when their standard input does.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"

	"skerry/tests/lab/machine"
)

// Others enter a host through /proc/PID/ns, which shows the namespaces of the main thread.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	description := []byte(os.Getenv("DESCRIPTION"))
	switch {
	case len(args) == 2 && args[0] == "init":
		var spec machine.Spec
		if err := json.Unmarshal(description, &spec); err != nil {
			return err
		}
		return machine.Init(spec, os.Stdin, os.Stdout)
	case len(args) == 2 && args[0] == "sweep":
		var site machine.Site
		if err := json.Unmarshal(description, &site); err != nil {
			return err
		}
		return machine.Sweep(site, os.Stdin)
	}
	return errors.New("only the lab starts this program")
}
