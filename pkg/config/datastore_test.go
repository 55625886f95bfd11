package config

import (
	"strings"
	"testing"
)

func TestDatastoreEndpointsNameTheirKind(t *testing.T) {
	for endpoint, want := range map[string]DatastoreKind{
		"postgres://u:p%40@db:5432/k?sslmode=require": PostgreSQL, "postgresql:///k?host=/run/postgresql": PostgreSQL,
		"mysql://u:p@ss@tcp(db:3306)/k": MySQL, "https://a:2379,https://[fd00::1]:2379": ExternalEtcd,
	} {
		if got, _ := (setup{yaml: "datastore-endpoint: '" + endpoint + "'"}).mustLoad(t).Config.Control.Datastore.EndpointKind(); got != want {
			t.Errorf("%s is %q", endpoint, got)
		}
	}
}

func TestDatastoreKeysThatCannotWorkAreRefused(t *testing.T) {
	const s3 = "etcd-s3: true\netcd-s3-bucket: b\n"
	for yaml, want := range map[string]string{
		"datastore-endpoint: mysql://u:p@db:3306/k":             `tcp\(HOST:3306\)`,
		"datastore-endpoint: postgres://":                       `HOST:5432`,
		"datastore-endpoint: https://a:2379,b:2379":             `etcd's members`,
		"datastore-endpoint: postgres://db\ncluster-init: true": `:2: cluster-init .*remove one`,
		"datastore-certfile: /a":                                `go together`,
		"cluster-reset-restore-path: /a":                        `skerry snapshot restore`,
		"etcd-arg: listen-client-urls=http://0.0.0.0:2379":      `one of election-timeout`,
		"etcd-snapshot-name: ../a":                              `letters, digits`,
		"etcd-snapshot-retention: 0":                            `from 1 to`,
		"etcd-snapshot-schedule-cron: 0 0 30 2 *":               `a time that comes`,
		"etcd-snapshot-schedule-cron: TZ=UTC":                   `five fields`,
		"certificate-lifetime: 365":                             `with its unit`,
		s3 + "etcd-s3-access-key: a\netcd-s3-secret-key: b":     `needs an endpoint`,
		s3 + "etcd-s3-endpoint: s3.test":                        `needs credentials`,
		"etcd-s3-endpoint: http://s3.test":                      `etcd-s3-insecure`,
	} {
		setup{yaml: yaml}.refused(t, want)
	}
}

func TestServersThatDisagreeAreToldWhere(t *testing.T) {
	cluster := setup{yaml: "disable: [a, b]"}.mustLoad(t).Config.Cluster
	if err := (setup{yaml: "disable: [b, a]"}).mustLoad(t).Config.Cluster.CheckSame(cluster); err != nil {
		t.Error(err)
	}
	err := setup{yaml: "disable: [a, b]\nflannel-backend: host-gw"}.mustLoad(t).Config.Cluster.CheckSame(cluster)
	if err == nil || !strings.HasPrefix(err.Error(), `flannel-backend is "host-gw" here and "vxlan" in the cluster;`) {
		t.Error(err)
	}
}
