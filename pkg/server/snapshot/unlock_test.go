package snapshot

import (
	"os"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
)

func TestWhichTokensOpenASnapshotAndWhichTheClusterKeeps(t *testing.T) {
	s := newServer(t, t.TempDir())
	old, first := s.save(t), s.token
	lone := newServer(t, t.TempDir())
	alone := lone.save(t)
	s.rotate(t, "second")
	s.rotate(t, "third")
	newest := s.save(t)

	fresh, wasOff, uninstalled, reinstalled := newMachine(t, ""), newMachine(t, ""), newMachine(t, ""), newServer(t, "")
	must(t, datastore.SaveToken(wasOff.Dir, first))
	must(t, datastore.RetireToken(uninstalled.Dir, first))
	must(t, datastore.RetireToken(uninstalled.Dir, s.token))
	must(t, datastore.RetireToken(reinstalled.Dir, s.token))
	must(t, datastore.WriteToken(alone.Location+TokenSuffix, lone.token.Full()))

	for name, c := range map[string]struct {
		on          Archive
		snapshot    Info
		given, want config.Secret
		rejection   health.Code
	}{
		"its server, with none given":          {on: s.Archive, snapshot: old, want: "third"},
		"its server, with the old one":         {on: s.Archive, snapshot: old, given: "first", want: "third"},
		"its server, with the new one":         {on: s.Archive, snapshot: old, given: "third", want: "third"},
		"its server, with a wrong token":       {on: s.Archive, snapshot: old, given: "other", rejection: joinapi.WrongToken},
		"after an uninstall":                   {on: uninstalled, snapshot: old, want: "third"},
		"after a reinstall":                    {on: reinstalled.Archive, snapshot: newest, want: "third"},
		"a server that missed the rotation":    {on: wasOff, snapshot: newest, given: "third", want: "third"},
		"a new machine, with the old one":      {on: fresh, snapshot: old, given: "first", want: "first"},
		"a new machine, with the new one":      {on: fresh, snapshot: old, given: "third", want: "third"},
		"a new machine, with a retired one":    {on: fresh, snapshot: newest, given: "first", rejection: joinapi.WrongToken},
		"a new machine, with none":             {on: fresh, snapshot: old, rejection: "token-missing"},
		"a new machine, with the file next to": {on: fresh, snapshot: alone, want: "first"},
	} {
		file, err := os.Open(c.snapshot.Location)
		must(t, err)
		contents, err := identify(file)
		must(t, err)
		must(t, file.Close())
		opened, err := c.on.unlock(t.Context(), contents, c.snapshot.Location, pki.Token{Password: c.given})
		if problem, _ := health.As(err); problem.Code != c.rejection || opened.token.Password != c.want {
			t.Errorf("%s: the token is %q: %v", name, opened.token.Password.Reveal(), err)
		}
		if err == nil && !opened.accepts(pki.Token{Password: "first"}) {
			t.Errorf("%s: a configuration with the first token would be refused", name)
		}
	}
}
