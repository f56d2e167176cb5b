package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bora/internal/device"
)

var testLimits = Limits{Rows: 64, Outputs: 32, Pages: 600}

// startEngine runs an engine until the test ends. It is for use in a synctest
// bubble, where a step takes a second of fake time unless onSubmit is replaced.
func startEngine(t *testing.T, configure func(*Config, *fakeRunner)) *Engine {
	runner := newFakeRunner(testLimits)
	runner.onSubmit = func(*device.Batch) error { time.Sleep(time.Second); return nil }
	config := Config{Models: []Model{{Name: "generator", Runner: runner, Limits: testLimits}}, MaxQueue: 100, Overlap: true}
	if configure != nil {
		configure(&config, runner)
	}
	e := New(config)
	done := make(chan error, 1)
	go func() { done <- e.Run(t.Context()) }()
	t.Cleanup(func() { <-done })
	return e
}

func TestConcurrentStreamsAddUpToTheirResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, nil)
		var clients sync.WaitGroup
		for seed := range uint64(20) {
			clients.Go(func() {
				request := newRequest(seed, 40, 4, 30)
				request.EndTokens = []int32{7}
				streamed := make([]Piece, 4)
				result, err := e.Lane("generator").Generate(t.Context(), request, func(piece Piece) error {
					whole := &streamed[piece.Candidate]
					whole.Tokens, whole.Finish = append(whole.Tokens, piece.Tokens...), piece.Finish
					return nil
				})
				if err != nil {
					t.Error(err)
					return
				}
				checkAgainstSolo(t, request, result.Candidates)
				checkAgainstSolo(t, request, streamed)
			})
		}
		clients.Wait()
		if stats := e.Stats()[0]; stats.PagesInUse != 0 || stats.PromptTokens != 800 {
			t.Errorf("got %+v", stats)
		}
	})
}

func TestHangUpFreesPagesWithinTwoSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, nil)
		ctx, cancel := context.WithTimeout(t.Context(), 20500*time.Millisecond)
		defer cancel()
		if _, err := e.Lane("generator").Generate(ctx, newRequest(1, 40, 4, 2000), nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		before := e.Stats()[0]
		time.Sleep(time.Minute)
		if after := e.Stats()[0]; before.PagesInUse == 0 || after.PagesInUse != 0 || after.Steps > before.Steps+2 {
			t.Errorf("went from %+v to %+v", before, after)
		}
	})
}

func TestStalledReaderBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, nil)
		request := newRequest(1, 40, 4, 50)
		result, err := e.Lane("generator").Generate(t.Context(), request, func(Piece) error {
			if _, err := e.Lane("generator").Generate(t.Context(), newRequest(2, 40, 4, 100), nil); err != nil {
				return err
			}
			if stats := e.Stats()[0]; stats.PagesInUse != 0 {
				t.Errorf("the stalled request still runs: %+v", stats)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		checkAgainstSolo(t, request, result.Candidates)
	})
}

func TestFullQueueRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, func(c *Config, _ *fakeRunner) { c.MaxQueue = 2 })
		errs := make(chan error, 4)
		for seed := range uint64(4) {
			go func() {
				_, err := e.Lane("generator").Generate(t.Context(), newRequest(seed, 10, 32, 50), nil)
				errs <- err
			}()
			time.Sleep(3 * time.Second)
		}
		if err := <-errs; !errors.Is(err, ErrQueueFull) {
			t.Errorf("got %v", err)
		}
		if err := errors.Join(<-errs, <-errs, <-errs); err != nil {
			t.Error(err)
		}
	})
}

func TestDeviceTroubleStopsTheEngine(t *testing.T) {
	for want, onSubmit := range map[string]func(*device.Batch) error{
		"illegal address":             func(*device.Batch) error { return errors.New("illegal address") },
		"not finished a step in 1m0s": func(*device.Batch) error { time.Sleep(time.Hour); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			e := startEngine(t, func(c *Config, r *fakeRunner) { c.StepTimeout, r.onSubmit = time.Minute, onSubmit })
			for range 2 {
				if _, err := e.Lane("generator").Generate(t.Context(), newRequest(1, 10, 1, 5), nil); !errors.Is(err, ErrStopped) || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want %q", err, want)
				}
			}
			<-e.Stopped()
		})
	}
}

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, nil)
		request := newRequest(1, 10, 3, 5)
		request.NewStopper = func() Stopper { return func(int32, bool) bool { panic("broken decoder") } }
		if _, err := e.Lane("generator").Generate(t.Context(), request, nil); err == nil || !strings.Contains(err.Error(), "broken decoder") {
			t.Errorf("got %v", err)
		}
		if _, err := e.Lane("generator").Generate(t.Context(), newRequest(2, 10, 3, 5), nil); err != nil || e.Stats()[0].PagesInUse != 0 {
			t.Errorf("got %v with %+v", err, e.Stats()[0])
		}
	})
}

func TestRequestThatCannotRunIsRefused(t *testing.T) {
	e := New(Config{Models: []Model{{Name: "generator", Runner: newFakeRunner(testLimits), Limits: testLimits}}, MaxQueue: 1})
	for _, request := range []Request{newRequest(1, 0, 1, 1), newRequest(1, 1, 33, 1), newRequest(1, 1, 1, 0), newRequest(1, 9000, 1, 600)} {
		if _, err := e.Lane("generator").Generate(t.Context(), request, nil); err == nil {
			t.Errorf("accepted %d tokens, %d candidates and %d more", len(request.Prompt), request.Candidates, request.MaxTokens)
		}
	}
}

func TestClassifyComputesTheContextOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		classifier := newFakeClassifier(testLimits)
		e := startEngine(t, func(c *Config, _ *fakeRunner) {
			c.Models = append(c.Models, Model{Name: "classifier", Runner: classifier, Limits: testLimits})
		})
		context := newRequest(1, 100, 1, 1).Prompt
		for wantRows, texts := range map[int][][]int32{
			100 + 2 + 70: {append(slices.Clip(context), 1, 2), context, slices.Concat(context, make([]int32, 70))},
			3 + 1:        {{1, 2, 3}, {4}},
		} {
			classifier.rows = 0
			scores, err := e.Lane("classifier").Classify(t.Context(), Client{}, texts)
			if err != nil || classifier.rows != wantRows {
				t.Fatalf("got %v after %d rows, want %d", err, classifier.rows, wantRows)
			}
			for i, text := range texts {
				if want := []float32{-1, fakeScore(stateOf(text))}; !slices.Equal(scores[i], want) {
					t.Errorf("text %d scored %g, want %g", i, scores[i], want)
				}
			}
		}
	})
}

func TestPromptLogprobsOfACachedPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, nil)
		for _, request := range []Request{newRequest(1, 300, 2, 5), newRequest(1, 300, 32, 0), newRequest(1, 1, 1, 0)} {
			request.PromptLogprobs = true
			pieces := 0
			result, err := e.Lane("generator").Generate(t.Context(), request, func(piece Piece) error {
				if pieces++; pieces == 1 {
					checkPromptLogprobs(t, request, piece.Prompt)
				}
				return nil
			})
			if err != nil || pieces < request.Candidates {
				t.Fatalf("got %v after %d pieces", err, pieces)
			}
			checkPromptLogprobs(t, request, result.Prompt)
			checkAgainstSolo(t, request, result.Candidates)
		}
		if stats := e.Stats()[0]; stats.GeneratedTokens != 10 || stats.PagesInUse != 0 {
			t.Errorf("got %+v", stats)
		}
	})
}

func TestEveryLanesBacklogRefusesOnlyNewRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, func(c *Config, r *fakeRunner) {
			classifier := newFakeClassifier(testLimits)
			classifier.onSubmit, c.MaxQueue = r.onSubmit, 4
			c.Models = append(c.Models, Model{Name: "classifier", Runner: classifier, Limits: testLimits})
		})
		var texts [][]int32
		for seed := range uint64(40) {
			texts = append(texts, append([]int32{1}, newRequest(seed, 200, 1, 1).Prompt...))
		}
		flood := make(chan error)
		go func() {
			_, err := e.Lane("classifier").Classify(t.Context(), Client{}, texts)
			flood <- err
		}()
		time.Sleep(2 * time.Second)
		if _, err := e.Lane("generator").Generate(t.Context(), newRequest(1, 10, 1, 5), nil); !errors.Is(err, ErrQueueFull) {
			t.Errorf("a new request got %v", err)
		}
		if stats := e.Stats(); stats[0].Waiting != 0 || stats[1].Waiting < 38 || stats[1].Name != "classifier" {
			t.Errorf("got %+v", stats)
		}
		// More texts than a step has outputs.
		same := slices.Repeat([][]int32{{1, 2, 3}}, testLimits.Outputs+1)
		if scores, err := e.Lane("classifier").Classify(t.Context(), Client{Admitted: true}, same); err != nil || scores[testLimits.Outputs][1] != fakeScore(stateOf(same[0])) {
			t.Errorf("an admitted request got %v, %v", scores, err)
		}
		if err := <-flood; err != nil {
			t.Error(err)
		}
	})
}

func TestResultHasTheTimeOfEachStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result, err := startEngine(t, func(c *Config, _ *fakeRunner) { c.Overlap = false }).Lane("generator").Generate(t.Context(), newRequest(1, 10, 3, 5), nil)
		if err != nil || !slices.Equal(result.TokenGaps, slices.Repeat([]time.Duration{time.Second}, 4)) || result.Finished.Sub(result.Started) != 5*time.Second {
			t.Errorf("got %+v and %v", result, err)
		}
	})
}

func TestOnlyTheLastPieceOfAStepHasNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var more []bool
		e := startEngine(t, func(config *Config, _ *fakeRunner) { config.Overlap = false })
		_, err := e.Lane("generator").Generate(t.Context(), newRequest(1, 40, 3, 5), func(piece Piece) error {
			more = append(more, piece.More)
			return nil
		})
		if want := slices.Repeat([]bool{true, true, false}, 5); err != nil || !slices.Equal(more, want) {
			t.Errorf("got %v and %v, want %v", more, err, want)
		}
	})
}
