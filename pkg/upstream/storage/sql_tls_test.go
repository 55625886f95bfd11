package storage

import (
	"strings"
	"testing"
)

func TestADatabaseBeyondLoopbackGetsVerifiedTLS(t *testing.T) {
	for endpoint, added := range map[string]string{
		"postgres://u:p@db.test:5432/k":                  "?sslmode=verify-full",
		"postgres://u:sslmode=disable@10.0.0.5/k?a=b":    "&sslmode=verify-full",
		"postgres://u@/k?host=db.test":                   "&sslmode=verify-full",
		"postgres://u@127.0.0.1:5432,db.test:5432/k":     "?sslmode=verify-full",
		"postgres://u:p@db.test/k?sslmode=disable":       "",
		"postgres://u:p@localhost/k":                     "",
		"postgres://u:p@[::1]:5432/k":                    "",
		"postgres://u@/k?host=/run/postgresql":           "",
		"mysql://u:p?tls=false@tcp(db.test:3306)/k":      "?tls=true",
		"mysql://u:p@tcp([2001:db8::1]:3306)/k?timeout=": "&tls=true",
		"mysql://u:p@tcp(db.test:3306)/k?tls=false":      "",
		"mysql://u:p@tcp(127.0.0.1:3306)/k":              "",
		"mysql://u:p@unix(/run/mysqld/mysqld.sock)/k":    "",
	} {
		scheme, source, _ := strings.Cut(endpoint, "://")
		if got := verified(scheme, source, TLSFiles{}); got != source+added {
			t.Errorf("%s becomes %s", endpoint, got)
		}
	}
}
