package idle

import (
	"strings"
	"testing"
)

// play gives a letter for each interval: b for busy, r for resting, T for a trim, which leaves 100 bytes.
func play(p *pace, intervals int, share float64, held uint64) (letters string) {
	for range intervals {
		p.observe(share)
		switch {
		case p.shouldTrim(held):
			held = 100
			p.trimmed(held)
			letters += "T"
		case p.resting:
			letters += "r"
		default:
			letters += "b"
		}
	}
	return letters
}

func TestOnlyACalmProcessRestsAndOnlyGrowthIsTrimmed(t *testing.T) {
	var p pace
	for _, step := range []struct {
		what  string
		share float64
		held  uint64
		want  string
	}{
		{"the start", 1.5, 200, "bbbb"},
		{"calm", 0.02, 200, "bbTTTrr"},
		{"a little garbage", 0.02, 104, strings.Repeat("r", 40)},
		{"more", 0.02, 106, "Trr"},
		{"more again, too soon", 0.02, 120, strings.Repeat("r", 17) + "Tr"},
		{"light work", 0.3, 100, "rrr"},
		{"work", 0.5, 200, strings.Repeat("b", 30)},
		{"light work after it", 0.3, 200, "bbbbb"},
		{"calm after it", 0.02, 200, "bbTTTrr"},
	} {
		if got := play(&p, len(step.want), step.share, step.held); got != step.want {
			t.Errorf("%s: got %s, want %s", step.what, got, step.want)
		}
	}
}
