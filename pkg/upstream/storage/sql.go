package storage

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/k3s-io/kine/pkg/drivers/mysql"
	"github.com/k3s-io/kine/pkg/drivers/pgsql"
	kinetls "github.com/k3s-io/kine/pkg/tls"
	"github.com/sirupsen/logrus"

	"skerry/pkg/config"
)

const (
	// kine itself would try for five minutes, and say why only in its log.
	connectLimit = 10 * time.Second
	// sharedPollInterval is how soon a watch sees what another server wrote.
	sharedPollInterval = 500 * time.Millisecond
)

// OpenSQL connects to a PostgreSQL or MySQL server, and makes the database and its table if they are
// missing. The connection lasts until ctx ends. No error holds the endpoint's password.
func OpenSQL(ctx context.Context, endpoint config.Secret, files TLSFiles) (store *Kine, err error) {
	scheme, source, _ := strings.Cut(endpoint.Reveal(), "://")
	open, cfg := pgsql.New, kineConfig(verified(scheme, source, files))
	if scheme == "mysql" {
		open = mysql.New
	}
	cfg.BackendTLSConfig = kinetls.Config{CAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}
	cfg.PollInterval = sharedPollInterval

	complaints := kineComplaints()
	complaints.last.Store(new("it does not answer"))
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
			err = errors.New(withoutPassword(strings.Join(strings.Fields(err.Error()), " "), source))
		}
	}()
	opened, connected := make(chan error, 1), &Kine{}
	go func() {
		_, backend, err := open(ctx, &sync.WaitGroup{}, cfg)
		if err == nil {
			err = backend.Start(ctx)
		}
		if err == nil {
			connected.backend, err = newOrdered(ctx, backend)
		}
		opened <- err
	}()
	select {
	case err := <-opened:
		return connected, err
	case <-time.After(connectLimit):
		return nil, errors.New(strings.TrimPrefix(*complaints.last.Load(), "Failed to ping database connection: "))
	}
}

func withoutPassword(text, source string) string {
	_, password, _ := strings.Cut(source[:max(0, strings.LastIndex(source, "@"))], ":")
	decoded, _ := url.PathUnescape(password) // What cannot be decoded has only one form.
	for _, secret := range []string{password, decoded} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, config.Masked)
		}
	}
	return text
}

// lastError is a hook that remembers what kine last complained of.
type lastError struct{ last atomic.Pointer[string] }

var kineComplaints = sync.OnceValue(func() *lastError {
	hook := &lastError{}
	logrus.AddHook(hook)
	return hook
})

func (*lastError) Levels() []logrus.Level { return []logrus.Level{logrus.ErrorLevel} }

func (h *lastError) Fire(entry *logrus.Entry) error {
	h.last.Store(new(entry.Message))
	return nil
}
