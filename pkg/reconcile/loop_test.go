package reconcile

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"skerry/pkg/latest"
)

var doubling = wait.Backoff{Duration: time.Second, Factor: 2, Steps: 100}

// passes notes each pass of a loop as its time since the start, with a star if it was told of a change.
type passes struct {
	mu   sync.Mutex
	seen []string
}

// start runs the loop until the test ends. answer gets the number of the pass, from 1.
func start(t *testing.T, loop Loop, answer func(n int) Next) *passes {
	p, began := &passes{}, time.Now()
	go loop.Run(t.Context(), func(_ context.Context, changed bool) Next {
		p.mu.Lock()
		p.seen = append(p.seen, time.Since(began).String()+map[bool]string{true: "*"}[changed])
		n := len(p.seen)
		p.mu.Unlock()
		if n > 1000 {
			panic("the loop spins")
		}
		return answer(n)
	})
	synctest.Wait()
	return p
}

func (p *passes) want(t *testing.T, after time.Duration, want ...string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Equal(p.seen, want) {
		t.Fatalf("the passes were %v, want %v", p.seen, want)
	}
}

func done(int) Next { return Done }

func raiseAfter(d time.Duration, signal *latest.Signal) {
	time.Sleep(d)
	signal.Raise()
}

func TestAPassRunsAtTheStartAndAfterEachInputsChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a, b latest.Signal
		silent := InputFunc(func() <-chan struct{} { return nil })
		p := start(t, Loop{Inputs: []Input{&a, silent, InputFunc(b.Changed)}}, done)
		raiseAfter(time.Second, &a)
		raiseAfter(time.Second, &b)
		raiseAfter(time.Second, &a)
		p.want(t, time.Hour, "0s*", "1s*", "2s*", "3s*")
	})
}

func TestChangesDuringAPassBringOneMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a, b latest.Signal
		p := start(t, Loop{Inputs: []Input{&a, &b}}, func(int) Next { time.Sleep(time.Minute); return Done })
		raiseAfter(time.Second, &a)
		raiseAfter(time.Second, &a)
		raiseAfter(time.Second, &b)
		p.want(t, time.Hour, "0s*", "1m0s*")
	})
}

func TestAChangeDuringATimedPassIsReportedAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var input latest.Signal
		p := start(t, Loop{Inputs: []Input{&input}, Resync: time.Minute}, func(n int) Next {
			if n == 2 {
				input.Raise()
			}
			return Done
		})
		p.want(t, 90*time.Second, "0s*", "1m0s", "1m0s*")
	})
}

func TestTheLastOfManyConcurrentChangesIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var input, output latest.Value[int]
		go Loop{Inputs: []Input{&input}}.Run(t.Context(), func(context.Context, bool) Next {
			output.Set(input.Get())
			return Done
		})
		for round := range 200 {
			for i := range 20 {
				input.Set(round*20 + i)
			}
			if synctest.Wait(); output.Get() != input.Get() {
				t.Fatalf("the loop rests at %d, and the input is %d", output.Get(), input.Get())
			}
		}
	})
}

func TestChangesDoNotPutAResyncOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var input latest.Signal
		p := start(t, Loop{Inputs: []Input{&input}, Resync: 10 * time.Second}, done)
		for range 4 {
			raiseAfter(4*time.Second, &input)
		}
		p.want(t, 15*time.Second, "0s*", "4s*", "8s*", "10s", "12s*", "16s*", "20s", "30s")
	})
}

func TestTheSoonerOfAResyncAndAPassesWishCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, Loop{Resync: 10 * time.Second}, func(int) Next { return After(7 * time.Second) })
		p.want(t, 21*time.Second, "0s*", "7s", "10s", "17s", "20s")
	})
}

func TestALaterPassTakesBackAnEarlierOnesWish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var input latest.Signal
		p := start(t, Loop{Inputs: []Input{&input}}, func(n int) Next {
			return []Next{After(time.Minute), Done, Done}[n-1]
		})
		raiseAfter(time.Second, &input)
		p.want(t, time.Hour, "0s*", "1s*")
	})
}

func TestABurstSharesAPassThatOnlyChangesWaitFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var input latest.Signal
		p := start(t, Loop{Inputs: []Input{&input}, Debounce: 5 * time.Second, Resync: 30 * time.Second}, done)
		for range 5 {
			raiseAfter(2*time.Second, &input)
		}
		p.want(t, 25*time.Second, "0s*", "7s*", "13s*", "30s")
	})
}

func TestRetriesSlowDownAndStartOverAfterASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, Loop{Retry: doubling, Resync: 20 * time.Second}, func(n int) Next { return RetryIf(n != 4) })
		p.want(t, 24*time.Second, "0s*", "1s", "3s", "7s", "20s", "21s", "23s")
	})
}

func TestAChangeCutsARetryShortAndStartsItOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var input latest.Signal
		p := start(t, Loop{Inputs: []Input{&input}, Retry: doubling}, func(int) Next { return RetryIf(true) })
		raiseAfter(10*time.Second, &input)
		p.want(t, 4*time.Second, "0s*", "1s", "3s", "7s", "10s*", "11s", "13s")
	})
}

func TestALoopEndsWithItsContextEvenInADebounce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var input latest.Signal
		count, began := 0, time.Now()
		pass := func(context.Context, bool) Next { count++; input.Raise(); return Done }
		loop := Loop{Inputs: []Input{&input}, Debounce: time.Hour}
		loop.Run(ctx, pass)
		loop.Run(ctx, pass)
		if count != 1 || time.Since(began) != time.Second {
			t.Errorf("%d passes ran in %v", count, time.Since(began))
		}
	})
}

func TestPausesDoubleUpToTheLongestAndVaryByAFifth(t *testing.T) {
	var pauses [40][]time.Duration
	for range 500 {
		backoff := Backoff(time.Second, 10*time.Second)
		for i := range pauses {
			pauses[i] = append(pauses[i], backoff.Step())
		}
	}
	for i, drawn := range pauses {
		mean := time.Duration(min(1<<min(i, 4), 10)) * time.Second
		low, high := slices.Min(drawn), slices.Max(drawn)
		if low < mean*8/10 || low > mean*9/10 || high < mean*11/10 || high > mean*12/10 {
			t.Errorf("pause %d lies between %v and %v, around %v", i, low, high, mean)
		}
	}
}

func TestRetryTriesAtOnceAndPausesAfterEachFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries []time.Duration
		began := time.Now()
		err := Retry(t.Context(), doubling, func() bool {
			tries = append(tries, time.Since(began)/time.Second)
			time.Sleep(10 * time.Second)
			return len(tries) == 3
		})
		if err != nil || !slices.Equal(tries, []time.Duration{0, 11, 23}) {
			t.Errorf("it tried at the seconds %d, and gave %v", tries, err)
		}
	})
}

func TestRetryGivesUpOnlyWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began := time.Now()
		err := Retry(ctx, Backoff(time.Second, time.Minute), func() bool { return false })
		if err == nil || time.Since(began) != time.Hour {
			t.Errorf("it gave %v after %v", err, time.Since(began))
		}
	})
}

func TestAnInboxHandsEveryMessageOverOnceAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		messages := make(chan int)
		inbox := Collect(t.Context(), messages)
		taken := make(chan []int, 10)
		start(t, Loop{Inputs: []Input{inbox}}, func(int) Next {
			taken <- inbox.Take()
			time.Sleep(time.Minute)
			return Done
		})
		for i := range 3 {
			messages <- i
		}
		time.Sleep(time.Hour)
		first, second := <-taken, <-taken
		if first != nil || !slices.Equal(second, []int{0, 1, 2}) || len(taken) > 0 || inbox.Take() != nil {
			t.Errorf("the passes took %v, %v and %d more", first, second, len(taken))
		}
	})
}

func TestAChangeIsNotLostToATimerThatIsDueWithIt(t *testing.T) {
	for range 50 { // Either may be taken first.
		synctest.Test(t, func(t *testing.T) {
			var input latest.Signal
			p := start(t, Loop{Inputs: []Input{&input}}, func(n int) Next {
				if n > 1 {
					return Done
				}
				input.Raise()
				return After(0)
			})
			if seen := p.seen[1:]; !slices.Contains(seen, "0s*") {
				t.Errorf("the later passes were %v", seen)
			}
		})
	}
}
