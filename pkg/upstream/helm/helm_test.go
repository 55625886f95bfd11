package helm

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"skerry/pkg/helmtask"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
)

func TestSetValuesStayOneValueEach(t *testing.T) {
	values, err := mergedValues(helmtask.Task{
		Values: []helmtask.Values{{YAML: "a: {b: 1, c: 1}"}, {}, {YAML: `{"a": {"c": 2}}`}},
		Set: []helmtask.Assignment{
			{Key: "a.b", Value: "x,admin=true", Text: true},
			{Key: "escaped", Value: `x\,y`, Text: true},
			{Key: "text", Value: "7", Text: true},
			{Key: "number", Value: "1000000"},
			{Key: "on", Value: "true"},
		},
	})
	const want = `{"a":{"b":"x,admin=true","c":2},"escaped":"x,y","number":1000000,"on":true,"text":"7"}`
	if got, encodeErr := json.Marshal(values); err != nil || string(got) != want {
		t.Errorf("%s, %v, %v", got, err, encodeErr)
	}
}

func TestABrokenSecretIsNotQuoted(t *testing.T) {
	_, err := mergedValues(helmtask.Task{Values: []helmtask.Values{{Origin: "the Secret", YAML: "password: *hunter2", Secret: true}}})
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
}

func TestALoginGoesOnlyToTheRepository(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		_, _ = fmt.Fprintf(w, "%s as %q", r.URL.Path, user)
	}))
	defer elsewhere.Close()
	home := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, _, _ := r.BasicAuth(); {
		case user != "me":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/charts/index.yaml":
			_, _ = fmt.Fprintf(w, `entries: {a: [null, {version: 1.0.0, urls: [moved.tgz]}, {version: 2.0.0, urls: ["%s/a.tgz"]}]}`, elsewhere.URL)
		default:
			http.Redirect(w, r, elsewhere.URL+r.URL.Path, http.StatusFound)
		}
	}))
	defer home.Close()
	for want, from := range map[string]helmtask.Source{
		`/a.tgz as ""`:            {User: "me"},
		`/a.tgz as "me"`:          {User: "me", PassCredentials: true},
		`/charts/moved.tgz as ""`: {User: "me", Version: "^1"},
		`no chart "a" in version`: {User: "me", Version: "3.0.0"},
		"401":                     {},
	} {
		from.Repo, from.Chart = home.URL+"/charts", "a"
		if got, err := (source{Source: from}).fetch(t.Context()); !strings.Contains(fmt.Sprint(string(got), err), want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestAnOlderChartMustBeAskedFor(t *testing.T) {
	fetched, installed := &chartv2.Metadata{Name: "a", Version: "1.9.0"}, &chartv2.Metadata{Name: "a", Version: "1.10.0"}
	for _, c := range []struct {
		source helmtask.Source
		asked  bool
	}{
		{helmtask.Source{Chart: "a"}, false},
		{helmtask.Source{Chart: helmtask.StaticPrefix + "a.tgz", Version: "1.10.0"}, false},
		{helmtask.Source{Chart: helmtask.StaticPrefix + "a-1.9.0.tgz"}, true},
		{helmtask.Source{Chart: "a", Version: "~1.9"}, true},
		{helmtask.Source{Content: "archive"}, true},
	} {
		if err := (source{Source: c.source}).checkNotStale(fetched, installed); (err == nil) != c.asked {
			t.Errorf("%+v: %v", c.source, err)
		}
		if err := (source{Source: c.source}).checkNotStale(installed, fetched); err != nil {
			t.Errorf("an upgrade from %+v: %v", c.source, err)
		}
	}
}

func TestAChartIsNeverAPathOnTheServer(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(dir+"/static", 0o700), os.WriteFile(dir+"/static/a.tgz", nil, 0o600), os.WriteFile(dir+"/other", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for chart, readable := range map[string]bool{
		helmtask.StaticPrefix + "a.tgz": true, helmtask.StaticPrefix + "../other": false, helmtask.StaticPrefix + dir + "/other": false, dir + "/other": false, "file://" + dir + "/other": false,
	} {
		if _, err := (source{Source: helmtask.Source{Chart: chart, StaticDir: dir + "/static"}}).fetch(t.Context()); (err == nil) != readable {
			t.Errorf("%s: %v", chart, err)
		}
	}
}
