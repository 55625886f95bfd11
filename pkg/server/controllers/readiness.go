package controllers

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
)

var failedCheck = regexp.MustCompile(`(?m)^\[-\](\S+) failed`)

// sleepingHooks wait for a second before their first try, which is time enough to grant access.
var sleepingHooks = []string{"poststarthook/rbac/bootstrap-roles", "poststarthook/scheduling/bootstrap-system-priority-classes"}

func (c *Controllers) awaitAPI(ctx context.Context, except ...string) error {
	return c.retry(ctx, "the apiserver is not ready", func(ctx context.Context) error {
		return apiReady(ctx, c.admin.Discovery().RESTClient(), except...)
	})
}

// apiReady names the checks that fail. The apiserver's own answer lists some forty that do not.
func apiReady(ctx context.Context, client rest.Interface, except ...string) error {
	answer, err := readyz(client, except...).DoRaw(ctx)
	var failed []string
	for _, match := range failedCheck.FindAllSubmatch(answer, -1) {
		failed = append(failed, string(match[1]))
	}
	if len(failed) > 0 {
		return errors.New("it waits for " + strings.Join(failed, ", "))
	}
	return err
}

// CheckAPI fails unless the apiserver is ready, whatever the datastore does.
func (c *Controllers) CheckAPI(ctx context.Context) error {
	return readyz(c.admin.Discovery().RESTClient(), "etcd", "etcd-readiness").MaxRetries(0).Do(ctx).Error()
}

func readyz(client rest.Interface, except ...string) *rest.Request {
	request := client.Get().AbsPath("/readyz")
	for _, check := range except {
		request.Param("exclude", check)
	}
	return request
}
