package bench

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	borav1 "bora/proto/bora/v1"
)

func batchSizes(summary *Summary) (sizes []int) {
	for _, latency := range summary.Latencies {
		sizes = append(sizes, latency.BatchSize)
	}
	return sizes
}

func TestProfileSendsTheWholeWorkload(t *testing.T) {
	server := &fakeServer{}
	summary, err := Profile(t.Context(), server.start(t), smallProfile(4, 1, 4))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(batchSizes(summary), []int{1, 4}) || !summary.Complete || summary.GPUCounts["Fake GPU"] != 1 {
		t.Errorf("summary %+v", summary)
	}
	for _, l := range summary.Latencies {
		if l.Requests != 6 || l.CacheHitRate != 0 || l.PromptTokensMean != 32 || l.Throughput <= 0 || l.LatencyP90 < l.LatencyP50 {
			t.Errorf("result %+v", l)
		}
	}
	for _, request := range server.received() {
		p := request.GenerationParams
		if !p.GetIgnoreEos() || !p.ClearStoppingWords || p.GetMaxInputTokens() != 32 || p.GetTopK() != 40 || p.MinP == nil ||
			p.GetBestOf() != 3 || request.Model != "fake" || slices.Max(request.GetTokens().Ids) >= 1000 {
			t.Fatalf("request %v", request)
		}
	}
}

func TestClientsAreSpreadOverNames(t *testing.T) {
	// Only in chats is every client sure to send a request.
	for turns, want := range map[int][]string{0: {"a"}, 2: {"a", "b", "c"}} {
		server, options := &fakeServer{}, smallProfile(len(want))
		options.Names, options.Turns, options.TurnTokens = []string{"a", "b", "c", "unused"}, turns, 20
		if _, err := Profile(t.Context(), server.start(t), options); err != nil {
			t.Fatal(err)
		}
		asked := map[string]bool{}
		for _, request := range server.received() {
			asked[request.Model] = true
		}
		delete(asked, "fake") // It measures the length of a message.
		if got := slices.Sorted(maps.Keys(asked)); !slices.Equal(got, want) {
			t.Errorf("with %d turns, the clients asked for %v, want %v", turns, got, want)
		}
	}
}

func TestAutoBatch(t *testing.T) {
	for _, test := range []struct {
		meanAt10 float64
		want     []int
	}{
		{5.8, []int{1, 3, 5, 6, 8, 10}},
		{5.0, []int{1, 4, 5, 8, 10, 12, 15}}, // reaching the limit is not passing it
	} {
		options := smallProfile(1, 5, 10, 15)
		options.AutoBatch = 5
		options.Measured = []Latency{{BatchSize: 10, Figures: Figures{LatencyMean: test.meanAt10}}}
		reports := 0
		options.OnMeasured = func(*Summary) error { reports++; return nil }
		summary, err := Profile(t.Context(), new(fakeServer).start(t), options)
		if err != nil {
			t.Fatal(err)
		}
		if got := batchSizes(summary); !slices.Equal(got, test.want) || reports != len(got)-1 {
			t.Errorf("measured %v in %d steps, want %v", got, reports, test.want)
		}
	}
}

func TestSkimpedWorkFailsTheRun(t *testing.T) {
	type reply = borav1.PredictResponse
	for want, spoil := range map[string]func(*reply) error{
		"out of memory":           func(*reply) error { return errors.New("out of memory") },
		"after 1 of 4 tokens":     func(r *reply) error { r.Candidates[2].TokenIds = []int32{1}; return nil },
		"2 candidates, not the 3": func(r *reply) error { r.Candidates = r.Candidates[:2]; return nil },
		"16 prompt tokens":        func(r *reply) error { r.PromptTokens = 16; return nil },
		"the scorer was late":     func(r *reply) error { r.RankingFallback = "the scorer was late"; return nil },
	} {
		server := &fakeServer{alter: func(_ context.Context, number int, r *reply) error {
			if number > 7 { // one to warm up and six counted make the first size
				return spoil(r)
			}
			return nil
		}}
		summary, err := Profile(t.Context(), server.start(t), smallProfile(1, 2))
		wantError(t, err, want)
		if summary.Complete || summary.Failure != err.Error() || !slices.Equal(batchSizes(summary), []int{1}) {
			t.Errorf("%s: summary %+v", want, summary)
		}
	}
}

func TestAHungRequestTimesOut(t *testing.T) {
	target := (&fakeServer{alter: func(ctx context.Context, _ int, _ *borav1.PredictResponse) error {
		<-ctx.Done()
		return ctx.Err()
	}}).start(t)
	target.Timeout = 100 * time.Millisecond
	_, err := Profile(t.Context(), target, smallProfile(1))
	wantError(t, err, "DeadlineExceeded")
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, change := range map[string]func(*ProfileOptions){
		"a batch size is 0":     func(o *ProfileOptions) { o.Batches = []int{1, 0} },
		"batches is empty":      func(o *ProfileOptions) { o.Batches = nil },
		"samples is 0":          func(o *ProfileOptions) { o.Samples = 0 },
		"input_tokens is -1":    func(o *ProfileOptions) { o.InputTokens = -1 },
		"auto_batch is NaN":     func(o *ProfileOptions) { o.AutoBatch = math.NaN() },
		"think is -1":           func(o *ProfileOptions) { o.Settings = DefaultLiveSettings(1, -1) },
		"think is NaN":          func(o *ProfileOptions) { o.Settings = DefaultLiveSettings(1, math.NaN()) },
		"turns: give turns too": func(o *ProfileOptions) { o.Think = new(30.0) },
		"give turns too":        func(o *ProfileOptions) { o.TruncateStep = new(384) },
	} {
		options := smallProfile(1)
		change(&options)
		wantError(t, options.Validate(), want)
	}
}

func TestTurns(t *testing.T) {
	// A cut every 384 tokens spares about 4 turns in 5; one that slides spares none.
	for step, hitRate := range map[int][2]float64{0: {0, 0}, 384: {0.68, 0.78}} {
		options := smallProfile(2)
		options.InputTokens, options.Turns, options.TurnTokens, options.TruncateStep = 1024, 37, 80, &step
		server := &fakeServer{}
		summary, err := Profile(t.Context(), server.start(t), options)
		if err != nil {
			t.Fatal(err)
		}
		// The 13th turn is the first whose 80-token turns pass 1,024.
		all := summary.Latencies[0]
		if all.Requests != 2*37 || all.FullWindow.Requests != 2*25 {
			t.Errorf("step %d: %d turns, %d with a full window", step, all.Requests, all.FullWindow.Requests)
		}
		if got := all.FullWindow.CacheHitRate; got < hitRate[0] || got > hitRate[1] {
			t.Errorf("step %d: hit rate %v, want within %v", step, got, hitRate)
		}
	}
}

func TestStress(t *testing.T) {
	options := StressOptions{Workload: smallProfile().Workload, Requests: 5}
	result, err := Stress(t.Context(), new(fakeServer).start(t), options)
	if err != nil || len(result.Seconds) != 5 || len(result.Percentiles) != 12 {
		t.Errorf("result %+v, error %v", result, err)
	}

	flaky := &fakeServer{alter: func(_ context.Context, number int, _ *borav1.PredictResponse) error {
		if number%2 == 0 {
			return errors.New("broken")
		}
		return nil
	}}
	result, err = Stress(t.Context(), flaky.start(t), options)
	wantError(t, err, "2 of 5 requests failed")
	if len(result.Seconds) != 3 || len(result.Failures) != 2 || len(flaky.received()) != 5 {
		t.Errorf("result %+v", result)
	}

	options.MaxLatency = 1e-9
	_, err = Stress(t.Context(), new(fakeServer).start(t), options)
	wantError(t, err, "past the limit")
}
