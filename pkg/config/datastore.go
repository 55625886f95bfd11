package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"skerry/pkg/health"
)

// Datastore says where a server keeps the cluster.
type Datastore struct {
	Endpoint                  Secret // empty means on this server
	CAFile, CertFile, KeyFile string
	ClusterInit               bool
	Reset                     bool   // cluster-reset
	RestorePath               string // a file, or the name of a snapshot
	EtcdArgs                  []Arg
	ExposeMetrics             bool
}

// DatastoreKind is a kind of datastore, named for people.
type DatastoreKind string

// The datastores.
const (
	SQLite       DatastoreKind = "SQLite"
	EmbeddedEtcd DatastoreKind = "embedded etcd"
	ExternalEtcd DatastoreKind = "external etcd"
	PostgreSQL   DatastoreKind = "PostgreSQL"
	MySQL        DatastoreKind = "MySQL"
)

// Shared reports whether several servers may use one datastore of this kind.
func (k DatastoreKind) Shared() bool { return k != SQLite }

// Local reports whether the data is in the server's own directory.
func (k DatastoreKind) Local() bool { return k == SQLite || k == EmbeddedEtcd }

// EndpointKind returns the kind that Endpoint names, if any.
func (d Datastore) EndpointKind() (DatastoreKind, bool) {
	scheme, _, found := strings.Cut(d.Endpoint.Reveal(), "://")
	kind, known := map[string]DatastoreKind{
		"postgres": PostgreSQL, "postgresql": PostgreSQL, "mysql": MySQL, "http": ExternalEtcd, "https": ExternalEtcd,
	}[scheme]
	return kind, found && known
}

// Snapshots says when snapshots are taken, and where they are kept.
type Snapshots struct {
	Disabled  bool
	Name      string
	Dir       string // empty means server/db/snapshots
	Schedule  string
	Retention int
	S3        S3
}

// S3 is a bucket that keeps snapshots.
type S3 struct {
	Enabled                            bool
	Endpoint                           string // host or host:port
	Region, Bucket, Folder             string
	CAFile                             string
	Insecure, SkipVerify               bool
	Lookup                             BucketLookup
	AccessKey, SecretKey, SessionToken Secret
	Proxy                              Secret
	Retention                          int
	Timeout                            time.Duration
}

// BucketLookup says whether a bucket's name goes in the host or in the path.
type BucketLookup string

// The values of etcd-s3-bucket-lookup-type.
const (
	LookupAuto BucketLookup = "auto"
	LookupDNS  BucketLookup = "dns"
	LookupPath BucketLookup = "path"
)

// Cipher is how Secrets are encrypted in the datastore.
type Cipher string

// The values of secrets-encryption-provider.
const (
	AESCBC    Cipher = "aescbc"
	Secretbox Cipher = "secretbox"
)

var mysqlEndpoint = regexp.MustCompile(`^mysql://(.*@)?(tcp|unix)\([^()]+\)/`)

func parseDatastoreEndpoint(text string) (Secret, error) {
	hasHost := func(text string) bool {
		u, err := url.Parse(text)
		return err == nil && (u.Host != "" || u.Query().Has("host"))
	}
	switch kind, _ := (Datastore{Endpoint: Secret(text)}).EndpointKind(); {
	case kind == PostgreSQL && !hasHost(text):
		return "", errors.New("write postgres://USER:PASSWORD@HOST:5432/DATABASE, with signs in the password percent-encoded")
	case kind == MySQL && !mysqlEndpoint.MatchString(text):
		return "", errors.New("write mysql://USER:PASSWORD@tcp(HOST:3306)/DATABASE")
	case kind == ExternalEtcd && slices.ContainsFunc(strings.Split(text, ","), func(one string) bool {
		return !hasHost(one) || strings.Contains(one, "@") || !strings.HasPrefix(one, "http")
	}):
		return "", errors.New("write etcd's members as https://HOST:2379,https://HOST:2379, with no user or password")
	case kind == "":
		return "", errors.New("write a URL that starts with postgres://, mysql:// or https://, or remove the key for SQLite")
	}
	return Secret(text), nil
}

// The other flags of etcd decide its membership, its addresses and its files, which skerry does.
var etcdFlags = []string{
	"election-timeout", "heartbeat-interval", "log-level", "max-request-bytes", "max-snapshots", "max-wals", "metrics",
	"quota-backend-bytes", "snapshot-count",
}

func parseEtcdArg(text string) (Arg, error) {
	arg, err := parseArg(text)
	if err == nil && (arg.Merge != Replace || !slices.Contains(etcdFlags, arg.Name)) {
		return arg, fmt.Errorf("write name=value, for one of %s", strings.Join(etcdFlags, ", "))
	}
	return arg, err
}

var snapshotName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)

// ParseSnapshotName checks the first part of a snapshot's name.
func ParseSnapshotName(text string) (string, error) {
	if !snapshotName.MatchString(text) {
		return "", errors.New("use up to 64 letters, digits and -_., starting with a letter or digit")
	}
	return text, nil
}

func parseSchedule(text string) (string, error) {
	// The parser panics on a time zone that nothing follows.
	if strings.Contains(text, " ") || strings.HasPrefix(text, "@") {
		if schedule, err := cron.ParseStandard(text); err == nil && !schedule.Next(time.Now()).IsZero() {
			return text, nil
		}
	}
	return "", errors.New(`write cron's five fields for a time that comes, such as "0 */12 * * *", or "@every 6h"`)
}

func lasting(least, most time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf("write a time with its unit, from %v to %.0fh", least, most.Hours())
		}
		return d, nil
	}
}

func parseS3Endpoint(text string) (string, error) {
	host := strings.TrimSuffix(strings.TrimPrefix(text, "https://"), "/")
	if u, err := url.Parse("https://" + host); err != nil || u.Host != host || u.Hostname() == "" {
		return "", errors.New("write HOST or HOST:PORT; for plain HTTP, set etcd-s3-insecure")
	}
	return host, nil
}

func parseProxy(text string) (Secret, error) {
	if u, err := url.Parse(text); err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) {
		return "", errors.New("write http://HOST:PORT")
	}
	return Secret(text), nil
}

func (l *loader) checkDatastore() {
	store, snapshots := l.config.Control.Datastore, &l.config.Control.Snapshots
	conflict := func(key, cause, remedy string) {
		l.fail(l.where(key), health.New(codeConflict, "%s %s", key, cause).Fix("%s", remedy))
	}
	external := l.isSet("datastore-endpoint")
	if external && store.ClusterInit {
		conflict("cluster-init", "asks for embedded etcd, but datastore-endpoint names another datastore", "remove one of them")
	}
	if external && store.Reset {
		conflict("cluster-reset", "cannot reset the datastore of datastore-endpoint", "use that database's own tools")
	}
	if store.RestorePath != "" && !store.Reset {
		conflict("cluster-reset-restore-path", "has no effect without cluster-reset", "run `skerry snapshot restore` instead")
	}
	if (store.CertFile == "") != (store.KeyFile == "") {
		l.fail(l.where("datastore-certfile", "datastore-keyfile"),
			health.New(codeConflict, "datastore-certfile and datastore-keyfile go together").Fix("set both"))
	}
	if control := &l.config.Control; control.EncryptSecrets && control.OwnEncryption() {
		if control.EncryptSecrets = false; l.isSet("secrets-encryption") {
			conflict("secrets-encryption", "contradicts kube-apiserver-arg encryption-provider-config", "remove one of them")
		}
	}

	s3 := &snapshots.S3
	s3.Retention = cmp.Or(s3.Retention, snapshots.Retention)
	if !s3.Enabled {
		return
	}
	if s3.AccessKey == "" && s3.SecretKey == "" && l.in.Getenv != nil {
		s3.AccessKey, s3.SecretKey = Secret(l.in.Getenv("AWS_ACCESS_KEY_ID")), Secret(l.in.Getenv("AWS_SECRET_ACCESS_KEY"))
		s3.SessionToken = cmp.Or(s3.SessionToken, Secret(l.in.Getenv("AWS_SESSION_TOKEN")))
	}
	if !l.isSet("etcd-s3-endpoint") || !l.isSet("etcd-s3-bucket") {
		conflict("etcd-s3", "needs an endpoint and a bucket", "set etcd-s3-endpoint (for Amazon, s3.amazonaws.com) and etcd-s3-bucket")
	}
	if s3.AccessKey == "" || s3.SecretKey == "" {
		conflict("etcd-s3", "needs credentials, and asks no cloud's metadata service for them", "set etcd-s3-access-key and etcd-s3-secret-key")
	}
}

// OwnEncryption reports whether the user gives the apiserver an encryption configuration.
func (c Control) OwnEncryption() bool {
	return slices.ContainsFunc(c.APIServerArgs, func(arg Arg) bool { return arg.Name == "encryption-provider-config" })
}
