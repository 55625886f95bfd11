package latest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func closed(changed <-chan struct{}) bool {
	select {
	case <-changed:
		return true
	default:
		return false
	}
}

func TestASignalWakesAllWhoAskedBeforeIt(t *testing.T) {
	var signal Signal
	signal.Raise()
	first, second := signal.Changed(), signal.Changed()
	if closed(first) {
		t.Fatal("a reader heard of what came before it")
	}
	signal.Raise()
	signal.Raise()
	if !closed(first) || !closed(second) || closed(signal.Changed()) {
		t.Error("it did not wake exactly the earlier readers")
	}
}

func TestOnlyAnotherValueIsAChange(t *testing.T) {
	value := Of([]string{"a"})
	before, changed := value.Watch()
	if value.Set([]string{"a"}); closed(changed) {
		t.Error("an equal value woke the reader")
	}
	if value.Set([]string{"b"}); !closed(changed) || before[0] != "a" || value.Get()[0] != "b" {
		t.Errorf("from %v to %v, the reader was woken: %v", before, value.Get(), closed(changed))
	}
}

func TestAwaitReturnsTheWantedValueOrTheLastOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var value Value[int]
		go func() {
			for i := range 4 {
				value.Set(i)
				time.Sleep(time.Second)
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, c := range []struct {
			least, want int
			err         error
		}{{2, 2, nil}, {9, 3, context.DeadlineExceeded}, {1, 3, nil}} {
			got, err := value.Await(ctx, func(n int) bool { return n >= c.least })
			if got != c.want || !errors.Is(err, c.err) {
				t.Errorf("waiting for %d gave %d, %v", c.least, got, err)
			}
		}
	})
}

func TestWhileLastsAsLongAsItsConditionAndItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		value, small := Of(1), func(n int) bool { return n < 3 }
		ctx, cancel := value.While(t.Context(), small)
		defer cancel()
		for _, step := range []struct {
			value int
			ended bool
		}{{2, false}, {3, true}, {1, true}} {
			value.Set(step.value)
			if synctest.Wait(); closed(ctx.Done()) != step.ended {
				t.Errorf("at %d the context gave %v", step.value, ctx.Err())
			}
		}
		orphan, stop := value.While(ctx, small)
		defer stop()
		never, stop := Of(9).While(t.Context(), small)
		defer stop()
		if synctest.Wait(); orphan.Err() == nil || never.Err() == nil {
			t.Errorf("with no parent it gave %v, and with a false condition %v", orphan.Err(), never.Err())
		}
	})
}

func TestAMappedValueIsThereAtOnceAndFollowsUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		a, b := Of(12), Of(100)
		tens, sum := Map(ctx, a, func(n int) int { return n / 10 }), Map2(ctx, a, b, func(a, b int) int {
			return a + b
		})
		want := func(wantTens, wantSum int) {
			t.Helper()
			if tens.Get() != wantTens || sum.Get() != wantSum {
				t.Errorf("got %d and %d, want %d and %d", tens.Get(), sum.Get(), wantTens, wantSum)
			}
		}
		want(1, 112)
		changed := tens.Changed()
		a.Set(13)
		if synctest.Wait(); closed(changed) {
			t.Error("a change that made no difference was passed on")
		}
		a.Set(20)
		synctest.Wait()
		b.Set(200)
		synctest.Wait()
		want(2, 220)
		cancel()
		synctest.Wait()
		a.Set(30)
		synctest.Wait()
		want(2, 220)
	})
}

func TestAFollowerHearsOfAChangeMadeWhileItWasBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		value := Of(0)
		var seen []int
		Follow(t.Context(), value, func(n int) {
			seen = append(seen, n)
			value.Set(min(n+1, 2))
		})
		if synctest.Wait(); !slices.Equal(seen, []int{0, 1, 2}) {
			t.Errorf("it saw %v", seen)
		}
	})
}
