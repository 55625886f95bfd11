package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/platforms"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"skerry/pkg/upstream/containerdstore"
)

// CRINamespace is the containerd namespace that holds Kubernetes's images and containers.
const CRINamespace = "k8s.io"

const (
	// The kubelet's garbage collection passes over pinned images.
	pinnedLabel  = "io.cri-containerd.pinned"
	sourceLabel  = containerdstore.SourceLabel
	versionLabel = containerdstore.VersionLabel
)

// ImageStore is containerd's store of images.
type ImageStore struct {
	client      *client.Client
	snapshotter string
}

// OpenImageStore returns the store of the containerd at socket, which need not be running yet.
func OpenImageStore(socket, snapshotter string) (*ImageStore, error) {
	quick := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second}
	conn, err := grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: quick, MinConnectTimeout: 5 * time.Second}))
	if err != nil {
		return nil, err
	}
	c, err := client.NewWithConn(conn)
	return &ImageStore{client: c, snapshotter: snapshotter}, err
}

// Close ends the connection.
func (s *ImageStore) Close() error { return s.client.Close() }

// Sources returns the version of each source whose images are in the store. It waits until
// containerd is serving.
func (s *ImageStore) Sources(ctx context.Context) (map[string]string, error) {
	ctx = namespaces.WithNamespace(ctx, CRINamespace)
	if _, err := s.client.IsServing(ctx); err != nil {
		return nil, err
	}
	found, err := s.client.ImageService().List(ctx, fmt.Sprintf("labels.%q", sourceLabel))
	versions := map[string]string{}
	for _, image := range found {
		versions[image.Labels[sourceLabel]] = image.Labels[versionLabel]
	}
	return versions, err
}

// Import loads and pins the images of an OCI or Docker archive, in place of those that an earlier
// version of the same source brought.
func (s *ImageStore) Import(ctx context.Context, source, version string, archive io.Reader) error {
	ctx, release, err := s.client.WithLease(namespaces.WithNamespace(ctx, CRINamespace))
	if err != nil {
		return err
	}
	defer func() { _ = release(ctx) }() // A lease that is left expires in a day.
	imported, err := s.client.Import(ctx, archive, client.WithImportPlatform(platforms.Default()),
		client.WithSkipMissing(), client.WithImageLabels(map[string]string{pinnedLabel: "pinned"}))
	if err != nil {
		return err
	}
	if len(imported) == 0 {
		return errors.New("the archive names no image")
	}
	for _, image := range imported {
		if err := client.NewImage(s.client, image).Unpack(ctx, s.snapshotter); err != nil {
			return fmt.Errorf("unpack %s: %w", image.Name, err)
		}
	}
	// Marked last, so that an import that was cut short is done again.
	for _, image := range imported {
		if err := s.label(ctx, image, "pinned", source, version); err != nil {
			return err
		}
	}
	return s.Unpin(ctx, source, version)
}

// Pin pins those of the named images that are in the store, unless another source has. With only, it unpins the
// source's others.
func (s *ImageStore) Pin(ctx context.Context, source, version string, names []string, only bool) error {
	ctx = namespaces.WithNamespace(ctx, CRINamespace)
	all, err := s.client.ImageService().List(ctx)
	for _, image := range all {
		from := image.Labels[sourceLabel]
		if slices.Contains(names, image.Name) && (from == "" || from == source && image.Labels[versionLabel] != version) {
			err = errors.Join(err, s.label(ctx, image, "pinned", source, version))
		}
	}
	if err != nil || !only {
		return err
	}
	return s.Unpin(ctx, source, version)
}

// Unpin leaves a source's images to garbage collection, except those of the version to keep.
func (s *ImageStore) Unpin(ctx context.Context, source, keep string) error {
	ctx = namespaces.WithNamespace(ctx, CRINamespace)
	all, err := s.client.ImageService().List(ctx)
	if err != nil {
		return err
	}
	stale, kept := map[string]bool{}, map[string]bool{}
	for _, image := range all {
		if from := image.Labels[sourceLabel]; from == source && image.Labels[versionLabel] != keep {
			stale[image.Target.Digest.String()] = true
			err = errors.Join(err, s.label(ctx, image, "", "", ""))
		} else if from != "" {
			kept[image.Target.Digest.String()] = true
		}
	}
	// The CRI plugin copies the pin to a second name of each image, its ID.
	for _, image := range all {
		if digest := image.Target.Digest.String(); stale[digest] && !kept[digest] {
			err = errors.Join(err, s.label(ctx, image, "", "", ""))
		}
	}
	return err
}

func (s *ImageStore) label(ctx context.Context, image images.Image, pinned, source, version string) error {
	image.Labels = map[string]string{pinnedLabel: pinned, sourceLabel: source, versionLabel: version}
	_, err := s.client.ImageService().Update(ctx, image, "labels."+pinnedLabel, "labels."+sourceLabel, "labels."+versionLabel)
	return err
}
