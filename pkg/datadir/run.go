package datadir

import (
	"os"
	"syscall"
)

// PrepareRun lets containers that are not root get to their files: whatever the caller's umask, and through RunDir,
// which a private directory in it would otherwise make private too.
func PrepareRun() {
	syscall.Umask(0o022)
	if os.MkdirAll(RunDir, 0o711) == nil {
		_ = os.Chmod(RunDir, 0o711) // Whoever may not is told so by the checks at the start.
	}
}
