package predict

import (
	"context"
	"flag"
	"math/bits"
	"runtime"
	"sync"
	"testing"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/reply"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/sampler"
	"bora/tokenizer"
)

var benchTokenizer = flag.String("tokenizer", testmodel.Dir(), "the vocabulary of BenchmarkHostShareOfAStep")

// instantRunner is a device that takes no time, and samples ordinary words.
type instantRunner struct {
	device.Runner
	queue [][]device.Sample
	masks device.Masks
}

func (r *instantRunner) Masks() device.Masks { return r.masks }

// Resume moves each sample on to the next token that its mask allows.
func (r *instantRunner) Resume(maskings []device.Masking) error {
	samples := r.queue[len(r.queue)-1]
	for i, masking := range maskings {
		if masking.Mask == 0 {
			continue
		}
		mask, token := r.masks.At(masking.Mask), int(samples[i].Token)
		if mask[token/32]>>(token%32) == 0 {
			// The search is short among the low ids, which have every single byte.
			token %= min(2048, r.masks.Vocabulary)
		}
		for mask[token/32]>>(token%32) == 0 {
			token = (token/32 + 1) % min(len(mask), 2048/32) * 32
		}
		samples[i].Token = int32(token + bits.TrailingZeros32(mask[token/32]>>(token%32)))
	}
	return nil
}

func (r *instantRunner) Submit(batch *device.Batch) error {
	samples := make([]device.Sample, len(batch.Outputs))
	for i, output := range batch.Outputs {
		samples[i].TokenLogprob = sampler.TokenLogprob{Token: 400 + int32(output.Uniform*float32(r.masks.Vocabulary-500)), Logprob: -1}
	}
	r.queue = append(r.queue, samples)
	return nil
}

func (r *instantRunner) Wait() ([]device.Sample, error) {
	oldest := r.queue[0]
	r.queue = r.queue[1:]
	return oldest, nil
}

// BenchmarkHostShareOfAStep is all that the host does above the back end while 50
// requests of 1,024 tokens have 8 candidates each: checking requests, scheduling,
// decoding, matching stopping words and ranking; and under a schema, compiling it and the masks.
func BenchmarkHostShareOfAStep(b *testing.B) {
	vocabulary, err := tokenizer.Load(*benchTokenizer)
	if err != nil {
		b.Fatal(err)
	}
	language := reply.NewLanguage(vocabulary, nil, vocabulary.Size())
	b.Run("free", func(b *testing.B) { hostShare(b, vocabulary, language, nil) })
	b.Run("schema", func(b *testing.B) {
		hostShare(b, vocabulary, language, &settings.Structured{JSON: []byte(testmodel.LongSchema)})
	})
}

func hostShare(b *testing.B, vocabulary *tokenizer.Tokenizer, language *reply.Language, constraint *settings.Structured) {
	const requests, candidates, promptTokens = 50, 8, 1024
	masks := device.Masks{Vocabulary: vocabulary.Size(), Words: make([]uint32, requests*candidates*device.MaskWords(vocabulary.Size()))}
	// Every prompt fits in one step, so that every step has all 400 sequences.
	limits := engine.Limits{Rows: requests * promptTokens, Outputs: 1024, Pages: 10000}
	var steps int64
	for b.Loop() {
		e := engine.New(engine.Config{Models: []engine.Model{{Runner: &instantRunner{masks: masks}, Limits: limits}}, MaxQueue: requests, Overlap: true})
		service := New(Options{Engine: e, Lane: e.Lane(""), Tokenizer: vocabulary, Language: language, Info: Info{MaxContext: 2048, Vocabulary: vocabulary.Size()}})
		var clients sync.WaitGroup
		for i := range int32(requests) {
			prompt := make([]int32, promptTokens)
			prompt[0] = i
			params := settings.Params{BestOf: new(candidates), StoppingWords: []string{"You:", "</s>", "####", "####\n", "\n\n\n"}}
			params.StructuredOutputs, params.MaxOutputTokens = constraint, new(64)
			clients.Go(func() {
				if _, err := service.Predict(b.Context(), &Request{Input: Input{Tokens: prompt}, Params: params}, nil); err != nil {
					b.Error(err)
				}
			})
		}
		for e.Stats()[0].Waiting < requests {
			runtime.Gosched()
		}
		ctx, cancel := context.WithCancel(b.Context())
		go func() { clients.Wait(); cancel() }()
		if err := e.Run(ctx); err != nil {
			b.Fatal(err)
		}
		steps += e.Stats()[0].Steps
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(steps), "ms/step")
	b.ReportMetric(float64(steps)/float64(b.N), "steps/op")
}
