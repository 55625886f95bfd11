package helm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	releaser "helm.sh/helm/v4/pkg/release"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// deleteHooks returns the manifest of the hooks that an uninstall runs.
func deleteHooks(r *release.Release) string {
	var manifest strings.Builder
	for _, hook := range r.Hooks {
		if slices.Contains(hook.Events, release.HookPreDelete) || slices.Contains(hook.Events, release.HookPostDelete) {
			manifest.WriteString("\n---\n" + hook.Manifest)
		}
	}
	return manifest.String()
}

// digestOf does not depend on the hooks' order.
func digestOf(hooks string) string {
	documents := slices.Sorted(slices.Values(strings.Split(hooks, "\n---\n")))
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(documents, "\n---\n"))))
}

func (o operation) vouchFor(written releaser.Releaser) {
	if r, ok := written.(*release.Release); ok && r != nil && deleteHooks(r) != "" {
		*o.hooks = digestOf(deleteHooks(r))
	}
}

// checkedHooks is a release's storage during an uninstall. That is a Secret which the namespace's editors can
// rewrite, so hooks that skerry has not written get only their rights.
type checkedHooks struct {
	driver.Driver
	o   operation
	ctx context.Context
}

func (c checkedHooks) Query(labels map[string]string) ([]releaser.Releaser, error) {
	history, err := c.Driver.Query(labels)
	if err != nil || c.o.Namespace == metav1.NamespaceSystem {
		return history, err
	}
	newest := 0
	for _, revision := range history {
		if r, ok := revision.(*release.Release); ok {
			newest = max(newest, r.Version)
		}
	}
	for _, revision := range history {
		if r, ok := revision.(*release.Release); ok && r.Version == newest {
			err = errors.Join(err, c.check(deleteHooks(r)))
		}
	}
	return history, err
}

func (c checkedHooks) check(hooks string) error {
	if hooks == "" || digestOf(hooks) == *c.o.hooks {
		return nil
	}
	editable, err := c.o.editorsRights(c.ctx, c.o.Namespace)
	if err != nil {
		return err
	}
	beyond, err := c.o.beyond(editable, strings.NewReader(hooks))
	if err != nil || len(beyond) == 0 {
		return err
	}
	return fmt.Errorf("the release has hooks that skerry has no record of, and that reach beyond %s: %s; check them with "+
		"`helm get hooks`, and run `helm uninstall` yourself", c.o.Namespace, strings.Join(slices.Sorted(maps.Keys(beyond)), ", "))
}
