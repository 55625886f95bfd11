package controlplane

import (
	"context"
	"errors"
	"time"

	identity "k8s.io/kubernetes/pkg/controlplane/apiserver"

	"k8s.io/apiserver/pkg/admission"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/client-go/tools/cache"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	apiserveroptions "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	"k8s.io/utils/clock"
)

// runAPIServer takes the steps of upstream's Run, and between them adds to the server.
func (c *ControlPlane) runAPIServer(ctx context.Context, options apiserveroptions.CompletedOptions) (err error) {
	if options.InformerName, err = cache.NewInformerName("kube-apiserver"); err != nil {
		return err
	}
	connect = shareConnections(connect)
	// Upstream renews both every 10 s, which on an idle cluster is two writes of three. The first lasts an hour.
	identity.IdentityLeaseRenewIntervalPeriod = 5 * time.Minute
	config, err := apiserver.NewConfig(options)
	if err != nil {
		return err
	}
	if c.Alone {
		config.KubeAPIs.ControlPlane.PeerEndpointReconcileInterval = 24 * time.Hour
	}
	generic := config.KubeAPIs.ControlPlane.Generic
	generic.SkipOpenAPIInstallation = true
	if err := seedRolesEarly(generic); err != nil {
		return err
	}
	var history histories
	history.follow(&generic.RESTOptionsGetter, &config.Aggregator.GenericConfig.RESTOptionsGetter,
		&config.ApiExtensions.GenericConfig.RESTOptionsGetter, &config.ApiExtensions.ExtraConfig.CRDRESTOptionsGetter)
	go history.keep(ctx)
	nodes := config.KubeAPIs.ControlPlane.VersionedInformers.Core().V1().Nodes().Lister()
	generic.AdmissionControl = admission.NewChainHandler(stayReady{}, blankNodes{}, reservedPorts{nodes}, generic.AdmissionControl)
	// Every request enters by the aggregator.
	entrance := &config.Aggregator.GenericConfig.Authentication
	entrance.Authenticator = c.Revoked.authenticator(rememberClients(*entrance, clock.RealClock{}))
	// Kubelets verify a certificate themselves, and then ask here what its holder may do.
	generic.Authorization.Authorizer = revokingAuthorizer{generic.Authorization.Authorizer, c.Revoked}
	proxyNodesByName(&config.Aggregator.GenericConfig.Config)
	c.guardWatches(&config.Aggregator.GenericConfig.Config)
	completed, err := config.Complete()
	if err != nil {
		return err
	}
	chain, err := apiserver.CreateServerChain(completed)
	if err != nil {
		return err
	}
	kube, ok := chain.GenericAPIServer.NextDelegate().(*genericapiserver.GenericAPIServer)
	if !ok {
		return errors.New("the aggregator does not delegate to the Kubernetes API")
	}
	slimGroups(installedGroups(kube))
	for root, handler := range c.Paths {
		chain.GenericAPIServer.Handler.NonGoRestfulMux.UnlistedHandle(root, handler)
		chain.GenericAPIServer.Handler.NonGoRestfulMux.UnlistedHandlePrefix(root+"/", handler)
	}
	if c.ServeMetrics {
		if err := serveMetrics(ctx, kube, config); err != nil {
			return err
		}
	}
	documents := routes.OpenAPI{Config: generic.OpenAPIConfig, V3Config: generic.OpenAPIV3Config}
	if err := serveOpenAPIOnDemand(kube, documents); err != nil {
		return err
	}
	prepared, err := chain.PrepareRun()
	if err != nil {
		return err
	}
	forgetSchemas(documents)
	for server := chain.GenericAPIServer; server != nil; server, _ = server.NextDelegate().(*genericapiserver.GenericAPIServer) {
		slimRoutes(server.Handler.GoRestfulContainer)
		forgetCallers(server.Handler.NonGoRestfulMux)
	}
	return prepared.Run(ctx)
}
