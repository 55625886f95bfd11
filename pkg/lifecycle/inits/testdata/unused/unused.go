package unused

import "fmt"

func init() { fmt.Print("unused ") }
