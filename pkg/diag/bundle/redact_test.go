package bundle

import (
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
)

func TestNoSecretSurvives(t *testing.T) {
	var cfg config.Config
	cfg.Join.Token = "K10abcdef0123::server:hidden-of-token"
	cfg.Runtime.Registries.Configs = map[string]config.RegistryConfig{"r.test": {Auth: config.RegistryAuth{Password: "hidden-of-registry"}}}
	var r Redactor
	r.Learn(cfg, datadir.Dir(t.TempDir()))
	for _, text := range []string{
		"hidden-of-token", "hidden-of-registry", "K10ffffffff::node:hidden", "tskey-auth-hidden", "eyJhbGciOiJ9.hiddenhidden.hidden",
		"postgres://user:hidden@db/x", "Authorization: Bearer hiddenhidden", "--oidc-client-secret=hidden", `password: \"hidden\"`,
		"-----BEGIN EC PRIVATE KEY-----\nhidden\n-----END EC PRIVATE KEY-----",
	} {
		got := r.Redact("before " + text + " after")
		if strings.Contains(got, "hidden") || !strings.HasPrefix(got, "before ") || !strings.HasSuffix(got, " after") {
			t.Errorf("%q becomes %q", text, got)
		}
	}
}

func TestLogsKeepTroubleAndNoObjects(t *testing.T) {
	const kept = "E0101 10:00:00.0 1 a.go:1] cannot mount\ntime=x level=warning msg=slow\n"
	log := kept + "I0101 10:00:00.0 1 a.go:1] hidden\nE0101 10:00:00.0 1 a.go:1] start &Container{Env:hidden}\n\thidden\n"
	if got := string(withoutDumps(troubleIn([]byte(log)))); got != kept {
		t.Errorf("got:\n%s", got)
	}
}
