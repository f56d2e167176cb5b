package predict

import (
	"context"
	"errors"
	"slices"
	"testing"

	"bora/internal/breakers"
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
		found, err := tokens.breakers(texts)
		if again, _ := tokens.breakers(slices.Clone(texts)); err != nil || again != found {
			t.Fatalf("%s: equal lists do not share their breakers: %v", family, err)
		}
		for text, want := range map[string]bool{"one.\n\ntwo": true, "said Zyx# then": true, "a 🦩 b": true, "said Zyx then": false, "a 🦪 b": false} {
			ids, _ := vocabulary.Encode(text, false)
			broken := false
			for start := range ids {
				broken = broken || (*breakers.Table)(found).Longest(ids[start:]) > 0
			}
			if broken != want {
				t.Errorf("%s: %q holds a breaker: %t", family, text, broken)
			}
		}
	}
}

// fixedLogits is a device whose model always gives the same logits.
type fixedLogits struct {
	instantRunner
	logits []float32
}

func (r *fixedLogits) Submit(batch *device.Batch) error {
	var chain sampler.Chain
	samples := make([]device.Sample, len(batch.Outputs))
	for i, output := range batch.Outputs {
		samples[i].Token = chain.Sample(r.logits, output.Params, nil, nil, output.Uniform)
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
