package controlplane

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kube-openapi/pkg/validation/spec"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	kubeletclient "k8s.io/kubernetes/pkg/kubelet/client"
	metricsapi "sigs.k8s.io/metrics-server/pkg/api"
	"sigs.k8s.io/metrics-server/pkg/scraper"
	scraperclient "sigs.k8s.io/metrics-server/pkg/scraper/client"
	"sigs.k8s.io/metrics-server/pkg/scraper/client/resource"
	"sigs.k8s.io/metrics-server/pkg/storage"
)

const (
	metricsResolution = 15 * time.Second
	scrapeTimeout     = 10 * time.Second
)

// serveMetrics makes metrics-server's API one more group of the apiserver. So it has no port,
// certificate or caches of its own, and reaches kubelets the way logs and exec do.
func serveMetrics(ctx context.Context, kube *genericapiserver.GenericAPIServer, config *apiserver.Config) error {
	core := config.KubeAPIs.ControlPlane.VersionedInformers.Core().V1()
	nodes, store := core.Nodes().Lister(), storage.NewStorage(metricsResolution)
	kubelets, err := metricsClient(config.KubeAPIs.KubeletClientConfig)
	if err != nil {
		return err
	}
	nameMetricsKinds(config.KubeAPIs.ControlPlane.Generic)
	if err := metricsapi.Install(store, runningPods{pods: core.Pods().Lister()}, nodes, kube, nil); err != nil {
		return err
	}
	scrape := scraper.NewScraper(nodes, kubelets, scrapeTimeout, nil)
	go wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) { store.Store(scrape.Scrape(ctx)) }, metricsResolution)
	return nil
}

// nameMetricsKinds marks their schemas with their kinds, by which `kubectl explain` finds them.
func nameMetricsKinds(config *genericapiserver.Config) {
	builtin, metrics := config.OpenAPIV3Config.GetDefinitionName, openapi.NewDefinitionNamer(metricsapi.Scheme)
	name := func(definition string) (string, spec.Extensions) {
		if strings.HasPrefix(definition, "io.k8s.metrics.") {
			return metrics.GetDefinitionName(definition)
		}
		return builtin(definition)
	}
	config.OpenAPIConfig.GetDefinitionName, config.OpenAPIV3Config.GetDefinitionName = name, name
}

func metricsClient(kubelets kubeletclient.KubeletClientConfig) (scraperclient.KubeletMetricsGetter, error) {
	transport, err := kubeletclient.MakeTransport(&kubelets)
	if err != nil {
		return nil, err
	}
	config := scraperclient.KubeletClientConfig{
		Client: rest.Config{Transport: transport}, Scheme: "https", DefaultPort: int(kubelets.Port), UseNodeStatusPort: true,
	}
	for _, kind := range kubelets.PreferredAddressTypes {
		config.AddressTypePriority = append(config.AddressTypePriority, corev1.NodeAddressType(kind))
	}
	return resource.NewForConfig(&config)
}

// runningPods shows the apiserver's cache of pods as the list of metadata that metrics-server wants.
type runningPods struct {
	pods      listers.PodLister
	namespace string
}

func (r runningPods) ByNamespace(namespace string) cache.GenericNamespaceLister {
	return runningPods{r.pods, namespace}
}

func (r runningPods) List(selector labels.Selector) ([]runtime.Object, error) {
	pods, err := r.pods.Pods(r.namespace).List(selector)
	var running []runtime.Object
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning {
			running = append(running, &metav1.PartialObjectMetadata{ObjectMeta: pod.ObjectMeta})
		}
	}
	return running, err
}

func (r runningPods) Get(name string) (runtime.Object, error) {
	pod, err := r.pods.Pods(r.namespace).Get(name)
	if err != nil || pod.Status.Phase != corev1.PodRunning {
		return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
	}
	return &metav1.PartialObjectMetadata{ObjectMeta: pod.ObjectMeta}, nil
}
