package controllers

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
)

var failedCheck = regexp.MustCompile(`(?m)^\[-\](\S+) failed`)

// apiReady names the checks that fail. The apiserver's own answer lists some forty that do not.
func apiReady(ctx context.Context, client rest.Interface) error {
	answer, err := client.Get().AbsPath("/readyz").DoRaw(ctx)
	var failed []string
	for _, match := range failedCheck.FindAllSubmatch(answer, -1) {
		failed = append(failed, string(match[1]))
	}
	if len(failed) > 0 {
		return errors.New("it waits for " + strings.Join(failed, ", "))
	}
	return err
}
