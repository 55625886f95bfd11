package ignored

import "strings"

// Nearest returns the candidate that name is most likely a misspelling of.
func Nearest(name string, candidates []string) (string, bool) {
	plain := strings.NewReplacer("-", "", "_", "", ".", "")
	name = plain.Replace(strings.ToLower(name))
	best, bestDistance := "", len(name)/4+2
	for _, candidate := range candidates {
		other := plain.Replace(strings.ToLower(candidate))
		if max(len(name)-len(other), len(other)-len(name)) >= bestDistance {
			continue
		}
		if d := editDistance(name, other); d < bestDistance && d < len(other) {
			best, bestDistance = candidate, d
		}
	}
	return best, best != ""
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
