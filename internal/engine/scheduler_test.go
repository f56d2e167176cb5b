package engine

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"bora/internal/device"
	"bora/sampler"
)

// rig drives a lane step by step, with no goroutines.
type rig struct {
	*Lane
	t      testing.TB
	runner *fakeRunner
}

func newRig(t testing.TB, limits Limits, prefixCache, overlap bool) *rig {
	runner := newFakeRunner(limits)
	lane := newLane(Model{Runner: runner, Host: runner.host, Limits: limits}, prefixCache, overlap)
	// A late answer would need an engine's inbox.
	lane.guideWait = time.Hour
	return &rig{lane, t, runner}
}

func (r *rig) start(request Request) *job {
	j := newGeneration(request, false).job
	if err := r.checkFits(j); err != nil {
		r.t.Fatal(err)
	}
	r.scheduler.add(j)
	return j
}

func generationOf(j *job) *generation { return j.reader.(*generation) }

func (r *rig) step() bool {
	r.t.Helper()
	busy, err := r.advance()
	if err == nil && !busy && r.scheduler.pool.host.busy() {
		busy, err = true, r.model.Host.Wait()
	}
	if err != nil {
		r.t.Fatal(err)
	}
	r.notifyCallers()
	return busy
}

// drain runs every job to its end, and checks that no page has leaked.
func (r *rig) drain() {
	r.t.Helper()
	for r.step() {
		if r.scheduler.steps > 1e6 {
			r.t.Fatal("the jobs never end")
		}
	}
	pool := r.scheduler.pool
	if stats := r.stats(); stats.Running+stats.Waiting+stats.PagesInUse != 0 || stats.HostPagesInUse != pool.host.idle.Len() {
		r.t.Fatalf("idle with %+v", stats)
	}
	for _, c := range pool.index.pages {
		if c.idleOnDevice == nil && c.idleOnHost == nil {
			r.t.Fatalf("the index has a page that neither tier would ever evict: %+v", c)
		}
	}
}

func tokenIDs(samples []device.Sample) []int32 {
	var ids []int32
	for _, sample := range samples {
		ids = append(ids, sample.Token)
	}
	return ids
}

func checkAgainstSolo(t testing.TB, request Request, candidates []Piece) {
	t.Helper()
	if len(candidates) != request.Candidates {
		t.Fatalf("got %d candidates, want %d", len(candidates), request.Candidates)
	}
	for i, candidate := range candidates {
		if got, want := tokenIDs(candidate.Tokens), soloTokens(request, i); !slices.Equal(got, want) || candidate.Finish == Unfinished {
			t.Fatalf("candidate %d: got %v (finish %d), want %v", i, got, candidate.Finish, want)
		}
	}
}

func (r *rig) check(jobs ...*job) {
	r.t.Helper()
	for _, j := range jobs {
		checkAgainstSolo(r.t, *generationOf(j).request, generationOf(j).whole())
		checkPromptLogprobs(r.t, *generationOf(j).request, generationOf(j).prompt)
	}
}

func checkPromptLogprobs(t testing.TB, request Request, got []device.Sample) {
	t.Helper()
	var want []sampler.TokenLogprob
	for i := 1; request.PromptLogprobs && i < len(request.Prompt); i++ {
		want = append(want, sampler.TokenLogprob{Token: request.Prompt[i], Logprob: fakeLogprob(stateOf(request.Prompt[:i]), request.Prompt[i])})
	}
	if !slices.EqualFunc(got, want, func(a device.Sample, b sampler.TokenLogprob) bool { return a.TokenLogprob == b }) {
		t.Fatalf("got the prompt logprobs %v, want %v", got, want)
	}
}

func newRequest(seed uint64, promptTokens, candidates, maxTokens int) Request {
	random := rand.New(rand.NewPCG(seed, 1))
	prompt := make([]int32, promptTokens)
	for i := range prompt {
		prompt[i] = random.Int32N(fakeVocabulary)
	}
	return Request{Prompt: prompt, Candidates: candidates, MaxTokens: maxTokens, Seed: seed, Params: sampler.Neutral(), Judge: likeliestFirst}
}

func likeliestFirst(_ context.Context, candidates []Piece) error {
	slices.SortStableFunc(candidates, func(a, b Piece) int { return cmp.Compare(b.MeanLogprob(), a.MeanLogprob()) })
	return nil
}

func TestRandomArrivalsCancellationsRewindsAndPreemptions(t *testing.T) {
	var preemptions, cached, restored int64
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			outputs := 6 + random.IntN(20)
			limits := Limits{Rows: outputs + 1 + random.IntN(60), Outputs: outputs, Pages: PagesForContext(100+400) + random.IntN(40)}
			if seed%3 == 0 {
				limits.Levels = []int{limits.Rows / 2, limits.Rows}
			}
			if seed%5 < 3 {
				limits.HostPages = 1 + random.IntN(150)
			}
			r := newRig(t, limits, seed%4 != 0, seed%2 == 1)
			var jobs []*job
			for range 150 {
				switch event := random.IntN(12); {
				case event < 2:
					// Few prompt seeds, so that prompts share prefixes of many lengths.
					request := newRequest(random.Uint64N(3), 1+random.IntN(100), 1+random.IntN(6), 1+random.IntN([]int{3, 40, 400}[random.IntN(3)]))
					request.Seed, request.MinTokens = random.Uint64(), random.IntN(request.MaxTokens)
					request.EndTokens = []int32{3}[:random.IntN(2)]
					request.PromptLogprobs, request.Siblings = random.IntN(4) == 0, random.IntN(3)
					jobs = append(jobs, r.start(request))
				case event == 3 && len(jobs) > 0:
					j := jobs[random.IntN(len(jobs))]
					if seq := &j.sequences[random.IntN(len(j.sequences))]; !seq.finished && len(seq.tokens) > 0 {
						kept := random.IntN(len(seq.tokens))
						r.scheduler.rewind(seq, kept)
						generationOf(j).candidates[seq.index].tokens = generationOf(j).candidates[seq.index].tokens[:kept]
					} else if j.live == 0 {
						r.scheduler.keepOnly(j, seq.index)
					}
				case event == 2 && len(jobs) > 0 && random.IntN(2) == 0:
					victim := random.IntN(len(jobs))
					r.scheduler.cancel(jobs[victim])
					jobs = slices.Delete(jobs, victim, victim+1)
				default:
					for range random.IntN(12) {
						r.step()
					}
				}
			}
			r.drain()
			r.check(jobs...)
			preemptions, cached = preemptions+r.stats().Preemptions, cached+r.stats().CachedTokens
			restored += r.stats().RestoredTokens
		})
	}
	if preemptions < 100 || cached < 1000 || restored < 1000 {
		t.Errorf("only %d preemptions, %d cached tokens and %d from the host were exercised", preemptions, cached, restored)
	}
}

func TestPromptIsComputedAndStoredOnce(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 8, Pages: 200}, true, false)
	r.runner.onSubmit = func(b *device.Batch) error {
		if len(b.Groups) != 1 || b.Groups[0].Spans[0].Position >= 1000 && (len(b.Groups[0].Shared) != 62 || len(b.Groups[0].Spans) != 8) {
			return fmt.Errorf("the candidates do not share the prompt: %+v", b.Groups)
		}
		if used := r.scheduler.pool.inUse(); used > 63+8*5 {
			return fmt.Errorf("%d pages are in use", used)
		}
		return nil
	}
	j := r.start(newRequest(1, 1000, 8, 64))
	r.drain()
	r.check(j)
	if want := 1000 + 8*63; r.runner.rows != want {
		t.Errorf("computed %d rows, want %d", r.runner.rows, want)
	}
}

func TestFinishedCandidateLeavesTheBatch(t *testing.T) {
	for surplus, overlap := range []bool{false, true} {
		r := newRig(t, Limits{Rows: 64, Outputs: 8, Pages: 400}, true, overlap)
		request := newRequest(2, 20, 8, 600)
		request.EndTokens = []int32{1, 2}
		j := r.start(request)
		r.drain()
		r.check(j)
		tokens := 0
		for i := range 8 {
			tokens += len(soloTokens(request, i))
		}
		if want := 20 + tokens - 8 + 8*surplus; r.runner.rows != want || r.generatedTokens != int64(tokens) {
			t.Errorf("overlap %v: %d rows and %d tokens, want %d and %d", overlap, r.runner.rows, r.generatedTokens, want, tokens)
		}
	}
}

func TestPrefixCache(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 8, Pages: 12}, true, false)
	run := func(request Request) int {
		j := r.start(request)
		r.drain()
		r.check(j)
		return j.cachedTokens
	}
	got := []int{
		run(newRequest(1, 64, 1, 2)),
		run(newRequest(1, 64, 1, 2)),  // the last token is always computed
		run(newRequest(1, 70, 1, 2)),  // a longer prompt finds all four pages
		run(newRequest(2, 144, 1, 2)), // ten pages, which evict the first prompt from its end
		run(newRequest(1, 70, 1, 2)),
	}
	if want := []int{0, 48, 64, 0, 32}; !slices.Equal(got, want) {
		t.Errorf("cached tokens: got %v, want %v", got, want)
	}
}

func TestNextTurnFindsTheWinner(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		r := newRig(t, Limits{Rows: 256, Outputs: 8, Pages: 80}, true, overlap)
		request := newRequest(1, 70, 4, 50)
		first := r.start(request)
		r.drain()
		r.scheduler.keepOnly(first, 2)
		if idle := r.scheduler.pool.idle(); idle != (70+49)/16 {
			t.Errorf("%d pages are cached, want those of the prompt and the winner", idle)
		}
		for candidate, want := range map[int]int{2: 112, 1: 64} {
			next := newRequest(2, 0, 2, 5)
			next.Prompt = slices.Concat(request.Prompt, soloTokens(request, candidate), []int32{1, 2, 3})
			j := r.start(next)
			r.drain()
			if r.check(j); j.cachedTokens != want {
				t.Errorf("after candidate %d, %d tokens were cached, want %d", candidate, j.cachedTokens, want)
			}
		}
	}
}

func TestWinnerKeepsPagesThatALoserPublished(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 8, Pages: 80}, true, false)
	request := newRequest(1, 70, 3, 50)
	r.runner.onSubmit = func(b *device.Batch) error {
		for i := range b.Outputs {
			b.Outputs[i].Uniform = 0
		}
		return nil
	}
	j := r.start(request)
	r.drain()
	r.scheduler.keepOnly(j, 2)
	if matched := r.scheduler.pool.index.match(j.scope, 0, slices.Concat(j.prompt, j.sequences[2].tokens)); len(matched) != 7 {
		t.Errorf("%d pages of three equal candidates are left, want 7", len(matched))
	}
}

func TestSameNewPrefixInOneStep(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 8, Pages: 40}, true, false)
	first, second := r.start(newRequest(1, 70, 2, 5)), r.start(newRequest(1, 90, 2, 5))
	r.drain()
	third := r.start(newRequest(1, 90, 2, 5))
	r.drain()
	r.check(first, second, third)
	if second.cachedTokens != 0 || third.cachedTokens != 80 {
		t.Errorf("cached %d and %d tokens, want 0 and 80", second.cachedTokens, third.cachedTokens)
	}
}

func TestLongPromptDoesNotStallReplies(t *testing.T) {
	r := newRig(t, Limits{Rows: 32, Outputs: 8, Pages: 200}, true, false)
	running := r.start(newRequest(1, 5, 4, 100))
	r.step()
	long := r.start(newRequest(2, 2000, 1, 1))
	for step := 2; step <= 50; step++ {
		r.step()
		if got := len(running.sequences[3].tokens); got != step {
			t.Fatalf("after %d steps the reply has %d tokens", step, got)
		}
	}
	if want := 49 * (32 - 4); long.computed != want {
		t.Errorf("the long prompt has advanced by %d, want %d", long.computed, want)
	}
}

func TestShortRequestDoesNotWaitForAHugeOne(t *testing.T) {
	// The first request's candidates will in time want more than the whole pool.
	r := newRig(t, Limits{Rows: 64, Outputs: 32, Pages: 100}, true, false)
	huge := r.start(newRequest(1, 20, 16, 250))
	r.step()
	short := r.start(newRequest(2, 20, 8, 10))
	for range 10 {
		r.step()
	}
	if short.live != 0 || r.stats().Preemptions != 0 {
		t.Errorf("the short request has not ended: %+v", r.stats())
	}
	r.drain()
	r.check(huge, short)
}

func TestLoadFarBeyondThePool(t *testing.T) {
	r := newRig(t, Limits{Rows: 512, Outputs: 256, Pages: 1800}, true, true)
	r.model.Runner = &countingRunner{}
	var jobs []*job
	for seed := range uint64(200) {
		jobs = append(jobs, r.start(newRequest(seed, 30, 50, 600)))
	}
	for r.step() {
		for len(jobs) > 0 && jobs[0].live == 0 {
			for _, candidate := range generationOf(jobs[0]).whole() {
				for i, sample := range candidate.Tokens {
					if int(sample.Token) != i+30 {
						t.Fatalf("token %d came from position %d", i, sample.Token)
					}
				}
				if len(candidate.Tokens) != 600 {
					t.Fatalf("a candidate has %d tokens", len(candidate.Tokens))
				}
			}
			jobs[0], jobs = nil, jobs[1:]
		}
	}
	r.drain()
	if stats := r.stats(); len(jobs) != 0 || stats.GeneratedTokens != 200*50*600 || stats.Preemptions == 0 {
		t.Errorf("%d jobs are left after %+v", len(jobs), stats)
	}
}

// countingRunner costs next to nothing: each token is the position that it will take.
type countingRunner struct {
	device.Runner
	results           [device.MaxInFlight][]device.Sample
	submitted, waited int
	positions         []int32
}

func (c *countingRunner) Submit(b *device.Batch) error {
	c.positions = c.positions[:0]
	for _, group := range b.Groups {
		for _, span := range group.Spans {
			for row := range span.Rows {
				c.positions = append(c.positions, span.Position+row)
			}
		}
	}
	samples := &c.results[c.submitted%device.MaxInFlight]
	*samples = (*samples)[:0]
	for _, output := range b.Outputs {
		*samples = append(*samples, device.Sample{TokenLogprob: sampler.TokenLogprob{Token: c.positions[output.Row] + 1}})
	}
	c.submitted++
	return nil
}

func (c *countingRunner) Wait() ([]device.Sample, error) {
	c.waited++
	return c.results[(c.waited-1)%device.MaxInFlight], nil
}
