//go:build emulated && !cuda

package cuda

import (
	"context"
	"runtime"
	"testing"

	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/kernels/cuda/internal/emulation"
	"bora/sampler"
)

type evenTokens struct{}

func (evenTokens) Allow(_ []int32, mask []uint32) (engine.Verdict, error) {
	for i := range mask {
		mask[i] = 0x55555555
	}
	return engine.Masked, nil
}

// rankBesideAReply classifies three times while a reply is being generated, and returns what the card saw.
func rankBesideAReply(t *testing.T, overlap bool, newGuide func() engine.Guide) (counters emulation.Counters, steps int64) {
	g := openGPU(t, Options{})
	load := func(name string) engine.Model {
		source := must(model.Open(t.Context(), testmodel.Fixture(name), model.OpenOptions{}))
		t.Cleanup(func() { source.Close() })
		limits := engine.Limits{Rows: 16, Outputs: 4, Pages: 16}
		loaded := must(model.Load(t.Context(), g, source, model.LoadOptions{MaxRows: limits.Rows, MaxOutputs: limits.Outputs, MaxContext: 128}))
		t.Cleanup(func() { succeed(t, loaded.Runner.Close()) })
		succeed(t, loaded.Runner.AllocatePages(limits.Pages))
		return engine.Model{Name: name, Runner: loaded.Runner, Limits: limits}
	}
	e := engine.New(engine.Config{
		Models:   []engine.Model{load("sliding-window"), load("mistral-classifier")},
		MaxQueue: 4, Overlap: overlap,
	})
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		_, _ = e.Lane("sliding-window").Generate(ctx, engine.Request{Prompt: []int32{1, 2, 3}, Candidates: 1, MaxTokens: 120, Params: sampler.Neutral(), NewGuide: newGuide}, func(engine.Piece) error {
			for round := range int32(3) {
				if _, err := e.Lane("mistral-classifier").Classify(ctx, engine.Client{}, [][]int32{{1, 5, round, 7}, {1, 5, round, 8, 9}}); err != nil {
					t.Error(err)
				}
			}
			// Pieces that are already waiting must not start another round.
			stop()
			return ctx.Err()
		})
	}()
	for e.Stats()[0].Waiting == 0 {
		runtime.Gosched()
	}
	counters = emulation.Count("", func() { succeed(t, e.Run(ctx)) })
	return counters, e.Stats()[0].Steps
}

func TestRankingNeverDrainsThePipeline(t *testing.T) {
	// Every step of the generator is one graph, and so is the trunk of each of the classifier's.
	// With a Guide it is only the generator's trunk too.
	for name, newGuide := range map[string]func() engine.Guide{"plain": nil, "guided": func() engine.Guide { return evenTokens{} }} {
		counters, steps := rankBesideAReply(t, true, newGuide)
		if counters.DrainingWaits > 1 || counters.SpinningWaits+counters.Allocations != 0 || counters.GraphLaunches != steps+3*2 {
			t.Errorf("%s: want no drain before the end, no spinning or allocating, and a graph for each of %d + 6 steps: %+v", name, steps, counters)
		}
	}
	if counters, _ := rankBesideAReply(t, false, nil); counters.DrainingWaits < 3*2 {
		t.Errorf("without overlap every step should drain it: %+v", counters)
	}
}
