package datadir

import "os"

// OpenRunDir lets containers that are not root pass through RunDir, which a private directory in it would otherwise
// make private too.
func OpenRunDir() error {
	if err := os.MkdirAll(RunDir, 0o711); err != nil {
		return err
	}
	return os.Chmod(RunDir, 0o711)
}
