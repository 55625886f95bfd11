package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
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

	"skerry/pkg/health"
	"skerry/pkg/upstream/cmdline"
)

// ControlPlane is the apiserver, the controller manager and the scheduler of one process.
type ControlPlane struct {
	// ServeMetrics adds metrics.k8s.io to the API.
	ServeMetrics bool
	Revoked      Revoked

	api                    *apiserveroptions.ServerRunOptions
	controllers, scheduler *cobra.Command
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
		badArgument("kube-apiserver-arg", apiServerFlags(plane.api).Parse(apiArgs)),
		badArgument("kube-controller-manager-arg", plane.controllers.ParseFlags(controllerArgs)),
		badArgument("kube-scheduler-arg", plane.scheduler.ParseFlags(schedulerArgs)),
	); err != nil {
		return nil, err
	}
	if err := plane.api.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return nil, badArgument("the feature-gates arguments", err)
	}
	if err := logsapi.ValidateAndApply(plane.api.Logs, feature.DefaultFeatureGate); err != nil {
		return nil, badArgument("the logging arguments", err)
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
		return badArgument("kube-apiserver-arg", err)
	}
	return runAPIServer(ctx, completed, c.ServeMetrics, c.Revoked)
}

// RunControllerManager runs until the process ends.
func (c *ControlPlane) RunControllerManager() error {
	return stopped("kube-controller-manager", c.controllers.RunE(c.controllers, nil))
}

// RunScheduler runs until the process ends.
func (c *ControlPlane) RunScheduler() error {
	return stopped("kube-scheduler", c.scheduler.RunE(c.scheduler, nil))
}

func apiServerFlags(options *apiserveroptions.ServerRunOptions) *pflag.FlagSet {
	sets := options.Flags()
	options.Flagz = flagz.NamedFlagSetsReader{FlagSets: sets}
	flags := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	for _, set := range sets.FlagSets {
		flags.AddFlagSet(set)
	}
	return flags
}

func badArgument(key string, err error) error {
	if err == nil {
		return nil
	}
	return health.New("argument-rejected", "Kubernetes rejects its arguments: %v", err).Fix("check %s", key)
}

// stopped makes an error of a return that should never have come.
func stopped(component string, err error) error {
	if err == nil {
		return fmt.Errorf("%s stopped", component)
	}
	return fmt.Errorf("%s: %w", component, err)
}
