package controllers

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
)

func TestAFailingStepIsReportedOnceAfterAMinuteAndClearedAtItsEnd(t *testing.T) {
	for _, c := range []struct {
		fails, limit time.Duration
		want         []string
	}{
		{59 * time.Second, time.Hour, nil},
		{10 * time.Minute, time.Hour, []string{"1m0s control-plane-stuck", "10m0s"}},
		{time.Hour, 5 * time.Minute, []string{"1m0s control-plane-stuck", "5m0s"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var told []string
			began, controllers := time.Now(), &Controllers{}
			controllers.Problems = health.NewForwardingTracker(func(_ string, problems []health.Problem) {
				text := time.Since(began).Truncate(10 * time.Second).String()
				for _, problem := range problems {
					text += " " + string(problem.Code)
				}
				told = append(told, text)
			})
			ctx, cancel := context.WithTimeout(t.Context(), c.limit)
			defer cancel()
			err := controllers.retry(ctx, "step", func(context.Context) error {
				if time.Since(began) < c.fails {
					return errors.New(time.Now().String())
				}
				return nil
			})
			late := time.Since(began) - min(c.fails, c.limit)
			if (err != nil) != (c.fails > c.limit) || !slices.Equal(told, c.want) ||
				late > min(c.fails/20, 5*time.Second) {
				t.Errorf("failing for %v gave %v, %v late, and told %q", c.fails, err, late, told)
			}
		})
	}
}

func TestAStepFollowsWhatServersShareEvenWhileItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Controllers{}
		c.Records, c.Problems = &datastore.Records{}, health.NewTracker(slog.New(slog.DiscardHandler))
		var applied latest.Value[string]
		run := c.OnChange("step", func(_ context.Context, cluster datastore.Cluster) error {
			if cluster.Token.CAHash == "bad" {
				return errors.New("refused")
			}
			applied.Set(cluster.Token.CAHash)
			return nil
		})
		go func() { _ = run(t.Context(), nil) }() // It ends with the test.
		for _, step := range [][2]string{{"a", "a"}, {"bad", "a"}, {"b", "b"}, {"c", "c"}} {
			c.Records.Current.Set(datastore.Cluster{Token: pki.Token{CAHash: step[0]}})
			time.Sleep(2 * time.Minute)
			if problems := c.Problems.Active(); applied.Get() != step[1] || (len(problems) > 0) != (step[0] == "bad") {
				t.Errorf("after %q it has applied %q, with the problems %v", step[0], applied.Get(), problems)
			}
		}
	})
}
