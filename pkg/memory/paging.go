package memory

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// scarce is the memory below which the programs' pages compete with each other.
const scarce = 768 * MiB

// ReadSparingly has a machine with little memory read only those pages of this program that it runs. The kernel would
// read hundreds of KiB around each, nearly all of which this process never uses, and drop useful pages for them.
func ReadSparingly() {
	if Read().Usable >= scarce {
		return
	}
	maps, _ := os.ReadFile("/proc/self/maps") // It is only a hint.
	var program string
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		var mode, offset, device, inode string
		if _, err := fmt.Sscanf(line, "%x-%x %s %s %s %s", &from, &to, &mode, &offset, &device, &inode); err != nil {
			return
		}
		if program == "" { // It comes first.
			program = inode
		}
		if inode == program {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, from, to-from, syscall.MADV_RANDOM) // As above.
		}
	}
}
