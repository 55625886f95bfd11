package first

import "fmt"

func init() { fmt.Print("first ") }
