package datastore

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/pki"
)

// RetiredTokensName is the file under server/ with the tokens that the server had before, oldest
// first. They open the snapshots of their time.
const RetiredTokensName = "retired-tokens"

// WriteToken stores a token where only root can read it.
func WriteToken(path string, token config.Secret) error {
	return atomicfile.Write(path, []byte(token.Reveal()+"\n"), 0o600)
}

// SaveToken makes token the server's own, and retires the one that it replaces.
func SaveToken(dir datadir.Dir, token pki.Token) error {
	for _, old := range SavedTokens(dir) {
		if old.CAHash != "" && old != token {
			if err := RetireToken(dir, old); err != nil {
				return err
			}
		}
	}
	if err := WriteToken(dir.Server("token"), token.Full()); err != nil {
		return err
	}
	return WriteToken(dir.Server("node-token"), token.Full())
}

// RetireToken adds a token to the retired ones, as the newest.
func RetireToken(dir datadir.Dir, token pki.Token) error {
	path, line := dir.Server(RetiredTokensName), token.Full().Reveal()
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	lines := slices.DeleteFunc(strings.Split(string(content), "\n"), func(old string) bool { return old == line || old == "" })
	return WriteToken(path, config.Secret(strings.Join(append(lines, line), "\n")))
}

// SavedTokens returns what can be read of the server's token and of its copy.
func SavedTokens(dir datadir.Dir) (tokens []pki.Token) {
	for _, name := range []string{"token", "node-token"} {
		if token, err := pki.LoadToken("", dir.Server(name)); err == nil && !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// KnownTokens returns every token that the server has had, newest first.
func KnownTokens(dir datadir.Dir) []pki.Token {
	tokens := SavedTokens(dir)
	content, _ := os.ReadFile(dir.Server(RetiredTokensName)) // Most servers have none.
	for _, line := range slices.Backward(strings.Split(string(content), "\n")) {
		if token, err := pki.ParseToken(config.Secret(line)); err == nil {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// HandedOver returns the token of an encrypted bundle if the server still has that cluster's client CA.
func HandedOver(dir datadir.Dir, encrypted []byte) (pki.Token, bool) {
	signing, _ := os.ReadFile(dir.Server("tls", "signing-client-ca.key")) // It is another only during a rotation.
	password, known := pki.CurrentPassword(encrypted, ClientCAKey(dir), signing)
	return pki.Token{Password: password}, known
}

// EpochFile holds the stage of a rotation of the CAs for which the server's files have been readied.
func EpochFile(dir datadir.Dir) string { return dir.Server("ca-epoch") }

// ReadyFor returns what EpochFile holds.
func ReadyFor(dir datadir.Dir) pki.Epoch {
	content, _ := os.ReadFile(EpochFile(dir)) // Most clusters have had no rotation.
	return pki.Epoch(strings.TrimSpace(string(content)))
}

// HasRotated reports whether the server has been through a rotation of the CAs.
func HasRotated(dir datadir.Dir) bool { return exists(EpochFile(dir)) }

// ClientCAKey returns the server's copy of the client CA's key, or nil.
func ClientCAKey(dir datadir.Dir) []byte {
	key, _ := os.ReadFile(dir.Server("tls", "client-ca.key")) // Without it, nothing is handed over.
	return key
}

// ClusterID returns the CA hash of the server's cluster, or "" if its files do not tell.
func ClusterID(dir datadir.Dir) string {
	for _, token := range SavedTokens(dir) {
		if token.CAHash != "" {
			return token.CAHash
		}
	}
	return ""
}

// HadCluster reports whether the server has been part of a cluster, whatever has become of its
// datastore. Each of these files is written only once the datastore holds the cluster.
func HadCluster(dir datadir.Dir) bool {
	return ClusterID(dir) != "" || exists(dir.Server("tls", "server-ca.crt")) || exists(dir.Server("version.json"))
}
