package model

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/network/plan"
)

var nodeKeys = ignored.Keys{Labels: slices.Concat(poolLabels, enableLabels, []string{plan.SiteLabel})}

// UnusedLabels reports those of a Node's labels that are meant for skerry, and do not do what they seem to.
func UnusedLabels(labels map[string]string) []health.Problem {
	plain := maps.Clone(labels)
	maps.DeleteFunc(plain, func(key, _ string) bool {
		return strings.HasPrefix(key, "lbpool.skerry.io/") || key == "egress.skerry.io/cluster"
	})
	notes := nodeKeys.Unknown(&metav1.ObjectMeta{Labels: plain})
	if value, set := label(labels, enableLabels); set && value != "true" && value != "false" {
		notes = append(notes, health.New(ignored.FieldCode, "the label enablelb=%s counts as false", value).
			Fix("write true or false"))
	}
	for i := range notes {
		notes[i].Cause = "on this Node, " + notes[i].Cause
	}
	return notes
}
