// Package datastore keeps what skerry itself stores beside Kubernetes's objects: the cluster's
// authorities, sealed with the token, its settings, and the roster of its servers. It also knows the
// files of the local datastores.
package datastore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/pkg/upstream/storage"
)

const (
	// AuthoritiesKey holds the sealed pki.Bundle.
	AuthoritiesKey = "/skerry/authorities"
	settingsKey    = "/skerry/settings"
)

// Store is a datastore's keys. The revision of a missing key is 0, and Put fails unless the key is
// still at the revision that it is given.
type Store interface {
	Get(ctx context.Context, key string) (value []byte, revision int64, err error)
	Put(ctx context.Context, key string, value []byte, revision int64) error
}

// Authorities opens the cluster's authorities, or makes them in an empty datastore. The token is
// the configured one, else the one in tokenFile, else new; its full form ends up in tokenFile.
func Authorities(ctx context.Context, store Store, token pki.Token, tokenFile string) (pki.Bundle, pki.Token, error) {
	sealed, _, err := store.Get(ctx, AuthoritiesKey)
	if err != nil {
		return pki.Bundle{}, token, fmt.Errorf("read the authorities: %w", err)
	}
	if token.Password == "" {
		if token, err = savedToken(tokenFile, sealed != nil); err != nil {
			return pki.Bundle{}, token, err
		}
	}
	var bundle pki.Bundle
	if sealed == nil {
		// Of two servers that start at once, one makes the authorities and the other takes them.
		if bundle, err = create(ctx, store, token, tokenFile); errors.Is(err, storage.ErrConflict) {
			return Authorities(ctx, store, token, tokenFile)
		}
	} else {
		bundle, err = open(sealed, token, tokenFile)
	}
	if err != nil {
		return bundle, token, err
	}
	token.CAHash, token.User = pki.HashCA(bundle.Server.Cert), pki.ServerUser
	return bundle, token, WriteToken(tokenFile, token.Full())
}

// WriteToken stores a token where only root can read it.
func WriteToken(path string, token config.Secret) error {
	return atomicfile.Write(path, []byte(token.Reveal()+"\n"), 0o600)
}

func savedToken(path string, clusterExists bool) (pki.Token, error) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return pki.LoadToken("", path)
	}
	if clusterExists {
		return pki.Token{}, health.New("token-missing", "the datastore holds a cluster, but its token is not in %s", path).
			Fix("restore that file or pass the token with --token; the cluster's authorities are encrypted with it")
	}
	return pki.Token{Password: pki.NewPassword()}, nil
}

func create(ctx context.Context, store Store, token pki.Token, tokenFile string) (pki.Bundle, error) {
	if token.CAHash != "" {
		return pki.Bundle{}, health.New(joinapi.WrongCA, "the token's CA hash names an existing cluster, but the datastore is empty").
			Fix("restore the datastore; or, for a new cluster, give only a password as the token and remove %s", tokenFile)
	}
	bundle, err := pki.NewBundle(time.Now())
	if err != nil {
		return bundle, err
	}
	sealed, err := bundle.Seal(token.Password)
	if err != nil {
		return bundle, err
	}
	// The password first: a crash between the two must not leave a cluster that nothing opens.
	if err := WriteToken(tokenFile, token.Password); err != nil {
		return bundle, err
	}
	return bundle, store.Put(ctx, AuthoritiesKey, sealed, 0)
}

func open(sealed []byte, token pki.Token, tokenFile string) (pki.Bundle, error) {
	bundle, err := pki.OpenBundle(sealed, token.Password)
	var problem health.Problem
	switch {
	case errors.Is(err, pki.ErrWrongPassword):
		problem = health.New(joinapi.WrongToken, "the token is not the one that this cluster was made with")
	case err == nil && token.CAHash != "" && token.CAHash != pki.HashCA(bundle.Server.Cert):
		problem = health.New(joinapi.WrongCA, "the CA hash in the token is not this cluster's")
	default:
		return bundle, err
	}
	return pki.Bundle{}, problem.Fix("give the original token, or none so that the one in %s is used", tokenFile)
}

// Settle refuses settings that the stored cluster cannot take, and records the rest.
func Settle(ctx context.Context, store Store, cluster config.Cluster) error {
	stored, revision, err := store.Get(ctx, settingsKey)
	if err != nil {
		return fmt.Errorf("read the cluster's settings: %w", err)
	}
	if stored != nil {
		var before config.Cluster
		if err := json.Unmarshal(stored, &before); err != nil {
			return fmt.Errorf("decode the cluster's settings: %w", err)
		}
		if err := cluster.CheckChange(before); err != nil {
			return err
		}
	}
	encoded, err := json.Marshal(cluster)
	if err != nil || string(encoded) == string(stored) {
		return err
	}
	return store.Put(ctx, settingsKey, encoded, revision)
}
