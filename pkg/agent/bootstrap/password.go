package bootstrap

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/pki"
)

// minPassword is the shortest that a server accepts.
const minPassword = 16

var passwordFile = datadir.NodePassword

// NodePassword returns the password that ties this machine to its node's name. One that is missing
// or cut short is restored from the node's copy or, without a copy, made anew.
func NodePassword(dir datadir.Dir) (config.Secret, error) {
	content, err := os.ReadFile(passwordFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", unusablePassword(err)
	}
	// A power cut can leave zeroes in place of a file's content.
	found, password := strings.TrimSpace(strings.Trim(string(content), "\x00")), storedIdentity(dir).Password
	cutShort := len(found) < minPassword || len(found) < len(password) && strings.HasPrefix(password, found)
	if !cutShort {
		return config.Secret(found), nil
	}
	if password == "" {
		password = pki.NewPassword().Reveal()
	}
	if err := atomicfile.Write(passwordFile, []byte(password+"\n"), 0o600); err != nil {
		return "", unusablePassword(err)
	}
	return config.Secret(password), nil
}

func unusablePassword(err error) error {
	return health.New(datadir.Unusable, "cannot keep the node password: %v", err).
		Fix("check that %s is a file on a disk that has room and can be written", passwordFile)
}
