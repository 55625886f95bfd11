package lab

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// Checkout is the nearest directory above the working directory that holds the lab's source.
var Checkout = sync.OnceValue(func() string {
	dir, _ := os.Getwd() // Without one there is no checkout, which buildPrograms reports.
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "tests/lab/cmd")); err == nil {
			return dir
		}
	}
	return ""
})

// Binary is the path of the skerry under test: dist/skerry, or $SKERRY_LAB_BINARY.
func Binary() string {
	return cmp.Or(os.Getenv("SKERRY_LAB_BINARY"), filepath.Join(Checkout(), "dist/skerry"))
}

func programPath(name string) string { return filepath.Join(Checkout(), ".build/lab", name) }

// buildPrograms builds the lab's own programs, unless a script did so before it became root.
var buildPrograms = sync.OnceValue(func() error {
	if Checkout() == "" {
		return errors.New("the lab must be run from inside skerry's checkout")
	}
	if os.Getenv("SKERRY_LAB_PREBUILT") != "" {
		return nil
	}
	cmd := exec.Command("go", "build", "-ldflags=-s", "-o", programPath("")+"/", "./tests/lab/cmd/...")
	cmd.Dir, cmd.Env = Checkout(), append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	return commandError(cmd.Args, err, string(out))
})

// hostPrograms lists what every host has in /usr/local/bin. A lab of networks alone needs no skerry.
func hostPrograms() map[string]string {
	programs := map[string]string{"probe": programPath("probe")}
	if _, err := os.Stat(Binary()); err == nil {
		programs["skerry"] = Binary()
	}
	return programs
}
