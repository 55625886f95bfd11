package trace

import "skerry/pkg/diag/screen"

// Print shows the prediction to a person.
func (p Prediction) Print(s screen.Screen) {
	s.Line(screen.Strong.Of("%s from %s to %s, on %s", p.Protocol, p.From, p.To, p.Node))
	rows := stepRows(p.Steps)
	for _, outcome := range p.Outcomes {
		if len(p.Outcomes) > 1 {
			rows = append(rows, nil)
		}
		rows = append(append(rows, stepRows(outcome.Steps)...), outcome.row())
	}
	s.Table("  ", rows)
}

// Print shows a packet that was followed to a person.
func (p Passage) Print(s screen.Screen) {
	s.Line(screen.Strong.Of("A packet from port %d", p.SourcePort))
	s.Table("  ", append(stepRows(p.Steps), p.row()))
}

func stepRows(steps []Step) (rows [][]screen.Cell) {
	for _, step := range steps {
		text := screen.Text(step.Text)
		if step.Unsure {
			text.Style = screen.Unsure
		}
		rows = append(rows, []screen.Cell{screen.Faint.Of("%s", step.Stage), text})
	}
	return rows
}

func (o Outcome) row() []screen.Cell {
	text := screen.Bad.Of("%s", o.Fate)
	if o.Arrives() {
		sees := "an address that is not known"
		if o.Sees.IsValid() {
			sees = o.Sees.String()
		}
		text = screen.Good.Of("%s to %s, which sees %s", o.Fate, o.To, sees)
	}
	if o.Fate == Unknown {
		text = screen.Unsure.Of("cannot tell")
	} else if !o.Sure {
		text = screen.Unsure.Of("probably %s", text.Text)
	}
	return []screen.Cell{screen.Strong.Of("result"), text}
}

// Arrives reports whether the packet gets past this node's rules.
func (o Outcome) Arrives() bool { return o.Fate == Delivered || o.Fate == Forwarded }
