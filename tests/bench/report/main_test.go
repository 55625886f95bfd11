package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestARangeJoinsItsMedian(t *testing.T) {
	results, err := parse(strings.NewReader(`pkg: skerry/tests/bench/footprint
BenchmarkStart/first-2   	1000000000	 5 ns/op	 0.8 ratio	 4 s	 5 s-max	 3 s-min
--- BENCH: BenchmarkStart
`))
	got, _ := json.Marshal(results) // The comparison fails too.
	want := `[{"name":"footprint/Start/first","figures":{"ratio":{"value":0.8},"s":{"value":4,"min":3,"max":5}}}]`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
