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
)

func TestSetValuesStayOneValueEach(t *testing.T) {
	values, err := Task{
		Values: []Values{{YAML: "a: {b: 1, c: 1}"}, {}, {YAML: `{"a": {"c": 2}}`}},
		Set:    []Assignment{{"a.b", "x,admin=true", true}, {"escaped", `x\,y`, true}, {"text", "7", true}, {"number", "1000000", false}, {"on", "true", false}},
	}.mergedValues()
	const want = `{"a":{"b":"x,admin=true","c":2},"escaped":"x,y","number":1000000,"on":true,"text":"7"}`
	if got, _ := json.Marshal(values); err != nil || string(got) != want {
		t.Errorf("%s, %v", got, err)
	}
}

func TestABrokenSecretIsNotQuoted(t *testing.T) {
	_, err := Task{Values: []Values{{Origin: "the Secret", YAML: "password: *hunter2", Secret: true}}}.mergedValues()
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
	for want, source := range map[string]Source{
		`/a.tgz as ""`:            {User: "me"},
		`/a.tgz as "me"`:          {User: "me", PassCredentials: true},
		`/charts/moved.tgz as ""`: {User: "me", Version: "^1"},
		`no chart "a" in version`: {User: "me", Version: "3.0.0"},
		"401":                     {},
	} {
		source.Repo, source.Chart = home.URL+"/charts", "a"
		if got, err := source.fetch(t.Context()); !strings.Contains(fmt.Sprint(string(got), err), want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestAChartIsNeverAPathOnTheServer(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(dir+"/static", 0o700), os.WriteFile(dir+"/static/a.tgz", nil, 0o600), os.WriteFile(dir+"/other", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for chart, readable := range map[string]bool{
		staticPrefix + "a.tgz": true, staticPrefix + "../other": false, staticPrefix + dir + "/other": false, dir + "/other": false, "file://" + dir + "/other": false,
	} {
		if _, err := (Source{Chart: chart, StaticDir: dir + "/static"}).fetch(t.Context()); (err == nil) != readable {
			t.Errorf("%s: %v", chart, err)
		}
	}
}
