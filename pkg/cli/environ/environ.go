// Package environ aims programs at this machine's cluster, through variables that the user has not set.
package environ

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
)

// UseAdminKubeconfig leaves kubectl to the user's own file where the server's cannot be read. It says how to get
// access if there is neither.
func UseAdminKubeconfig() error {
	file, err := os.Open(datadir.AdminKubeconfig)
	if err == nil {
		_ = file.Close() // Nothing was written.
		SetDefault("KUBECONFIG", datadir.AdminKubeconfig)
		return nil
	}
	home, _ := os.UserHomeDir() // Without a home, there is no file of the user's own.
	switch {
	case atomicfile.Exists(filepath.Join(home, ".kube", "config")):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return errors.New("you may not read " + datadir.AdminKubeconfig +
			"; use sudo, or start the server with write-kubeconfig-group and write-kubeconfig-mode 0640")
	}
	return errors.New("no server has run on this machine, and there is no ~/.kube/config; run kubectl on a server, or copy " +
		config.DefaultKubeconfig + " from one and put the server's address in it")
}

// SetDefault sets a variable that is empty.
func SetDefault(variable, value string) {
	if os.Getenv(variable) == "" {
		_ = os.Setenv(variable, value) // It fails only on a NUL, which no path has.
	}
}
