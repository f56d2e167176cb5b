package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"bora/bench/internal/loop"
	"bora/bench/internal/stats"
	"bora/bench/internal/traffic"
	"bora/internal/progress"
)

// Settings say what a profile measures.
type Settings struct {
	Workload
	// Batches are the numbers of concurrent clients, walked from least to most.
	Batches []int `json:"batches"`
	// AutoBatch, unless 0, ends the walk once mean latency passes that many
	// seconds, then adds five evenly spaced sizes from 1 to the last. For live
	// chats it adds sizes that close in on a mean latency of 3.7 s instead.
	AutoBatch float64 `json:"auto_batch"`
	// Samples is the number of requests counted at each batch size.
	Samples int `json:"samples"`
	// Warmup is the number of requests that each client sends first, uncounted.
	Warmup int `json:"warmup"`

	// Turns, unless 0, has each client hold a chat of that many turns in place of Samples fresh prompts.
	// Each chat is then cut to InputTokens.
	Turns int `json:"turns,omitempty"`
	// Think, unless nil, makes those chats live. They start with full windows, and
	// each waits a random time with a mean of that many seconds between turns.
	// Turns is then the mean number that are counted for each chat.
	Think *float64 `json:"think,omitempty"`
	// TurnTokens is about how much a message and its reply add to a chat.
	TurnTokens int `json:"turn_tokens,omitempty"`
	// TruncateStep, unless nil, replaces the one of the server's formatter. With a
	// URL the client cuts each chat itself, in steps of this size or else of 384.
	TruncateStep *int `json:"truncate_step,omitempty"`
	// Names, unless empty, are models of one server, such as its adapters, that the clients take in turn.
	Names []string `json:"names,omitempty"`
}

func (s Settings) nameFor(client int) string {
	if len(s.Names) == 0 {
		return ""
	}
	return s.Names[client%len(s.Names)]
}

// DefaultSettings walk the default workload up to a mean latency of 5 s.
func DefaultSettings() Settings {
	return Settings{
		Workload:  DefaultWorkload(),
		Batches:   []int{1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256},
		AutoBatch: 5,
		Samples:   200,
		Warmup:    1,
	}
}

// Validate names the settings that Profile would refuse.
func (s Settings) Validate() error {
	faults := []error{
		s.validate(),
		inRange("warmup", s.Warmup, 0, maxTokens),
		inRange("turns", s.Turns, 0, maxClients),
	}
	if len(s.Batches) == 0 {
		faults = append(faults, errors.New("batches is empty"))
	}
	for _, size := range s.Batches {
		faults = append(faults, inRange("a batch size", size, 1, maxClients))
	}
	if !(s.AutoBatch >= 0) || math.IsInf(s.AutoBatch, 0) {
		faults = append(faults, fmt.Errorf("auto_batch is %v; it must be a number of seconds", s.AutoBatch))
	}
	if s.Turns > 0 {
		faults = append(faults, inRange("turn_tokens", s.TurnTokens, 1, maxTokens))
	} else {
		faults = append(faults, inRange("samples", s.Samples, 1, maxTokens))
	}
	if s.Think != nil && !validThink(*s.Think) {
		faults = append(faults, fmt.Errorf("think is %v; it must be from 0 to %d seconds", *s.Think, maxThink))
	}
	if s.Think != nil && s.Turns == 0 {
		faults = append(faults, errors.New("think is the pause between a chat's turns: give turns too"))
	}
	if s.TruncateStep != nil {
		faults = append(faults, inRange("truncate_step", *s.TruncateStep, 0, maxTokens))
		if s.Turns == 0 {
			faults = append(faults, errors.New("truncate_step applies to conversations: give turns too"))
		}
	}
	return errors.Join(faults...)
}

// ProfileOptions are the settings of a run, and the ways to follow it.
type ProfileOptions struct {
	Settings
	// Progress, unless nil, is told how far the run is.
	Progress io.Writer
	// Measured are results of an interrupted run, which are not measured again.
	Measured []Latency
	// OnMeasured, unless nil, gets the summary so far after each batch size. Its
	// error ends the run.
	OnMeasured func(*Summary) error
}

// Profile measures latency and throughput at each batch size. The first failed
// request ends it; the summary then holds the sizes that were finished, and is
// nil only if the run never began.
func Profile(ctx context.Context, target Target, options ProfileOptions) (*Summary, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	if options.Turns > 0 && target.URL != "" {
		if options.Think == nil {
			return nil, errors.New("turns alone sends conversations, which needs Bora's gRPC address and not a URL; with think, either will do")
		}
		options.TruncateStep = cmp.Or(options.TruncateStep, new(clientStep))
	}
	s, err := open(ctx, target, options.Workload)
	if err != nil {
		return nil, err
	}
	defer s.server.Close()

	run := profileRun{session: s, options: options, summary: newSummary(s, options.Settings)}
	for _, measured := range options.Measured {
		run.summary.add(measured)
	}
	if options.Turns > 0 {
		if run.shape, err = s.turnShape(ctx, options.TurnTokens); err != nil {
			return nil, fmt.Errorf("starting a conversation: %w", err)
		}
	}
	if err = run.walk(ctx); err != nil {
		run.summary.Failure = err.Error()
	}
	run.summary.Complete = err == nil
	return run.summary, err
}

type profileRun struct {
	*session
	options ProfileOptions
	summary *Summary
	shape   traffic.Shape
}

func (r *profileRun) walk(ctx context.Context) error {
	var last int
	for _, last = range slices.Sorted(slices.Values(r.options.Batches)) {
		result, err := r.measureOnce(ctx, last)
		if err != nil {
			return err
		}
		if r.options.AutoBatch > 0 && result.LatencyMean > r.options.AutoBatch {
			break
		}
	}
	if r.options.AutoBatch == 0 {
		return nil
	}
	if r.options.Think != nil {
		return r.narrow(ctx)
	}
	for _, size := range stats.EvenlySpaced(last) {
		if _, err := r.measureOnce(ctx, size); err != nil {
			return err
		}
	}
	return nil
}

func (r *profileRun) measureOnce(ctx context.Context, size int) (Latency, error) {
	for _, known := range r.summary.Latencies {
		if known.BatchSize == size {
			return known, nil
		}
	}
	result, err := r.measure(ctx, size)
	if ctx.Err() != nil {
		return result, fmt.Errorf("interrupted at batch size %d: %w", size, context.Cause(ctx))
	} else if err != nil {
		return result, fmt.Errorf("a request failed at batch size %d: %w", size, err)
	}
	r.summary.add(result)
	if r.options.OnMeasured != nil {
		err = r.options.OnMeasured(r.summary)
	}
	return result, err
}

// prepare builds a client's request of that number; see loop.Run.
type prepare = func(client, turn int) loop.Call[outcome]

// load returns what that many clients send, and when.
func (r *profileRun) load(size int) (loop.Plan, prepare) {
	switch {
	case r.options.Think != nil:
		return r.liveChats(size)
	case r.options.Turns > 0:
		return r.growingChats(size)
	default:
		return loop.Plan{Clients: size, Warmup: r.options.Warmup, Samples: r.options.Samples},
			func(client, _ int) loop.Call[outcome] { return r.freshPrompt(r.options.nameFor(client)) }
	}
}

func (r *profileRun) measure(ctx context.Context, size int) (Latency, error) {
	plan, prepare := r.load(size)
	log := cmp.Or(r.options.Progress, io.Discard)
	meter := progress.Start(log, fmt.Sprintf("batch size %d", size), 0, plan.Total())
	plan.OnCounted = meter.Step
	samples, err := loop.Run(ctx, plan, prepare)
	meter.Stop()
	if err != nil {
		return Latency{}, err
	}

	result := Latency{BatchSize: size, Figures: summarize(size, samples)}
	if full := slices.DeleteFunc(samples, func(s loop.Sample[outcome]) bool { return !s.Result.truncated }); len(full) > 0 {
		result.FullWindow = new(summarize(size, full))
	}
	fmt.Fprintf(log, "batch size %d: %.3f requests/s at a mean latency of %.3f s\n", size, result.Throughput, result.LatencyMean)
	return result, nil
}

func summarize(clients int, samples []loop.Sample[outcome]) Figures {
	seconds := make([]float64, len(samples))
	var prompt, cached float64
	for i, sample := range samples {
		seconds[i] = sample.Latency.Seconds()
		prompt += float64(sample.Result.promptTokens)
		cached += float64(sample.Result.cachedTokens)
	}
	return Figures{
		Throughput:       loop.Throughput(clients, samples),
		LatencyMean:      stats.Mean(seconds),
		LatencyP50:       stats.Percentile(seconds, 50),
		LatencyP90:       stats.Percentile(seconds, 90),
		Requests:         len(samples),
		PromptTokensMean: prompt / float64(len(samples)),
		CacheHitRate:     cached / max(prompt, 1),
	}
}
