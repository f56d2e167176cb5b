package doctor

import (
	"context"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWGMMAIsCheckedAtItsEdges(t *testing.T) {
	for variant, right := range map[string]bool{"wgmma": true, "wgmma-broken": false} {
		report, _ := examineSmall(t, (&mockCard{wgmma: variant}).open, "^wgmma/s0/one-stage")
		if !slices.ContainsFunc(report.Checks, func(c CheckResult) bool { return c.Variant == variant && c.Passed == right }) {
			t.Errorf("%s: got %v", variant, report.Checks)
		}
	}
}

func TestAHungKernelDoesNotLoseTheOtherResults(t *testing.T) {
	for limit, want := range map[time.Duration]string{time.Hour: "products/q4/down", time.Second: "interrupted"} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			release := make(chan struct{})
			defer close(release)
			card := &mockCard{wgmma: "wgmma"}
			steps := 0
			card.beforeWGMMA = func() {
				// The first layer takes one step.
				if steps++; steps > 1 {
					<-release
				}
			}
			report, err := Run(ctx, card.open, Options{Small: true, NoTiming: true, Only: regexp.MustCompile("s0/down|q4/down"), Progress: io.Discard})
			if err != nil || report.Passed || !slices.ContainsFunc(report.Checks, func(c CheckResult) bool { return c.Variant == "tiled" && c.Passed }) {
				t.Fatalf("got %+v, %v", report, err)
			}
			// The mock card's broken variant is the first failure.
			report.Checks = report.Checks[1:]
			if err := report.Err(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}
