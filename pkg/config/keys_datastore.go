package config

import "time"

const maxRetention = 10000

var datastoreKeys = forServers([]*key{
	{
		name: "datastore-endpoint", secret: true, derived: "SQLite, or embedded etcd", usage: "URL of a PostgreSQL or MySQL database, or of etcd's members",
		differs: "NATS and a SQLite file of your choice are refused.",
		value:   one(parseDatastoreEndpoint, func(c *Config) *Secret { return &c.Control.Datastore.Endpoint }),
	},
	{
		name: "datastore-cafile", usage: "certificate authority (CA) that the datastore's certificate must come from",
		value: one(parsePath, func(c *Config) *string { return &c.Control.Datastore.CAFile }),
	},
	{
		name: "datastore-certfile", usage: "client certificate for the datastore",
		value: one(parsePath, func(c *Config) *string { return &c.Control.Datastore.CertFile }),
	},
	{
		name: "datastore-keyfile", usage: "its private key",
		value: one(parsePath, func(c *Config) *string { return &c.Control.Datastore.KeyFile }),
	},
	{
		name: "cluster-init", usage: "use embedded etcd, so that other servers can join; it takes over a SQLite cluster",
		value: toggle(func(c *Config) *bool { return &c.Control.Datastore.ClusterInit }),
	},
	{
		name: "cluster-reset", usage: "become the only member of embedded etcd, and exit",
		value: toggle(func(c *Config) *bool { return &c.Control.Datastore.Reset }),
	},
	{
		name: "cluster-reset-restore-path", usage: "snapshot that cluster-reset restores",
		value: one(verbatim[string], func(c *Config) *string { return &c.Control.Datastore.RestorePath }),
	},
	{
		name: "etcd-arg", usage: "flag for embedded etcd, as name=value",
		differs: "Only flags that tune it are taken.",
		value:   many(list, parseEtcdArg, func(c *Config) *[]Arg { return &c.Control.Datastore.EtcdArgs }),
	},
	{
		name: "etcd-expose-metrics", usage: "serve embedded etcd's metrics on port 2381 of the node's address",
		value: toggle(func(c *Config) *bool { return &c.Control.Datastore.ExposeMetrics }),
	},
	{
		name: "secrets-encryption", fallback: "true", usage: "encrypt Secrets in the datastore",
		differs: "On by default, in existing clusters too. A cluster that encrypts goes on doing so.",
		value:   toggle(func(c *Config) *bool { return &c.Control.EncryptSecrets }),
	},
	{
		name: "secrets-encryption-provider", fallback: string(AESCBC), usage: "cipher of new keys: aescbc or secretbox",
		value: one(oneOf(AESCBC, Secretbox), func(c *Config) *Cipher { return &c.Control.Cipher }),
	},
	{
		name: "certificate-lifetime", fallback: "8760h", usage: "how long the certificates that this server issues last",
		differs: "New.",
		value:   one(lasting(30*time.Second, 87600*time.Hour), func(c *Config) *time.Duration { return &c.Control.CertLifetime }),
	},
})

var snapshotKeys = forServers([]*key{
	{
		name: "etcd-disable-snapshots", usage: "take no snapshots on a schedule",
		value: toggle(func(c *Config) *bool { return &c.Control.Snapshots.Disabled }),
	},
	{
		name: "etcd-snapshot-schedule-cron", fallback: "0 */12 * * *", usage: "when snapshots are taken",
		differs: "SQLite has snapshots too.",
		value:   one(parseSchedule, func(c *Config) *string { return &c.Control.Snapshots.Schedule }),
	},
	{
		name: "etcd-snapshot-name", fallback: "etcd-snapshot", usage: "first part of a scheduled snapshot's name",
		value: one(ParseSnapshotName, func(c *Config) *string { return &c.Control.Snapshots.Name }),
	},
	{
		name: "etcd-snapshot-dir", derived: "server/db/snapshots in data-dir", usage: "directory for snapshots",
		value: one(parsePath, func(c *Config) *string { return &c.Control.Snapshots.Dir }),
	},
	{
		name: "etcd-snapshot-retention", fallback: "5",
		usage: "how many snapshots of one name and server the directory keeps",
		value: one(between(1, maxRetention), func(c *Config) *int { return &c.Control.Snapshots.Retention }),
	},
	{
		name: "etcd-s3", usage: "keep snapshots in S3 too",
		value: toggle(func(c *Config) *bool { return &c.Control.Snapshots.S3.Enabled }),
	},
	{
		name: "etcd-s3-endpoint", usage: "host of the S3 service",
		differs: "It has no default.",
		value:   one(parseS3Endpoint, func(c *Config) *string { return &c.Control.Snapshots.S3.Endpoint }),
	},
	{
		name: "etcd-s3-region", fallback: "us-east-1", usage: "the bucket's region",
		value: one(parseWord, func(c *Config) *string { return &c.Control.Snapshots.S3.Region }),
	},
	{
		name: "etcd-s3-bucket", usage: "the bucket, which must exist",
		value: one(parseWord, func(c *Config) *string { return &c.Control.Snapshots.S3.Bucket }),
	},
	{
		name: "etcd-s3-folder", usage: "directory in the bucket",
		value: one(verbatim[string], func(c *Config) *string { return &c.Control.Snapshots.S3.Folder }),
	},
	{
		name: "etcd-s3-access-key", secret: true, derived: "$AWS_ACCESS_KEY_ID", usage: "access key for S3",
		differs: "Required: no cloud's metadata service is asked.",
		value:   one(verbatim[Secret], func(c *Config) *Secret { return &c.Control.Snapshots.S3.AccessKey }),
	},
	{
		name: "etcd-s3-secret-key", secret: true, derived: "$AWS_SECRET_ACCESS_KEY", usage: "its secret",
		value: one(verbatim[Secret], func(c *Config) *Secret { return &c.Control.Snapshots.S3.SecretKey }),
	},
	{
		name: "etcd-s3-session-token", secret: true, derived: "$AWS_SESSION_TOKEN", usage: "its session token",
		value: one(verbatim[Secret], func(c *Config) *Secret { return &c.Control.Snapshots.S3.SessionToken }),
	},
	{
		name: "etcd-s3-endpoint-ca", usage: "CA of the S3 service's certificate",
		value: one(parsePath, func(c *Config) *string { return &c.Control.Snapshots.S3.CAFile }),
	},
	{
		name: "etcd-s3-skip-ssl-verify", usage: "accept any certificate from S3",
		value: toggle(func(c *Config) *bool { return &c.Control.Snapshots.S3.SkipVerify }),
	},
	{
		name: "etcd-s3-insecure", usage: "speak plain HTTP to S3",
		value: toggle(func(c *Config) *bool { return &c.Control.Snapshots.S3.Insecure }),
	},
	{
		name: "etcd-s3-bucket-lookup-type", fallback: string(LookupAuto), usage: "auto, dns or path",
		value: one(oneOf(LookupAuto, LookupDNS, LookupPath), func(c *Config) *BucketLookup { return &c.Control.Snapshots.S3.Lookup }),
	},
	{
		name: "etcd-s3-proxy", secret: true, usage: "URL of a proxy for S3",
		value: one(parseProxy, func(c *Config) *Secret { return &c.Control.Snapshots.S3.Proxy }),
	},
	{
		name: "etcd-s3-retention", derived: "etcd-snapshot-retention", usage: "how many snapshots of one name and server the bucket keeps",
		value: one(between(1, maxRetention), func(c *Config) *int { return &c.Control.Snapshots.S3.Retention }),
	},
	{
		name: "etcd-s3-timeout", fallback: "5m", usage: "limit of one exchange with S3",
		value: one(lasting(time.Second, 24*time.Hour), func(c *Config) *time.Duration { return &c.Control.Snapshots.S3.Timeout }),
	},
})
