package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"bora/bench/internal/stats"
	"bora/internal/progress"
)

var stressPercentiles = []int{5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99}

// StressOptions say what a stress check sends and what it accepts.
type StressOptions struct {
	Workload
	// Requests is how many are sent, one after another.
	Requests int
	// MaxLatency, unless 0, is the most seconds that any of them may take.
	MaxLatency float64
	// Progress, unless nil, is told how far the check is.
	Progress io.Writer
}

// Validate names the options that Stress would refuse.
func (o StressOptions) Validate() error {
	if !(o.MaxLatency >= 0) {
		return fmt.Errorf("max_latency is %v; it must be a number of seconds", o.MaxLatency)
	}
	return errors.Join(o.validate(), inRange("samples", o.Requests, 1, maxTokens))
}

// StressResult describes the requests of a stress check, in seconds.
type StressResult struct {
	// Seconds has the time of each request that succeeded, in the order sent.
	Seconds []float64 `json:"seconds"`
	// Percentiles has the keys 5, 10, 20 … 90, 95 and 99, unless nothing succeeded.
	Percentiles map[string]float64 `json:"percentiles"`
	// Mean is nil if nothing succeeded.
	Mean *float64 `json:"mean"`
	// Failures has the error of each request that failed.
	Failures []string `json:"failures"`
}

// Stress times a few lone requests, with no warm-up: a slow first request is
// one of the things that it looks for. When a request fails or is too slow, it
// returns the result along with an error.
func Stress(ctx context.Context, target Target, options StressOptions) (*StressResult, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	s, err := open(ctx, target, options.Workload)
	if err != nil {
		return nil, err
	}
	defer s.server.Close()

	meter := progress.Start(cmp.Or(options.Progress, io.Discard), "requests", 0, options.Requests)
	defer meter.Stop()
	seconds, failures := []float64{}, []string{}
	for range options.Requests {
		call := s.freshPrompt("")
		sent := time.Now()
		_, err := call(ctx)
		switch {
		case ctx.Err() != nil:
			return nil, fmt.Errorf("interrupted: %w", context.Cause(ctx))
		case err != nil:
			failures = append(failures, err.Error())
		default:
			seconds = append(seconds, time.Since(sent).Seconds())
		}
		meter.Step()
	}

	result := newStressResult(seconds, failures)
	if len(failures) > 0 {
		return result, fmt.Errorf("%d of %d requests failed, the first with: %s", len(failures), options.Requests, failures[0])
	}
	if slowest := slices.Max(seconds); options.MaxLatency > 0 && slowest > options.MaxLatency {
		return result, fmt.Errorf("the slowest request took %.3f s, past the limit of %v s", slowest, options.MaxLatency)
	}
	return result, nil
}

func newStressResult(seconds []float64, failures []string) *StressResult {
	result := &StressResult{Seconds: seconds, Failures: failures, Percentiles: map[string]float64{}}
	if len(seconds) > 0 {
		result.Mean = new(stats.Mean(seconds))
		for _, percent := range stressPercentiles {
			result.Percentiles[strconv.Itoa(percent)] = stats.Percentile(seconds, float64(percent))
		}
	}
	return result
}

// WriteTable prints the result for a person to read.
func (r *StressResult) WriteTable(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%d requests\n%d failed requests\n", len(r.Seconds)+len(r.Failures), len(r.Failures))
	for _, failure := range r.Failures {
		fmt.Fprintf(&text, "  %s\n", failure)
	}
	if r.Mean != nil {
		for _, percent := range stressPercentiles {
			fmt.Fprintf(&text, "%2dth percentile: %.4f s\n", percent, r.Percentiles[strconv.Itoa(percent)])
		}
		fmt.Fprintf(&text, "mean time:       %.4f s\n", *r.Mean)
	}
	_, err := io.WriteString(w, text.String())
	return err
}
