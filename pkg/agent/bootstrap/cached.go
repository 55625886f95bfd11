package bootstrap

import (
	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
)

// Cached returns the cluster's settings as the node last heard them, if it has ever joined.
func Cached(dir datadir.Dir) (joinapi.Settings, bool) {
	cached, err := atomicfile.ReadJSON[cache](cacheFile(dir))
	return cached.Settings, err == nil && len(cached.Settings.Cluster.PodRanges) > 0
}
