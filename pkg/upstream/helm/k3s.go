package helm

import (
	"fmt"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common/util"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
)

// splitRegistry takes image.repository as k3s's Traefik does, where it may begin with a registry.
func splitRegistry(values map[string]any) {
	image, _ := values["image"].(map[string]any)
	repository, _ := image["repository"].(string)
	host, path, found := strings.Cut(repository, "/")
	if registry, _ := image["registry"].(string); found && registry == "" && (strings.ContainsAny(host, ".:") || host == "localhost") {
		image["registry"], image["repository"] = host, path
	}
}

// outsideSchema says, in one line, which values the chart's schema does not know.
func outsideSchema(loaded *chartv2.Chart, values map[string]any) string {
	all, err := util.CoalesceValues(loaded, values)
	if err == nil {
		err = util.ValidateAgainstSchema(loaded, all)
	}
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.600s", strings.Join(strings.Fields(err.Error()), " "))
}
