package cmdline

import (
	"fmt"

	"skerry/pkg/health"
)

// Rejected explains an error in the arguments that key gives a component. It passes nil on.
func Rejected(key string, err error) error {
	if err == nil {
		return nil
	}
	return health.New("argument-rejected", "Kubernetes rejects its arguments: %v", err).Fix("check %s", key)
}

// Stopped makes an error of a return that should never have come.
func Stopped(component string, err error) error {
	if err == nil {
		return fmt.Errorf("%s stopped", component)
	}
	return fmt.Errorf("%s: %w", component, err)
}
