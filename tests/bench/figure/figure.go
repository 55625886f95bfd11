// Package figure reports a benchmark's samples as medians, spreads and ratios.
package figure

import (
	"slices"
	"testing"
)

// Median is the middle sample, or the mean of the two in the middle.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Report gives the samples' median and range, under a name of their own.
func Report(b *testing.B, name, unit string, samples []float64) {
	b.Run(name, func(b *testing.B) { describe(b, unit, samples) })
}

// Compare is Report for skerry and its rival, and the ratio of their medians.
func Compare(b *testing.B, name, unit string, skerry, baseline []float64) {
	b.Run(name, func(b *testing.B) {
		describe(b, unit, skerry)
		describe(b, "baseline-"+unit, baseline)
		b.ReportMetric(Median(skerry)/Median(baseline), "ratio")
	})
}

func describe(b *testing.B, unit string, samples []float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(Median(samples), unit)
	if len(samples) > 1 {
		b.ReportMetric(slices.Min(samples), unit+"-min")
		b.ReportMetric(slices.Max(samples), unit+"-max")
	}
}
