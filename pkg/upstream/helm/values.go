package helm

import (
	"fmt"
	"regexp"
	"strings"

	"skerry/pkg/helmtask"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"
)

var (
	commas   = regexp.MustCompile(`\\*,`)
	lineOfIt = regexp.MustCompile(`line \d+`)
)

// mergedValues does what Helm's -f and --set flags do.
func mergedValues(t helmtask.Task) (map[string]any, error) {
	merged := map[string]any{}
	for _, document := range t.Values {
		values, err := loader.LoadValues(strings.NewReader(document.YAML))
		if err != nil && document.Secret {
			return nil, fmt.Errorf("%s is not a YAML map of values %s", document.Origin, lineOfIt.FindString(err.Error()))
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", document.Origin, err)
		}
		merged = loader.MergeMaps(merged, values)
	}
	for _, a := range t.Set {
		parse := strvals.ParseInto
		if a.Text {
			parse = strvals.ParseIntoString
		}
		if err := parse(a.Key+"="+escapeCommas(a.Value), merged); err != nil {
			return nil, fmt.Errorf("spec.set %q: %w", a.Key, err)
		}
	}
	if t.AsOnK3s {
		splitRegistry(merged)
	}
	return merged, nil
}

// escapeCommas keeps a value from starting another assignment. As in k3s, one that is escaped stays so.
func escapeCommas(value string) string {
	return commas.ReplaceAllStringFunc(value, func(match string) string {
		if len(match)%2 == 1 {
			return `\` + match
		}
		return match
	})
}
