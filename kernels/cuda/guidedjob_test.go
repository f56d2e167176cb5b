//go:build (cuda || emulated) && wholejob

package cuda_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"bora/internal/backend"
	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/quant"
	"bora/sampler"
)

// counting allows the tokens that equal their place in the reply, modulo 4.
type counting struct {
	// before is called with the place.
	before func(int)
}

func (c counting) Allow(reply []int32, mask []uint32) (engine.Verdict, error) {
	c.before(len(reply))
	for i := range mask {
		mask[i] = 0x11111111 << (len(reply) % 4)
	}
	return engine.Masked, nil
}

// withEngine runs the unquantized test model, with graphs and overlap, until clients returns.
func withEngine(t *testing.T, deviceName string, clients func(*engine.Lane)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dev, source := must(backend.Open(backend.Options{Device: deviceName})), must(model.Open(t.Context(), testmodel.Dir(), model.OpenOptions{}))
	defer dev.Close()
	defer source.Close()
	limits := engine.Limits{Rows: 96, Outputs: 32, Pages: 64}
	loaded := must(model.Load(t.Context(), dev, source, model.LoadOptions{Profile: quant.None, MaxRows: limits.Rows, MaxOutputs: limits.Outputs, MaxContext: 64}))
	defer loaded.Runner.Close()
	if err := loaded.Runner.AllocatePages(limits.Pages); err != nil {
		t.Fatal(err)
	}
	e := engine.New(engine.Config{Models: []engine.Model{{Runner: loaded.Runner, Limits: limits}}, MaxQueue: 4, Overlap: true})
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		clients(e.Lane(""))
	}()
	if err := e.Run(ctx); err != nil {
		t.Fatal(err)
	}
}

// TestWholeJobWithGuides runs a plain request beside a guided one with a ban, and one whose Guide
// is late. The CPU is then forced through their tokens, which shows that logprobs are the model's
// own, and that rewinding and sitting out leave the right keys and values.
func TestWholeJobWithGuides(t *testing.T) {
	if !hasDevice() {
		t.Skip("no usable GPU")
	}
	const replyTokens = 8
	prompt := []int32{1, 330, 415, 272, 504, 302, 264, 298, 304, 369, 349, 297, 354, 395, 356}
	banned := func(token int32) bool { return token%3 == 0 }
	plainEnded, results := make(chan struct{}), make([]*engine.Result, 3)
	withEngine(t, "cuda", func(lane *engine.Lane) {
		var clients sync.WaitGroup
		for i, adapt := range []func(*engine.Request){
			func(*engine.Request) {},
			func(r *engine.Request) {
				r.NewGuide = func() engine.Guide { return counting{func(int) {}} }
				r.NewCensor = func() engine.Censor {
					return func(reply []int32) (int, bool) { return 1, banned(reply[len(reply)-1]) }
				}
			},
			func(r *engine.Request) {
				r.NewGuide = func() engine.Guide {
					return counting{func(place int) {
						if place == 2 {
							<-plainEnded
						}
					}}
				}
			},
		} {
			request := engine.Request{Prompt: prompt, Candidates: 4, MaxTokens: replyTokens, Seed: uint64(i), Params: sampler.Neutral()}
			request.Params.TopK = 40
			adapt(&request)
			clients.Go(func() {
				if results[i] = must(lane.Generate(t.Context(), request, nil)); i == 0 {
					close(plainEnded)
				}
			})
		}
		clients.Wait()
	})
	withEngine(t, "cpu", func(lane *engine.Lane) {
		for i, result := range results {
			for _, candidate := range result.Candidates {
				request := engine.Request{Prompt: slices.Clone(prompt), Candidates: 1, PromptLogprobs: true, Params: sampler.Neutral()}
				for place, sample := range candidate.Tokens {
					if i > 0 && int(sample.Token)%4 != place%4 || i == 1 && banned(sample.Token) {
						t.Errorf("request %d has the forbidden token %d at %d", i, sample.Token, place)
					}
					request.Prompt = append(request.Prompt, sample.Token)
				}
				want := must(lane.Generate(t.Context(), request, nil)).Prompt[len(prompt)-1:]
				if len(want) != replyTokens {
					t.Errorf("request %d has a reply of %d tokens", i, len(want))
				}
				for place, sample := range candidate.Tokens {
					// The same bound as on a float16 model's distance from transformers.
					if math.Abs(float64(sample.Logprob-want[place].Logprob)) > 0.02 {
						t.Errorf("request %d has %v at %d, and the CPU %v", i, sample, place, want[place])
					}
				}
			}
		}
	})
}
