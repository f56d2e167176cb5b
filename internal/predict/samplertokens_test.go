package predict

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/reply"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/sampler"
	"bora/tokenizer"
)

func loadedTokenizer(t *testing.T, folder string) *tokenizer.Tokenizer {
	t.Helper()
	loaded, err := tokenizer.Load(folder)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestBreakersAreFoundInText(t *testing.T) {
	for _, family := range []string{"tekken", "metaspace", "smollm2"} {
		vocabulary := loadedTokenizer(t, "../../tokenizer/testdata/"+family)
		tokens := newSamplerTokens(vocabulary, nil)
		texts := []string{"\n", "", "Zyx#", "🦩"}
		found, err := tokens.breakers(t.Context(), texts)
		if again, _ := tokens.breakers(t.Context(), slices.Clone(texts)); err != nil || again != found {
			t.Fatalf("%s: equal lists do not share their breakers: %v", family, err)
		}
		for text, want := range map[string]bool{"one.\n\ntwo": true, "said Zyx# then": true, "a 🦩 b": true, "said Zyx then": false, "a 🦪 b": false} {
			ids, _ := vocabulary.Encode(text, false)
			broken := false
			for start := range ids {
				broken = broken || found.Longest(ids[start:]) > 0
			}
			if broken != want {
				t.Errorf("%s: %q holds a breaker: %t", family, text, broken)
			}
		}
	}
}

// longestBreakers returns the largest list that a request may bring.
func longestBreakers(seed uint64) []string {
	random, texts := rand.New(rand.NewPCG(seed, 0)), make([]string, 64)
	for i := range texts {
		for range 64 {
			texts[i] += string(rune('A' + random.IntN(26)))
		}
	}
	return texts
}

// stalling is the context of work that stops at its first poll, until resume is closed.
type stalling struct {
	context.Context
	stalled *atomic.Int32
	resume  chan struct{}
}

func (s stalling) Err() error {
	s.stalled.Add(1)
	<-s.resume
	return nil
}

func TestNewBreakersTakeTurnsAndSpareThoseInUse(t *testing.T) {
	tokens := newSamplerTokens(loadedTokenizer(t, testmodel.Dir()), nil)
	synctest.Test(t, func(t *testing.T) {
		translate := func(ctx context.Context, texts []string) *sampler.Breakers {
			found, err := tokens.breakers(ctx, texts)
			if err != nil {
				t.Error(err)
			}
			return found
		}
		usual := func() *sampler.Breakers { return translate(t.Context(), []string{"\n", ":"}) }
		first := usual()
		burst := stalling{t.Context(), new(atomic.Int32), make(chan struct{})}
		var requests sync.WaitGroup
		for seed := range uint64(200) {
			requests.Go(func() { translate(burst, longestBreakers(seed)) })
		}
		synctest.Wait()
		if working := burst.stalled.Load(); working < 1 || working > 4 {
			t.Errorf("%d lists are being translated at once", working)
		}
		during := usual()
		close(burst.resume)
		if requests.Wait(); during != first || usual() != first {
			t.Error("the usual list was translated again")
		}
	})
	// Allocations stand for work. Few of the 64 × 63 ways to cut the texts may be encoded.
	texts := longestBreakers(0)
	everyCut := 64 * 63 * testing.AllocsPerRun(1, func() { tokens.continuation(t.Context(), texts[0], 32) })
	if allocations := testing.AllocsPerRun(1, func() { _, _ = tokens.spellings(t.Context(), texts) }); allocations > everyCut/8 {
		t.Errorf("one list takes %.0f allocations, and every cut %.0f", allocations, everyCut)
	}
}

// fixedLogits is a device whose model always gives the same logits.
type fixedLogits struct {
	instantRunner
	logits []float32
}

func (r *fixedLogits) Submit(batch *device.Batch) error {
	samples := make([]device.Sample, len(batch.Outputs))
	for i, output := range batch.Outputs {
		samples[i].Token = output.Params.Sample(r.logits, nil, 0, output.Uniform)
	}
	r.queue = append(r.queue, samples)
	return nil
}

func TestXTCSparesAStepThatWouldLoseANewlineOrTheEnd(t *testing.T) {
	vocabulary := loadedTokenizer(t, testmodel.Dir())
	id := func(spelling string) int32 {
		token, ok := vocabulary.TokenID(spelling)
		if !ok {
			t.Fatalf("no token is %q", spelling)
		}
		return token
	}
	for likeliest, want := range map[string]string{"▁the": " and", "<0x0A>": "\n", "</s>": ""} {
		runner := &fixedLogits{logits: make([]float32, vocabulary.Size())}
		runner.logits[id(likeliest)], runner.logits[id("▁and")] = 21, 20
		e := engine.New(engine.Config{Models: []engine.Model{{Runner: runner, Limits: engine.Limits{Rows: 16, Outputs: 8, Pages: 16}}}, MaxQueue: 1})
		ctx, cancel := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- e.Run(ctx) }()
		service := New(Options{Engine: e, Lane: e.Lane(""), Tokenizer: vocabulary, Language: reply.NewLanguage(vocabulary, nil, vocabulary.Size()), EndTokens: []int32{id("</s>")}, Info: Info{MaxContext: 64, Vocabulary: vocabulary.Size()}})
		reply, err := service.Predict(ctx, &Request{Input: Input{Tokens: []int32{id("▁the")}}, Params: settings.Params{
			BestOf: new(1), MaxOutputTokens: new(1), Temperature: new(0.0), TopP: new(1.0), StoppingWords: []string{},
			XTCProbability: new(1.0), XTCThreshold: new(0.1),
		}}, nil)
		cancel()
		if err := errors.Join(err, <-stopped); err != nil {
			t.Fatal(err)
		}
		if got := reply.Candidates[0].Text; got != want {
			t.Errorf("with %q the likeliest: got %q, want %q", likeliest, got, want)
		}
	}
}
