package main

import (
	"fmt"
	"strings"

	"skerry/pkg/lifecycle/inits"
	_ "skerry/pkg/lifecycle/inits/testdata/second.v1"
	_ "skerry/pkg/lifecycle/inits/testdata/unused"
)

func main() {
	fmt.Print("main ")
	for range 2 {
		inits.Run(func(path string) bool {
			return strings.HasSuffix(path, "/first") || strings.HasSuffix(path, "/second.v1")
		})
	}
}
