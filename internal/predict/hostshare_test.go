package predict

import (
	"context"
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

// instantRunner is a device that takes no time, and samples ordinary words.
type instantRunner struct {
	device.Runner
	queue [][]device.Sample
}

func (r *instantRunner) Submit(batch *device.Batch) error {
	samples := make([]device.Sample, len(batch.Outputs))
	for i, output := range batch.Outputs {
		samples[i].TokenLogprob = sampler.TokenLogprob{Token: 400 + int32(output.Uniform*500), Logprob: -1}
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
// decoding, matching stopping words and ranking.
func BenchmarkHostShareOfAStep(b *testing.B) {
	const requests, candidates, promptTokens = 50, 8, 1024
	vocabulary, err := tokenizer.Load(testmodel.Dir())
	if err != nil {
		b.Fatal(err)
	}
	// Every prompt fits in one step, so that every step has all 400 sequences.
	limits := engine.Limits{Rows: requests * promptTokens, Outputs: 1024, Pages: 10000}
	var steps int64
	for b.Loop() {
		e := engine.New(engine.Config{Models: []engine.Model{{Runner: &instantRunner{}, Limits: limits}}, MaxQueue: requests, Overlap: true})
		service := New(Options{Engine: e, Lane: e.Lane(""), Tokenizer: vocabulary, Language: reply.NewLanguage(vocabulary, nil, vocabulary.Size()), Info: Info{MaxContext: 2048, Vocabulary: vocabulary.Size()}})
		var clients sync.WaitGroup
		for i := range int32(requests) {
			prompt := make([]int32, promptTokens)
			prompt[0] = i
			params := settings.Params{BestOf: new(candidates), StoppingWords: []string{"You:", "</s>", "####", "####\n", "\n\n\n"}}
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
