package policy

import (
	"math/rand/v2"
	"net/netip"
	"testing"
)

func TestTheJudgeAgreesWithANaiveEvaluator(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(100) {
		d := dice{rand.New(rand.NewPCG(seed, 9))}
		s := d.state()
		judge := judgeOf(s)
		for range 200 {
			f := d.flow(s)
			c := Connection{From: f.from, To: netip.AddrPortFrom(f.to, f.port), Protocol: f.protocol}
			got := (!onThisNode(f.from) || judge.Egress(c).Admits()) && (!onThisNode(f.to) || judge.Ingress(c).Admits())
			if verdicts[got]++; got != s.allows(f) {
				t.Fatalf("seed %d: the judge admits %+v: %t", seed, f, got)
			}
		}
	}
	if min(verdicts[true], verdicts[false]) < 2000 {
		t.Errorf("the cases are lopsided: %v", verdicts)
	}
}
