package pki

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"
)

func TestACheckSeesWhatIsWrongWithAPair(t *testing.T) {
	ca, caErr := NewCA("ca", time.Now())
	pair, pairErr := ca.Issue(Identity{Name: "one"}, time.Now())
	other, otherErr := ca.Issue(Identity{Name: "other"}, time.Now())
	if err := errors.Join(caErr, pairErr, otherErr); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		cert, key []byte // nil for a missing file
		want      Validity
	}{
		"whole":                 {pair.Cert, pair.Key, Valid},
		"in one file":           {slices.Concat(pair.Cert, pair.Key), nil, Valid},
		"a CA without its key":  {ca.Cert, nil, Valid},
		"a CA with another key": {ca.Cert, other.Key, KeyMismatch},
		"another key":           {pair.Cert, other.Key, KeyMismatch},
		"an empty key":          {pair.Cert, []byte{}, KeyUnreadable},
		"half a key":            {pair.Cert, pair.Key[:len(pair.Key)/2], KeyUnreadable},
		"no key":                {pair.Cert, nil, KeyUnreadable},
		"half a certificate":    {pair.Cert[:len(pair.Cert)/2], pair.Key, Unreadable},
		"no certificate":        {nil, pair.Key, Unreadable},
	} {
		directory := Directory(t.TempDir())
		files := map[string][]byte{
			directory.CertFile("x"): c.cert, directory.KeyFile("x"): c.key, directory.KeyFile(ServiceAccountKeyName): other.Key,
		}
		for path, content := range files {
			if content == nil {
				continue
			}
			if err := os.WriteFile(path, content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if all, err := directory.List(time.Now()); err != nil || len(all) != 1 || all[0].State != c.want {
			t.Errorf("%s gave %v (%v), want %s", name, all, err, c.want)
		}
	}
}
