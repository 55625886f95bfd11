package trace

import (
	"skerry/pkg/diag/screen"
	"skerry/pkg/nodeapi"
)

// Print shows the prediction to a person.
func Print(s screen.Screen, p nodeapi.Prediction) {
	s.Line(screen.Strong.Of("%s from %s to %s, on %s", p.Protocol, p.From, p.To, p.Node))
	rows := stepRows(p.Steps)
	for _, outcome := range p.Outcomes {
		if len(p.Outcomes) > 1 {
			rows = append(rows, nil)
		}
		rows = append(append(rows, stepRows(outcome.Steps)...), resultRow(outcome))
	}
	s.Table("  ", rows)
}

// PrintPassage shows a packet that was followed to a person.
func PrintPassage(s screen.Screen, p nodeapi.Passage) {
	s.Line(screen.Strong.Of("A packet from port %d", p.SourcePort))
	s.Table("  ", append(stepRows(p.Steps), resultRow(p.Outcome)))
}

func stepRows(steps []nodeapi.Step) (rows [][]screen.Cell) {
	for _, step := range steps {
		text := screen.Text(step.Text)
		if step.Unsure {
			text.Style = screen.Unsure
		}
		rows = append(rows, []screen.Cell{screen.Faint.Of("%s", step.Stage), text})
	}
	return rows
}

func resultRow(o nodeapi.Outcome) []screen.Cell {
	text := screen.Bad.Of("%s", o.Fate)
	if o.Arrives() {
		sees := "an address that is not known"
		if o.Sees.IsValid() {
			sees = o.Sees.String()
		}
		text = screen.Good.Of("%s to %s, which sees %s", o.Fate, o.To, sees)
	}
	switch {
	case o.Fate == nodeapi.Unknown && o.Sees.IsValid():
		text = screen.Unsure.Of("unknown; if it gets to %s, that sees %s", o.To, o.Sees)
	case o.Fate == nodeapi.Unknown:
		text = screen.Unsure.Of("unknown")
	}
	return []screen.Cell{screen.Strong.Of("result"), text}
}
