package join

import (
	"fmt"
	"testing"
	"time"
)

func TestOnlyFailuresAreLimited(t *testing.T) {
	var f failures
	now := time.Now()
	allowed := func(addr string) bool {
		_, ok := f.charge(originOf(addr), now)
		return ok
	}
	for range 3 * failureBurst {
		refund, ok := f.charge(originOf("[2001:db8::1]:1"), now)
		if !ok {
			t.Fatal("a success was counted")
		}
		refund()
	}
	for i := range failureBurst + 1 {
		if allowed(fmt.Sprintf("[2001:db8::%d]:1", i)) != (i < failureBurst) {
			t.Errorf("failure %d of one /64 is judged wrongly", i+1)
		}
	}
	if !allowed("[2001:db8:0:1::1]:1") || !allowed("192.0.2.1:1") {
		t.Error("others are limited too")
	}
	if now = now.Add(failureInterval); !allowed("[2001:db8::1]:1") || allowed("[2001:db8::1]:1") {
		t.Error("an interval does not buy one attempt")
	}
	for i := range 2 * maxOrigins {
		allowed(fmt.Sprintf("10.0.%d.%d:1", i/256, i%256))
	}
	if len(f.paid) > maxOrigins+1 {
		t.Errorf("%d origins are remembered", len(f.paid))
	}
}
