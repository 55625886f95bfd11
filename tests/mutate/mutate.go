// Package mutate gives a fuzz test more than its seeds where `go test` runs it. Go's own fuzzing cannot be seeded,
// and needs a build of its own.
package mutate

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
)

const rounds = 1500

var (
	word  = regexp.MustCompile(`[\w.:/%-]+`)
	edges = []string{
		"", "0", "-1", "65535", "65536", "4294967296", "1e99", "null", "{}", "[]", "::", "::/0", "0.0.0.0", "255.255.255.255/33",
		"::ffff:10.43.0.1", "fe80::1%x", "!", "-j", "\x00", "\xff\xff", "\n", `"`, `\`,
	}
)

// Add adds the seeds, and changed copies of them that are the same in every run.
func Add[T string | []byte](f *testing.F, seeds ...T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, seed := range seeds {
		f.Add(seed)
	}
	pick := func() []byte { return slices.Clone([]byte(seeds[random.IntN(len(seeds))])) }
	for range rounds {
		input := pick()
		for range 1 + random.IntN(3) {
			input = change(random, input, pick())
		}
		f.Add(T(input))
	}
}

// change mostly replaces words, since that gets past a parser's syntax.
func change(random *rand.Rand, input, other []byte) []byte {
	words, others := word.FindAllIndex(input, -1), word.FindAll(other, -1)
	if len(words) == 0 || len(others) == 0 {
		return append(input, byte(random.Uint32()))
	}
	at, chosen := random.IntN(len(input)), words[random.IntN(len(words))]
	switch random.IntN(8) {
	case 0:
		return input[:at]
	case 1:
		input[at] = byte(random.Uint32())
		return input
	case 2:
		input[at] ^= 1 << random.IntN(8)
		return input
	case 3:
		return slices.Concat(input[:at], other[random.IntN(len(other)):])
	case 4, 5:
		return slices.Concat(input[:chosen[0]], others[random.IntN(len(others))], input[chosen[1]:])
	}
	return slices.Concat(input[:chosen[0]], []byte(edges[random.IntN(len(edges))]), input[chosen[1]:])
}
