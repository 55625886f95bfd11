package process

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"skerry/pkg/agent/kubelet"

	"skerry/pkg/upstream/node"
)

// checkpoints are the files in which the kubelet notes what it has given to pods. It works each out
// anew if it is missing, but exits over most if they are damaged.
var checkpoints = []string{"*_state", "pods/*/userns"}

// deviceCheckpoint stays in the default directory whatever root-dir says.
const deviceCheckpoint = "device-plugins/kubelet_internal_checkpoint"

func setAsideDamagedCheckpoints(s kubelet.Spec, log *slog.Logger) error {
	return errors.Join(setAsideDamaged(kubelet.RootDir(s.Node), checkpoints, log),
		setAsideDamaged(kubelet.DefaultRootDir, []string{deviceCheckpoint}, log))
}

func setAsideDamaged(root string, patterns []string, log *slog.Logger) error {
	var errs []error
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS(root), pattern)
		errs = append(errs, err)
		for _, name := range names {
			path := filepath.Join(root, name)
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
				continue
			}
			content, damage := os.ReadFile(path)
			if damage == nil {
				damage = node.VerifyKubeletCheckpoint(filepath.Base(name), content)
			}
			if damage != nil {
				log.Warn(fmt.Sprintf("%s is damaged (%v), and is set aside; the kubelet makes a new one", path, damage))
				errs = append(errs, os.Rename(path, path+".damaged"))
			}
		}
	}
	return errors.Join(errs...)
}
