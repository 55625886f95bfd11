package tailscale

import (
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/health"
)

// standIn puts a tailscale command on PATH, and returns a function that takes the list of its
// calls that would change something. `make test-tailscale` uses the real one.
func standIn(t *testing.T, status, prefs string) (changes func() string) {
	dir := t.TempDir()
	script := `#!/bin/sh
case $1 in
status) echo '` + status + `' ;;
debug) echo '` + prefs + `' ;;
set) echo "$*" >>"$0.calls" ;;
up) echo "$*" >>"$0.calls"; echo "invalid key: $(cat)" >&2; exit 1 ;;
esac`
	if err := os.WriteFile(filepath.Join(dir, "tailscale"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":/usr/bin:/bin")
	return func() string {
		calls, _ := os.ReadFile(filepath.Join(dir, "tailscale.calls")) // There is none before a call.
		return strings.TrimSpace(string(calls))
	}
}

func TestTheJoinKeyIsInNoArgumentAndNoError(t *testing.T) {
	const key = "tskey-auth-s3cret"
	changes := standIn(t, `{"BackendState":"NeedsLogin","TUN":true}`, "")
	_, err := Login(t.Context(), config.VPN{JoinKey: key, ExtraArgs: []string{"--hostname=$(a)"}}, slog.Default())
	if err == nil || !strings.Contains(err.Error(), "invalid key: "+config.Masked) {
		t.Errorf("the error is %v", err)
	}
	if calls := changes(); strings.Contains(calls, key) || !strings.HasSuffix(calls, " --hostname=$(a)") {
		t.Errorf("the calls were %q", calls)
	}
}

func TestAnExistingLoginIsLeftAlone(t *testing.T) {
	changes := standIn(t, `{"BackendState":"Running","TUN":true,"TailscaleIPs":["127.0.0.1","2001:db8::dead"]}`, "")
	addrs, err := Login(t.Context(), config.VPN{JoinKey: "spent"}, slog.Default())
	if err != nil || len(addrs) != 1 || changes() != "" {
		t.Errorf("got %v, %v after %q", addrs, err, changes())
	}
}

func TestOnlyOurOwnRoutesChange(t *testing.T) {
	file := filepath.Join(t.TempDir(), "record.json")
	const running = `{"BackendState":"Running","Self":{"AllowedIPs":["10.42.2.0/24"]}}`
	expect := func(prefs, want string, code health.Code, act func() error) {
		t.Helper()
		changes := standIn(t, running, prefs)
		err := act()
		if problem, _ := health.As(err); problem.Code != code || (err == nil) != (code == "") || changes() != want {
			t.Errorf("from %s: got %q and %v", prefs, changes(), err)
		}
	}
	offer := func(podRange string) func() error {
		return func() error { return advertise(t.Context(), file, []netip.Prefix{netip.MustParsePrefix(podRange)}) }
	}
	expect(`{"AdvertiseRoutes":["0.0.0.0/0","::/0","10.0.0.0/24"]}`,
		"set --accept-routes=true --advertise-routes=10.0.0.0/24,10.42.1.0/24", "tailscale-routes-unapproved", offer("10.42.1.0/24"))
	expect(`{"RouteAll":true,"AdvertiseRoutes":["10.0.0.0/24","10.42.1.0/24"]}`,
		"set --accept-routes=true --advertise-routes=10.0.0.0/24,10.42.2.0/24", "", offer("10.42.2.0/24"))
	const converged = `{"RouteAll":true,"AdvertiseRoutes":["10.42.2.0/24","10.0.0.0/24"]}`
	withdraw := func() error { return Withdraw(t.Context(), file) }
	expect(converged, "", "", offer("10.42.2.0/24"))
	expect(converged, "set --accept-routes=false --advertise-routes=10.0.0.0/24", "", withdraw)
	expect(converged, "", "", withdraw)
}
