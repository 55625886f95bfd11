// Command report turns the output of `go test -bench` into a table, or with -json into JSON.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// figure is one measure of a benchmark. Most are medians, and some come with their range.
type figure struct {
	Value float64  `json:"value"`
	Min   *float64 `json:"min,omitempty"`
	Max   *float64 `json:"max,omitempty"`
}

type result struct {
	Name    string            `json:"name"`
	Figures map[string]figure `json:"figures"`
}

var resultLine = regexp.MustCompile(`^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.+)$`)

func parse(input io.Reader) ([]result, error) {
	results, topic := []result{}, ""
	lines := bufio.NewScanner(input)
	for lines.Scan() {
		if name, ok := strings.CutPrefix(lines.Text(), "pkg: "); ok {
			topic = path.Base(name)
		}
		match := resultLine.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		r := result{Name: topic + "/" + match[1], Figures: map[string]figure{}}
		for pair := range slices.Chunk(strings.Fields(match[2]), 2) {
			value, err := strconv.ParseFloat(pair[0], 64)
			if err != nil || len(pair) != 2 {
				return nil, fmt.Errorf("this is not a benchmark's result: %s", lines.Text())
			}
			r.add(pair[1], value)
		}
		if len(r.Figures) > 0 {
			results = append(results, r)
		}
	}
	return results, lines.Err()
}

func (r result) add(unit string, value float64) {
	base := strings.TrimSuffix(strings.TrimSuffix(unit, "-min"), "-max")
	f := r.Figures[base]
	switch unit {
	case "ns/op": // The time of a whole set-up, which says nothing.
		return
	case base + "-min":
		f.Min = &value
	case base + "-max":
		f.Max = &value
	default:
		f.Value = value
	}
	r.Figures[base] = f
}

func table(results []result) (text string) {
	for _, r := range results {
		text += r.Name + "\n"
		for _, unit := range slices.Sorted(maps.Keys(r.Figures)) {
			f := r.Figures[unit]
			text += fmt.Sprintf("%12.5g  %s", f.Value, unit)
			if f.Min != nil && f.Max != nil {
				text += fmt.Sprintf("  (%.5g to %.5g)", *f.Min, *f.Max)
			}
			text += "\n"
		}
	}
	return text
}

func main() {
	asJSON := flag.Bool("json", false, "print JSON")
	flag.Parse()
	results, err := parse(os.Stdin)
	if *asJSON {
		err = cmp.Or(err, json.NewEncoder(os.Stdout).Encode(results))
	} else {
		fmt.Print(table(results))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
