package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bora/internal/device"
	"bora/sampler"
)

const endToken = 7

type guideFunc func(reply []int32, mask []uint32) (Verdict, error)

func (f guideFunc) Allow(reply []int32, mask []uint32) (Verdict, error) { return f(reply, mask) }

func (f guideFunc) guide(r Request) Request {
	r.NewGuide = func() Guide { return f }
	return r
}

// allowOnly also sets the bits past the vocabulary, which must count for nothing.
func allowOnly(mask []uint32, tokens ...int32) (Verdict, error) {
	mask[0], mask[1] = 0, math.MaxUint32&^(1<<(fakeVocabulary-32)-1)
	for _, token := range tokens {
		mask[token/32] |= 1 << (token % 32)
	}
	return Masked, nil
}

// byHash has a mask that depends on every token of the reply. Some places are free, and all from the 24th.
func byHash(reply []int32, mask []uint32) (Verdict, error) {
	state := nextState(stateOf(reply), 0) >> 20
	switch {
	case slices.Contains(reply, endToken):
		return 0, errors.New("the reply has ended")
	case len(reply) >= 24:
		return FreeFromNowOn, nil
	case state%5 == 0:
		return Free, nil
	}
	return allowOnly(mask, int32(state>>8%fakeVocabulary), int32(state>>16%fakeVocabulary), int32(8+state>>24%42))
}

// choice allows these replies, each followed by the end token.
func choice(options ...[]int32) guideFunc {
	return func(reply []int32, mask []uint32) (Verdict, error) {
		var next []int32
		for _, option := range options {
			if len(option) >= len(reply) && slices.Equal(option[:len(reply)], reply) {
				next = append(next, append(slices.Clip(option), endToken)[len(reply)])
			}
		}
		return allowOnly(mask, next...)
	}
}

func banTokens(tokens ...int32) Censor {
	return func(reply []int32) (int, bool) {
		if slices.Contains(tokens, reply[len(reply)-1]) {
			return 1, true
		}
		return 0, false
	}
}

func eachOverlap(t *testing.T, test func(t *testing.T, overlap bool)) {
	for _, overlap := range []bool{false, true} {
		t.Run(fmt.Sprint("overlap ", overlap), func(t *testing.T) { test(t, overlap) })
	}
}

func TestOnlyStepsWithGuidesAreHeld(t *testing.T) {
	eachOverlap(t, func(t *testing.T, overlap bool) {
		r := newRig(t, testLimits, true, overlap)
		var held []bool
		r.runner.onSubmit = func(b *device.Batch) error { held = append(held, b.Held); return nil }
		plain, guided := r.start(newRequest(1, 20, 3, 40)), r.start(guideFunc(byHash).guide(withEnd(newRequest(2, 20, 8, 40))))
		r.drain()
		r.check(plain, guided)
		// The 25th step learns that the rest is free.
		if want := append(slices.Repeat([]bool{true}, 25), make([]bool, 15)...); !slices.Equal(held, want) {
			t.Errorf("held steps: %v", held)
		}
	})
}

func withEnd(r Request) Request {
	r.EndTokens = []int32{endToken}
	return r
}

func TestEqualMasksAreSentOnce(t *testing.T) {
	r := newRig(t, testLimits, true, true)
	r.start(newRequest(1, 20, 3, 5))
	r.start(choice([]int32{1, 2, 3, 4, 5}).guide(newRequest(2, 20, 8, 5)))
	r.drain()
	if r.runner.masksSent != 5 {
		t.Errorf("%d masks were sent in 5 steps", r.runner.masksSent)
	}
}

func TestWhatBansLeaveOfAMask(t *testing.T) {
	ban := func(token int32) func(*Request) {
		return func(r *Request) { r.Params.Bias = []sampler.TokenBias{{Token: token, Bias: float32(math.Inf(-1))}} }
	}
	censor := func(tokens ...int32) func(*Request) {
		return func(r *Request) { r.NewCensor = forAll(banTokens(tokens...)) }
	}
	minTokens := func(r *Request) { r.MinTokens = 10 }
	long := slices.Repeat([]int32{1}, heldUnderMask+3)
	for _, c := range []struct {
		name   string
		guide  guideFunc
		set    func(*Request)
		want   []int32
		finish Finish
	}{
		{"a bias leaves another", choice([]int32{1, 2}, []int32{1, 40}), ban(2), []int32{1, 40, endToken}, Stopped},
		{"a bias leaves nothing", choice([]int32{1, 2}), ban(2), []int32{1}, Length},
		{"a bias leaves no first token", choice([]int32{1}), ban(1), nil, Length},
		{"an empty mask", choice(), minTokens, nil, Length},
		{"a ban of the end gives way", choice([]int32{1}), ban(endToken), []int32{1, endToken}, Stopped},
		{"MinTokens gives way", choice([]int32{1}), minTokens, []int32{1, endToken}, Stopped},
		{"MinTokens holds while it can", choice([]int32{1}, []int32{1, 2}), minTokens, []int32{1, 2, endToken}, Stopped},
		{"MinTokens and a bias leave nothing", choice([]int32{1}, []int32{1, 2}), func(r *Request) { minTokens(r); ban(2)(r) }, []int32{1}, Length},
		{"a censor goes back past the ban", choice([]int32{1, 2, 3, 4}, []int32{1, 2, 5}, []int32{30, 31}), censor(4, 5), []int32{30, 31, endToken}, Stopped},
		{"a censor leaves nothing", choice([]int32{1, 2}, []int32{3, 2}), censor(2), nil, Length},
		{"a censor cannot take back what is final", choice(append(long, 2)), censor(2), long[:3], Length},
	} {
		t.Run(c.name, func(t *testing.T) {
			eachOverlap(t, func(t *testing.T, overlap bool) {
				r := newRig(t, testLimits, true, overlap)
				request := c.guide.guide(withEnd(newRequest(1, 32, 8, 50)))
				request.PromptLogprobs = true
				c.set(&request)
				j := r.start(request)
				r.drain()
				for _, got := range generationOf(j).whole() {
					if !slices.Equal(tokenIDs(got.Tokens), c.want) || got.Finish != c.finish || r.scheduler.steps > 150 {
						t.Errorf("got %v (finish %d) after %d steps", tokenIDs(got.Tokens), got.Finish, r.scheduler.steps)
					}
				}
				checkPromptLogprobs(t, request, generationOf(j).prompt)
			})
		})
	}
}

func TestARewindingEndsFreedom(t *testing.T) {
	eachOverlap(t, func(t *testing.T, overlap bool) {
		r := newRig(t, testLimits, true, overlap)
		request := guideFunc(func(reply []int32, mask []uint32) (Verdict, error) {
			if len(reply) > 0 && reply[0] == 1 {
				return FreeFromNowOn, nil
			}
			return allowOnly(mask, 1, 2)
		}).guide(newRequest(1, 20, 8, 6))
		// Whatever follows 1 is banned, a few tokens later.
		request.NewCensor = forAll(func(reply []int32) (int, bool) { return len(reply) * int(2-reply[0]), reply[0] == 1 && len(reply) == 4 })
		j := r.start(request)
		r.drain()
		for _, got := range generationOf(j).whole() {
			if tokens := tokenIDs(got.Tokens); len(tokens) != 6 || tokens[0] != 2 || slices.Max(tokens) > 2 {
				t.Errorf("got %v", tokens)
			}
		}
	})
}

func TestAFailingGuideFailsOnlyItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := startEngine(t, nil).Lane("generator")
		var clients sync.WaitGroup
		for want, fail := range map[string]func() error{
			"too complex": func() error { return errors.New("too complex") },
			"late":        func() error { time.Sleep(time.Minute); return errors.New("late") },
			"panicked":    func() error { panic("out of range") },
		} {
			clients.Go(func() {
				_, err := lane.Generate(t.Context(), guideFunc(func(reply []int32, _ []uint32) (Verdict, error) {
					if len(reply) == 3 {
						return Free, fail()
					}
					return Free, nil
				}).guide(newRequest(1, 20, 4, 30)), nil)
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want %q", err, want)
				}
			})
		}
		request := guideFunc(byHash).guide(withEnd(newRequest(2, 20, 4, 30)))
		result, err := lane.Generate(t.Context(), request, nil)
		if err != nil {
			t.Fatal(err)
		}
		checkAgainstSolo(t, request, result.Candidates)
		clients.Wait()
	})
}

func TestAHungGuideHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The prompt ends with a page and is not cached, so that all of it waits to be computed again.
		e := startEngine(t, func(c *Config, _ *fakeRunner) { c.NoPrefixCache = true })
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var client sync.WaitGroup
		calls := 0
		client.Go(func() {
			_, err := e.Lane("generator").Generate(ctx, guideFunc(func([]int32, []uint32) (Verdict, error) {
				calls++
				time.Sleep(2 * time.Hour)
				return Free, nil
			}).guide(newRequest(1, 320, 8, 30)), nil)
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		})
		time.Sleep(time.Minute)
		start := time.Now()
		if _, err := e.Lane("generator").Generate(t.Context(), guideFunc(byHash).guide(withEnd(newRequest(2, 20, 8, 20))), nil); err != nil {
			t.Fatal(err)
		}
		// Each step takes a second.
		if took := time.Since(start); took > 23*time.Second {
			t.Errorf("20 tokens took %v", took)
		}
		client.Wait()
		time.Sleep(3 * time.Hour)
		if stats := e.Stats()[0]; calls != 1 || stats.PagesInUse != 0 {
			t.Errorf("the cancelled request's Guides had %d calls, and left %+v", calls, stats)
		}
	})
}

func TestStepsStopWaitingForGuidesThatStaySlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each step takes a second, and would wait half as long again.
		lane := startEngine(t, func(c *Config, _ *fakeRunner) { c.Overlap = true }).Lane("generator")
		slowFor := func(tokens int) Request {
			return guideFunc(func(reply []int32, _ []uint32) (Verdict, error) {
				if len(reply) < tokens {
					time.Sleep(900 * time.Millisecond)
				}
				return Free, nil
			}).guide(newRequest(1, 20, 1, 40))
		}
		took := func(request Request) time.Duration {
			start := time.Now()
			if _, err := lane.Generate(t.Context(), request, nil); err != nil {
				t.Error(err)
			}
			return time.Since(start)
		}
		bystander := newRequest(2, 20, 1, 40)
		alone := took(bystander)
		var client sync.WaitGroup
		client.Go(func() {
			// At the same instant, either request might get the first step to itself.
			time.Sleep(100 * time.Millisecond)
			took(slowFor(40))
		})
		if beside := took(bystander); beside > alone+2*time.Second {
			t.Errorf("a bystander took %v, and alone %v", beside, alone)
		}
		client.Wait()
		if recovered := took(slowFor(2)); recovered > alone+10*time.Second {
			t.Errorf("after two slow masks a request took %v, against %v", recovered, alone)
		}
	})
}

// Guides that are often late, in a crowded pool, give the replies that prompt ones give alone.
func TestGuidedRepliesDependOnNoTiming(t *testing.T) {
	var preemptions, restored int64
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		limits := Limits{Rows: 13 + random.IntN(40), Outputs: 12, Pages: 9 + random.IntN(30), HostPages: 40 * int(seed/2%2), Adapters: 1}
		requests, alone := make([]Request, 8), make([][]Piece, 8)
		for i := range requests {
			request := withEnd(newRequest(seed*8+uint64(i%6), 16*(1+i%3)+i%2*5, 1+random.IntN(12), 40))
			if request.MinTokens = random.IntN(10); i > 0 {
				request = guideFunc(byHash).guide(request)
			}
			if random.IntN(2) == 0 {
				request.NewCensor = forAll(banPairs)
			}
			if random.IntN(3) == 0 {
				request.Prune = []Cut{{AfterTokens: 6, Keep: 2}}
			}
			if random.IntN(3) == 0 {
				request.Adapter = NewAdapter(func(int) error { return nil })
			}
			requests[i] = request
		}
		synctest.Test(t, func(t *testing.T) {
			open := func(limits Limits, overlap bool) *Engine {
				return startEngine(t, func(c *Config, runner *fakeRunner) {
					onSubmit := runner.onSubmit
					runner = newFakeRunner(limits)
					runner.onSubmit, c.Overlap, c.NoPrefixCache = onSubmit, overlap, seed%5 == 0
					c.Models[0] = Model{Name: "generator", Runner: runner, Host: runner.host, Limits: limits}
				})
			}
			quiet, busy := open(Limits{Rows: 64, Outputs: 32, Pages: 200, Adapters: 1}, false), open(limits, seed%2 == 0)
			for i, request := range requests {
				result, err := quiet.Lane("generator").Generate(t.Context(), request, nil)
				if err != nil {
					t.Fatal(err)
				}
				if alone[i] = result.Candidates; request.NewCensor == nil && request.Prune == nil {
					checkAgainstSolo(t, request, alone[i])
				}
			}
			var clients sync.WaitGroup
			for i, request := range requests {
				delays := rand.New(rand.NewPCG(seed, uint64(i)))
				if request.NewGuide != nil {
					request = guideFunc(func(reply []int32, mask []uint32) (Verdict, error) {
						time.Sleep([]time.Duration{0, 0, 0, 0, 0, 200, 600, 3000}[delays.IntN(8)] * time.Millisecond)
						return byHash(reply, mask)
					}).guide(request)
				}
				clients.Go(func() {
					time.Sleep(time.Duration(i) * 3 * time.Second)
					result, err := busy.Lane("generator").Generate(t.Context(), request, nil)
					if err != nil || !slices.EqualFunc(result.Candidates, alone[i], func(a, b Piece) bool {
						return a.Finish == b.Finish && slices.Equal(tokenIDs(a.Tokens), tokenIDs(b.Tokens))
					}) {
						t.Errorf("seed %d, request %d: got %v and %v, want %v", seed, i, result, err, alone[i])
					}
				})
			}
			clients.Wait()
			stats := busy.Stats()[0]
			if preemptions, restored = preemptions+stats.Preemptions, restored+stats.RestoredTokens; stats.PagesInUse != 0 {
				t.Errorf("seed %d: idle with %+v", seed, stats)
			}
		})
	}
	if preemptions == 0 || restored == 0 {
		t.Errorf("the runs had %d preemptions and restored %d tokens", preemptions, restored)
	}
}
