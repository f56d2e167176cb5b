package engine

import (
	"fmt"
	"slices"
	"testing"
)

// cpuLimits and gpuLimits are like a server's, with smaller pools.
var (
	cpuLimits = Limits{Rows: 256, Outputs: 192, Pages: PagesForContext(16384)}
	gpuLimits = Limits{Rows: 2048, Outputs: 1024, Pages: PagesForContext(65536), Levels: a100.costs(load24B, 32).levels()}
)

// newCountingRig is for more tokens than the fake model could check.
func newCountingRig(t *testing.T, limits Limits) *rig {
	return &rig{Lane: newLane(Model{Runner: &countingRunner{}, Limits: limits}, true, true), t: t}
}

// stepsToStart runs a request until every candidate has a token, and then to its end.
func (r *rig) stepsToStart(request Request) int {
	j, before := r.start(request), r.scheduler.steps
	for slices.ContainsFunc(j.sequences, func(s sequence) bool { return len(s.tokens) == 0 }) {
		r.step()
	}
	steps := r.scheduler.steps - before
	for j.live > 0 {
		r.step()
	}
	return steps
}

func TestAShortRequestStartsBesideAnyOther(t *testing.T) {
	for _, limits := range []Limits{cpuLimits, gpuLimits} {
		context := min((limits.Pages-1)*pageTokens, 32768)
		for _, other := range []struct {
			bodies, prompt, candidates, tokens int
			logprobs                           bool
		}{
			{1, 3, 128, 2000, false}, {1, 30, 128, context - 30, false}, {2, 3, 8, 4000, false}, {16, 3, 128, 100, false},
			{1, context - 1, 1, 1, false}, {1, context - 1, 1, 1, true}, {1, context - 200, 128, 200, false},
			{1, 3, 1, context - 3, false}, {64, 1200, 1, 64, false}, {6, 1200, 2, 64, false}, {128, 3, 1, 1000, false},
		} {
			t.Run(fmt.Sprint(limits.Rows, other), func(t *testing.T) {
				r := newCountingRig(t, limits)
				shorts := []Request{newRequest(0, 5, 1, 4), newRequest(0, 1024, 8, 16), newRequest(0, 20, 2, context-20)}
				shorts[2].EndTokens = []int32{23}
				var alone []int
				for _, short := range shorts {
					alone = append(alone, newCountingRig(t, limits).stepsToStart(short))
				}
				var last *job
				for seed := range uint64(other.bodies) {
					request := newRequest(seed+1, other.prompt, other.candidates, other.tokens)
					request.Siblings, request.PromptLogprobs = other.bodies, other.logprobs
					last = r.start(request)
				}
				// Early and late in the other's life, which ends or passes 3,000 steps.
				for round := 0; last.live > 0 && r.scheduler.steps < 3000; round++ {
					for range round * round {
						r.step()
					}
					short := shorts[round%3]
					short.CacheSalt = fmt.Sprint(round)
					if steps := r.stepsToStart(short); steps > alone[round%3]+20 {
						t.Fatalf("at step %d, a prompt of %d took %d steps to start, and alone %d", r.scheduler.steps, len(short.Prompt), steps, alone[round%3])
					}
				}
			})
		}
	}
}

func TestALargeRequestIsNotStarved(t *testing.T) {
	limits := Limits{Rows: 64, Outputs: 32, Pages: PagesForContext(1600)}
	for _, request := range []Request{newRequest(1, 1500, 2, 100), newRequest(1, 5, 32, 200), newRequest(1, 5, 1, 1590)} {
		for _, smallTokens := range []int{1, 20} {
			r := newRig(t, limits, smallTokens == 1, true)
			var large *job
			small := make([]*job, 30)
			for step := 0; large == nil || large.live > 0; step++ {
				for i, j := range small {
					if j == nil || j.live == 0 {
						small[i] = r.start(newRequest(uint64(step*30+i), 20, 2, smallTokens))
					}
				}
				if r.step(); step == 10 {
					large = r.start(request)
				} else if step == 6000 {
					t.Fatalf("%d of %d candidates of %d tokens are left", large.live, request.Candidates, request.MaxTokens)
				}
			}
			r.drain()
			r.check(large)
		}
	}
}

func TestAWideRequestRunsInWaves(t *testing.T) {
	r := newRig(t, Limits{Rows: 64, Outputs: 32, Pages: 60}, true, true)
	j := r.start(newRequest(1, 16, 32, 200))
	r.drain()
	if r.check(j); r.runner.rows != 16+32*199 {
		t.Errorf("%d rows were computed for %d tokens", r.runner.rows, 16+32*199)
	}
}

func TestEveryWaveReachesACut(t *testing.T) {
	r := newRig(t, Limits{Rows: 64, Outputs: 32, Pages: 30}, true, true)
	request := newRequest(1, 16, 16, 200)
	request.Prune = []Cut{{AfterTokens: 150, Keep: 1}}
	j := r.start(request)
	for r.step() {
	}
	if !j.awaitsVerdict() {
		t.Errorf("the candidates stopped at %v", lengths(generationOf(j).whole()))
	}
}

func TestSaltsKeepTenantsApart(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 8, Pages: 80}, true, false)
	var cached []int
	for _, salt := range []string{"", "a", "b", "a", ""} {
		request := newRequest(1, 70, 1, 2)
		request.CacheSalt = salt
		j := r.start(request)
		r.drain()
		cached = append(cached, j.cachedTokens)
	}
	if want := []int{0, 0, 0, 64, 64}; !slices.Equal(cached, want) {
		t.Errorf("cached tokens: got %v, want %v", cached, want)
	}
}
