// Package controlplane runs the apiserver, the controller manager and the scheduler: options in, a blocking run
// out. They keep process-wide state and may exit the process, so they run in a child of skerry.
package controlplane

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"
	_ "time/tzdata" // CronJobs name time zones that the host may lack.

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server/flagz"
	encryption "k8s.io/apiserver/pkg/server/options/encryptionconfig/controller"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/rest"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"          // logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the usual client metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	apiserveroptions "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"skerry/pkg/upstream/cmdline"
)

// ControlPlane is the apiserver, the controller manager and the scheduler of one process.
type ControlPlane struct {
	// ServeMetrics adds metrics.k8s.io to the API.
	ServeMetrics bool
	// Alone says that no other apiserver shares the datastore, and so none needs this one's address.
	Alone   bool
	Revoked Revoked
	// Ahead, unless it is nil, tells a resource version from before a restore that has set them back.
	Ahead func(context.Context, int64) bool
	// Paths are further trees of URLs, each by its root. Callers are authenticated and authorised like those of /metrics.
	Paths map[string]http.Handler

	api                    *apiserveroptions.ServerRunOptions
	controllers, scheduler *cobra.Command
	watches                watches
}

// NewControlPlane parses all three command lines before anything runs, because the components
// share their feature gates and their logger.
func NewControlPlane(apiArgs, controllerArgs, schedulerArgs []string) (*ControlPlane, error) {
	logsapi.ReapplyHandling = logsapi.ReapplyHandlingIgnoreUnchanged
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	cmdline.ShareLogging(&apiArgs, &controllerArgs, &schedulerArgs)
	plane := &ControlPlane{
		api:         apiserveroptions.NewServerRunOptions(),
		controllers: controllermanager.NewControllerManagerCommand(),
		scheduler:   scheduler.NewSchedulerCommand(),
	}
	if err := errors.Join(
		cmdline.Rejected("kube-apiserver-arg", APIServerFlags(plane.api).Parse(apiArgs)),
		cmdline.Rejected("kube-controller-manager-arg", plane.controllers.ParseFlags(controllerArgs)),
		cmdline.Rejected("kube-scheduler-arg", plane.scheduler.ParseFlags(schedulerArgs)),
	); err != nil {
		return nil, err
	}
	if err := plane.api.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return nil, cmdline.Rejected("the feature-gates arguments", err)
	}
	if err := logsapi.ValidateAndApply(plane.api.Logs, feature.DefaultFeatureGate); err != nil {
		return nil, cmdline.Rejected("the logging arguments", err)
	}
	return plane, nil
}

// EncryptWith makes the apiserver encrypt as the file says, and follow its changes.
func (c *ControlPlane) EncryptWith(file string) {
	encryption.EncryptionConfigFileChangePollDuration = time.Second
	c.api.Etcd.EncryptionProviderConfigFilepath, c.api.Etcd.EncryptionProviderConfigAutomaticReload = file, true
}

// RunAPIServer serves the Kubernetes API on listener, whose connections have not had their TLS
// handshake yet.
func (c *ControlPlane) RunAPIServer(ctx context.Context, listener net.Listener) error {
	c.api.SecureServing.Listener = listener
	completed, err := c.api.Complete(ctx)
	if err == nil {
		err = errors.Join(completed.Validate()...)
	}
	if err != nil {
		return cmdline.Rejected("kube-apiserver-arg", err)
	}
	return c.runAPIServer(ctx, completed)
}

// RunControllerManager runs until the process ends.
func (c *ControlPlane) RunControllerManager() error {
	return cmdline.Stopped("kube-controller-manager", c.controllers.RunE(c.controllers, nil))
}

// RunScheduler runs until the process ends.
func (c *ControlPlane) RunScheduler() error {
	return cmdline.Stopped("kube-scheduler", c.scheduler.RunE(c.scheduler, nil))
}

// APIServerFlags returns the flags that fill in options.
func APIServerFlags(options *apiserveroptions.ServerRunOptions) *pflag.FlagSet {
	sets := options.Flags()
	options.Flagz = flagz.NamedFlagSetsReader{FlagSets: sets}
	flags := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	for _, set := range sets.FlagSets {
		flags.AddFlagSet(set)
	}
	return flags
}
