package connectivity

import (
	"slices"
	"strings"

	"skerry/pkg/diag/screen"
)

// maxListed bounds the failures that are spelled out under the grids.
const maxListed = 20

// Print shows a grid for each path between nodes, with a row for each node that connections start on.
func (r Report) Print(s screen.Screen) {
	var rows [][]screen.Cell
	for _, path := range []Path{PodToPod, NodeToPod, PodToService, LoadBalancer} {
		rows = append(rows, screen.Heading(append([]string{string(path)}, r.Nodes...)...))
		for _, from := range r.Nodes {
			row := []screen.Cell{screen.Text("  from " + from)}
			for _, to := range r.Nodes {
				row = append(row, r.cell(path, from, to))
			}
			rows = append(rows, row)
		}
	}
	rows = append(rows, screen.Heading(append([]string{"each node"}, r.Nodes...)...))
	for _, path := range []Path{StartingAPod, PodToDNS, PodToAPI, APIToNode, APIToPod} {
		row := []screen.Cell{screen.Text("  " + string(path))}
		for _, node := range r.Nodes {
			row = append(row, r.cell(path, node, ""))
		}
		rows = append(rows, row)
	}
	s.Table("", rows)
	s.Line()
	failures := r.Failures()
	for _, f := range failures[:min(len(failures), maxListed)] {
		where := "on " + f.From
		if f.To != "" {
			where = "from " + f.From + " to " + f.To
		}
		s.Line(screen.Bad.Of("%s", strings.TrimSpace(string(f.Path)+" "+where+" "+string(f.Family))), screen.Text(": "+f.Failure))
	}
	for _, note := range r.Skipped {
		s.Line(screen.Unsure.Of("Not tried: "), screen.Text(note))
	}
	if len(failures) == 0 {
		s.Line(screen.Good.Of("All %d checks pass.", len(r.Results)))
	} else {
		s.Line(screen.Bad.Of("%d of %d checks fail; `skerry doctor` on those nodes may say why.", len(failures), len(r.Results)))
	}
}

// cell names the families that fail, unless all do.
func (r Report) cell(path Path, from, to string) screen.Cell {
	tried := slices.DeleteFunc(slices.Clone(r.Results), func(t Result) bool { return t.Path != path || t.From != from || t.To != to })
	failed := Report{Results: tried}.Failures()
	switch len(failed) {
	case len(tried):
		if len(tried) == 0 {
			return screen.Faint.Of("-")
		}
		return screen.Bad.Of("FAIL")
	case 0:
		return screen.Good.Of("ok")
	}
	return screen.Bad.Of("FAIL %s", failed[0].Family)
}
