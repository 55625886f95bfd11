package encryption

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

const (
	secretsPrefix = "/registry/secrets/"
	encryptedMark = "k8s:enc:"
	statusLimit   = time.Minute
)

// Keys is one server's part in the encryption.
type Keys struct {
	Records *datastore.Records
	Store   storage.Store
	// Admin may read the apiserver's metrics, and rewrite every Secret.
	Admin kubernetes.Interface
}

// Enable gives a cluster that has no key its first. It is for a server whose apiserver has not started.
func Enable(ctx context.Context, records *datastore.Records, cipher config.Cipher) error {
	return records.ChangeKeyring(ctx, func(cluster datastore.Cluster) (pki.Keyring, bool) {
		ring := pki.Keyring{Next: pki.NewStorageKey(cipher)}
		if len(cluster.Servers) == 1 { // Nobody else has to learn it first.
			ring = promoted(ring)
		}
		return ring, !cluster.Bundle.Keyring.Used()
	})
}

// Rotate asks the leader for a new key, unless a rotation is under way.
func (k Keys) Rotate(ctx context.Context, cipher config.Cipher) error {
	if !k.Records.Current.Get().Bundle.Keyring.Used() {
		return health.New("encryption-off", "this cluster does not encrypt Secrets").Fix("remove secrets-encryption: false, and restart a server")
	}
	return k.Records.ChangeKeyring(ctx, func(cluster datastore.Cluster) (pki.Keyring, bool) {
		ring := cluster.Bundle.Keyring
		converged := ring.Converged()
		ring.Next = pki.NewStorageKey(cipher)
		return ring, converged
	})
}

// Confirm records in the server list that this server's apiserver has loaded the keyring, and fails until it has.
func (k Keys) Confirm(ctx context.Context, self string) error {
	cluster := k.Records.Current.Get()
	want := hash(cluster.Bundle.Keyring)
	if entry, listed := cluster.Servers.Find(self); !cluster.Bundle.Keyring.Used() || !listed || entry.Keyring == want {
		return nil
	}
	metrics, err := k.Admin.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return err
	}
	if !bytes.Contains(metrics, []byte(`hash="`+want+`"`)) {
		return errors.New("the apiserver has not loaded them")
	}
	return k.Records.ChangeServer(ctx, self, func(server *datastore.Server) { server.Keyring = want })
}

// behind names the servers that have not loaded the keyring. Each step waits for all of them, because
// one that was only cut off could come back and write with a key that the others have dropped.
func behind(cluster datastore.Cluster) []string {
	var names []string
	for _, server := range cluster.Servers {
		if cluster.Bundle.Keyring.Used() && server.Keyring != hash(cluster.Bundle.Keyring) {
			names = append(names, server.Name)
		}
	}
	return names
}

// Advance takes the next step of a rotation, if there is one. It is the leader's job, and any leader
// can take it up where another left it.
func (k Keys) Advance(ctx context.Context) error {
	cluster := k.Records.Current.Get()
	ring := cluster.Bundle.Keyring
	if ring.Converged() {
		return nil
	}
	if waiting := behind(cluster); len(waiting) > 0 {
		return fmt.Errorf("it waits for %s to load them", strings.Join(waiting, ", "))
	}
	next := promoted(ring)
	if ring.Next.Name == "" {
		if err := k.rewrite(ctx, ring); err != nil {
			return err
		}
		if file, local := k.Store.(*storage.SQLite); local {
			if err := file.Scrub(ctx, secretsPrefix, encryptedMark); err != nil {
				return fmt.Errorf("drop the Secrets' earlier, clear versions: %w", err)
			}
		}
		next = pki.Keyring{Keys: ring.Keys[:1]}
	}
	return k.Records.ChangeKeyring(ctx, func(now datastore.Cluster) (pki.Keyring, bool) {
		return next, hash(now.Bundle.Keyring) == hash(ring) && len(behind(now)) == 0
	})
}

// rewrite relies on the apiserver, which stores an unchanged object again if its key is not the first.
func (k Keys) rewrite(ctx context.Context, ring pki.Keyring) error {
	secrets := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return k.Admin.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, options)
	})
	secrets.PageSize, secrets.PageBufferSize = 100, 1
	if err := secrets.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		secret := object.(*corev1.Secret)
		_, err := k.Admin.CoreV1().Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return fmt.Errorf("rewrite the Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}); err != nil {
		return err
	}
	total, current, err := k.count(ctx, ring)
	if err == nil && current < total {
		return fmt.Errorf("%d Secrets are not under the new key", total-current)
	}
	return err
}

// count looks in the datastore itself for how many Secrets there are, and how many the first key encrypts.
func (k Keys) count(ctx context.Context, ring pki.Keyring) (total, current int, err error) {
	var mark []byte
	if len(ring.Keys) > 0 {
		mark = fmt.Appendf(nil, encryptedMark+"%s:v1:%s:", ring.Keys[0].Cipher, ring.Keys[0].Name)
	}
	_, err = k.Store.Each(ctx, secretsPrefix, func(entry storage.Entry) error {
		if total++; mark != nil && bytes.HasPrefix(entry.Value, mark) {
			current++
		}
		return nil
	})
	return total, current, err
}

// Status is the state of the encryption. Its JSON form is the output of `secrets-encrypt status`.
type Status struct {
	Enabled bool          `json:"enabled"`
	Key     string        `json:"key,omitempty"`
	Cipher  config.Cipher `json:"cipher,omitempty"`
	// Rotating is true until every Secret is under Key, and the older keys are gone.
	Rotating bool `json:"rotating"`
	// Waiting names the servers that have not loaded the present keys.
	Waiting   []string `json:"waiting,omitempty"`
	Secrets   int      `json:"secrets"`
	Encrypted int      `json:"encrypted"`
}

// Status returns the state of the encryption.
func (k Keys) Status(ctx context.Context) (status Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	if err := k.Records.Refresh(ctx); err != nil {
		return status, err
	}
	cluster := k.Records.Current.Get()
	ring := cluster.Bundle.Keyring
	status = Status{Enabled: ring.Used(), Rotating: !ring.Converged(), Waiting: behind(cluster)}
	if len(ring.Keys) > 0 {
		status.Key, status.Cipher = ring.Keys[0].Name, ring.Keys[0].Cipher
	}
	status.Secrets, status.Encrypted, err = k.count(ctx, ring)
	return status, err
}
