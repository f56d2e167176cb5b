package cpu

import (
	"context"
	"reflect"
	"sync"
	"testing"
	"time"

	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/sampler"
)

// alternating allows every fourth token, and which those are depends on the token before.
// It takes so long over a reply's first and sixth.
type alternating time.Duration

func (a alternating) Allow(reply []int32, mask []uint32) (engine.Verdict, error) {
	next := int32(0)
	if len(reply) > 0 {
		next = (reply[len(reply)-1] + 1) % 4
	}
	if len(reply) == 0 || len(reply) == 5 {
		time.Sleep(time.Duration(a))
	}
	for i := range mask {
		mask[i] = 0x11111111 << next
	}
	return engine.Masked, nil
}

func startLane(t *testing.T, threads int, overlap bool) *engine.Lane {
	source := must(model.Open(t.Context(), testmodel.Dir(), model.OpenOptions{}))(t)
	defer source.Close()
	limits := engine.Limits{Rows: 64, Outputs: 32, Pages: 128}
	m := must(model.Load(t.Context(), openForTest(t, threads), source, model.LoadOptions{MaxRows: limits.Rows, MaxOutputs: limits.Outputs, MaxContext: 64}))(t)
	check(t, m.Runner.AllocatePages(limits.Pages))
	e := engine.New(engine.Config{Models: []engine.Model{{Runner: m.Runner, Limits: limits}}, MaxQueue: 8, Overlap: overlap})
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- e.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		check(t, <-done)
		check(t, m.Runner.Close())
	})
	return e.Lane("")
}

func TestGuidedRepliesAreTheSameInAnyCompany(t *testing.T) {
	generate := func(lane *engine.Lane, i int, delay time.Duration) []engine.Piece {
		request := engine.Request{Prompt: make([]int32, 14+i), Candidates: 3, MaxTokens: 20, Seed: uint64(i), Params: sampler.Neutral(), TopLogprobs: 2}
		if request.Params.TopK, request.Params.RepetitionPenalty = 40, 1.1; i > 0 {
			request.NewGuide = func() engine.Guide { return alternating(delay) }
		}
		result, err := lane.Generate(t.Context(), request, nil)
		if err != nil {
			t.Error(err)
			return nil
		}
		return result.Candidates
	}
	quiet, alone := startLane(t, 1, false), make([][]engine.Piece, 6)
	for i := range alone {
		alone[i] = generate(quiet, i, 0)
		for _, candidate := range alone[i] {
			for place, sample := range candidate.Tokens {
				if i > 0 && int(sample.Token)%4 != place%4 {
					t.Fatalf("request %d has the forbidden token %d at %d", i, sample.Token, place)
				}
			}
		}
	}
	for _, overlap := range []bool{false, true} {
		busy := startLane(t, 2, overlap)
		var clients sync.WaitGroup
		for i := range alone {
			clients.Go(func() {
				// Every other request is late for some steps, and computes their rows again.
				if got := generate(busy, i, time.Duration(i%2)*20*time.Millisecond); !reflect.DeepEqual(got, alone[i]) {
					t.Errorf("with overlap %v, request %d got %v, and alone %v", overlap, i, got, alone[i])
				}
			})
		}
		clients.Wait()
	}
}
