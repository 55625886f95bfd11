package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"skerry/pkg/latest"
	"skerry/pkg/reconcile"
)

const (
	lastGoodConfigMap = "coredns-last-good"
	// corefileKey is the Corefile's among the keys of coredns-custom.
	corefileKey = "skerry.Corefile"
)

// files are the keys of a ConfigMap.
type files map[string][]byte

// keepLoaded writes each configuration that has loaded to the API, for the next pod.
func keepLoaded(loaded *latest.Value[files]) {
	loop := reconcile.Loop{Inputs: []reconcile.Input{loaded}, Retry: reconcile.Backoff(time.Second, time.Minute)}
	loop.Run(context.Background(), func(ctx context.Context, _ bool) reconcile.Next {
		if loaded.Get() == nil {
			return reconcile.Done
		}
		err := loaded.Get().write(ctx)
		if err == nil || errors.Is(err, rest.ErrNotInCluster) || apierrors.IsNotFound(err) {
			return reconcile.Done
		}
		log.Printf("[WARNING] cannot keep a copy of the configuration: %v", err)
		return reconcile.RetryIf(!apierrors.IsForbidden(err))
	})
}

// copyOf returns a Corefile and the files of coredns-custom, as they must be to load from lastGoodDir.
func copyOf(corefile []byte) files {
	copied := files{corefileKey: corefile}
	entries, _ := os.ReadDir(customDir) // It is optional.
	for _, entry := range entries {
		if content, err := os.ReadFile(filepath.Join(customDir, entry.Name())); err == nil { // The kubelet's own are directories.
			copied[entry.Name()] = content
		}
	}
	for name, content := range copied {
		copied[name] = bytes.ReplaceAll(content, []byte(customDir), []byte(lastGoodDir))
	}
	return copied
}

// write changes nothing in the datastore if all is as it was.
func (f files) write(ctx context.Context) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.Timeout = 30 * time.Second
	core, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return err
	}
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": "/binaryData", "value": f}})
	if err == nil {
		_, err = core.ConfigMaps(metav1.NamespaceSystem).Patch(ctx, lastGoodConfigMap, types.JSONPatchType, patch, metav1.PatchOptions{})
	}
	return err
}
