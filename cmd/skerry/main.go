// Command skerry is Kubernetes in one binary: server, agent and the tools to use them.
package main

import (
	"os"

	"skerry/pkg/cli"
)

func main() {
	os.Exit(cli.Main(os.Args))
}
