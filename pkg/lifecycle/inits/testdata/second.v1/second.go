package second

import (
	"fmt"

	_ "skerry/pkg/lifecycle/inits/testdata/first"
)

var words = map[int]string{2: fmt.Sprint("second ")}

func init() { fmt.Print(words[2]) }

func init() { fmt.Print("again ") }
