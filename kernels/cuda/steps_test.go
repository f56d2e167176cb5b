//go:build cuda || emulated

package cuda

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/sampler"
)

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// request is one prompt and its candidates, on a model of embedding, attention
// and sampling whose logits are the attention's result. The prompt fills its
// pages, and each candidate has one page of its own.
type request struct {
	*runner
	promptTokens, candidates int32
	replyTokens              int32
}

var requestAttention = device.Attention{Layers: 1, Heads: 4, KVHeads: 1, HeadDim: 128, Scale: 0.05}

func newRequest(t testing.TB, g *gpu, promptPages, candidates int32) *request {
	t.Helper()
	q, a := &request{promptTokens: promptPages * device.PageTokens, candidates: candidates}, requestAttention
	q.runner = must(g.NewRunner(device.Plan{
		MaxRows: int(max(q.promptTokens, candidates)), MaxOutputs: int(candidates),
		MaxContext: int(q.promptTokens) + device.PageTokens, Attention: a,
	})).(*runner)
	t.Cleanup(func() { succeed(t, q.Close()) })
	vocabulary, width := a.Heads*a.HeadDim, (a.Heads+2*a.KVHeads)*a.HeadDim
	table := must(q.LoadTable(device.Floats{Cols: width, Parts: []device.Part{{Rows: vocabulary, Seed: 1, Amplitude: 4}}}))
	qkv, logits := must(q.NewTensor(device.PerToken, width)), must(q.NewTensor(device.PerOutput, vocabulary))
	succeed(t, q.Prepare(func(ops device.Ops) {
		ops.Embed(qkv, table, nil)
		ops.Attend(logits, qkv, 0)
		ops.Sample(logits, vocabulary)
	}))
	succeed(t, q.AllocatePages(int(promptPages+candidates)))
	return q
}

func countTo(end int32) (values []int32) {
	for value := range end {
		values = append(values, value)
	}
	return values
}

func (q *request) output(row, candidate int32) device.Output {
	uniform := rand.New(rand.NewPCG(uint64(candidate), uint64(q.replyTokens))).Float32()
	return device.Output{Row: row, Params: new(sampler.Neutral()), Uniform: uniform, PromptTokens: q.promptTokens}
}

func (q *request) prefill() *device.Batch {
	span := device.Span{Rows: q.promptTokens, Pages: countTo(q.promptTokens / device.PageTokens)}
	batch := &device.Batch{Tokens: countTo(q.promptTokens), Groups: []device.Group{{Spans: []device.Span{span}}}}
	for i := range batch.Tokens {
		batch.Tokens[i] %= int32(q.shape.Vocabulary)
	}
	for candidate := range q.candidates {
		batch.Outputs = append(batch.Outputs, q.output(q.promptTokens-1, candidate))
	}
	return batch
}

// decode continues the first few candidates, from these samples or else from the device's own.
func (q *request) decode(candidates int32, previous []device.Sample) *device.Batch {
	group := device.Group{Shared: countTo(q.promptTokens / device.PageTokens)}
	batch := &device.Batch{}
	q.replyTokens++
	for candidate := range candidates {
		token := device.Sampled(candidate)
		if previous != nil {
			token = previous[candidate].Token
		}
		batch.Tokens, batch.Outputs = append(batch.Tokens, token), append(batch.Outputs, q.output(candidate, candidate))
		group.Spans = append(group.Spans, device.Span{
			Position: q.promptTokens + q.replyTokens - 1, Rows: 1, Pages: []int32{int32(len(group.Shared)) + candidate},
		})
	}
	batch.Groups = []device.Group{group}
	return batch
}

func (q *request) run(batch *device.Batch) ([]device.Sample, error) {
	if err := q.Submit(batch); err != nil {
		return nil, err
	}
	samples, err := q.Wait()
	return slices.Clone(samples), err
}

func TestGraphsAndOverlapChangeNothing(t *testing.T) {
	generate := func(options Options, overlap bool) (steps [][]device.Sample) {
		q := newRequest(t, openGPU(t, options), 5, 10)
		succeed(t, q.Submit(q.prefill()))
		for _, candidates := range []int32{10, 8, 3, 3} {
			if overlap {
				succeed(t, q.Submit(q.decode(candidates, nil)))
			}
			steps = append(steps, slices.Clone(must(q.Wait())))
			if !overlap {
				succeed(t, q.Submit(q.decode(candidates, steps[len(steps)-1])))
			}
		}
		return append(steps, slices.Clone(must(q.Wait())))
	}
	plain := generate(Options{NoGraphs: true}, false)
	if last := plain[len(plain)-1]; last[0].Token == last[1].Token || !(last[0].Logprob < 0) {
		t.Fatalf("the candidates do not differ: %v", last)
	}
	for name, got := range map[string][][]device.Sample{
		"graphs":  generate(Options{}, false),
		"overlap": generate(Options{NoGraphs: true}, true),
		"both":    generate(Options{}, true),
	} {
		if !reflect.DeepEqual(got, plain) {
			t.Errorf("with %s: got %v, want %v", name, got, plain)
		}
	}
}

// The merge reads its parts' exponents a warp's worth at a time.
func TestMergeOfMorePartsThanLanes(t *testing.T) {
	logprobs := func(large bool) []device.Sample {
		g := openGPU(t, Options{NoGraphs: true})
		g.card.multiprocessors = 1
		if large {
			g.card.multiprocessors = 132
		}
		q := newRequest(t, g, 140, 1)
		samples := must(q.run(q.prefill()))
		if parts := q.pass.counts.Items[device.PerOutput]; large != (parts > 32) {
			t.Fatalf("the prompt was split into %d parts", parts)
		}
		return samples
	}
	few, many := logprobs(false)[0], logprobs(true)[0]
	if few.Token != many.Token || !(math.Abs(float64(few.Logprob-many.Logprob)) < 2e-3) {
		t.Errorf("in few parts %v, in many %v", few, many)
	}
}

// These rows take the paths that need a large vocabulary: more survivors than
// shared memory can list, and penalties in several windows.
func TestSamplingAgreesWithTheReference(t *testing.T) {
	const vocabulary, promptTokens, rows = 20011, 20, 40
	settings := []func(*sampler.Params, []float32){
		func(p *sampler.Params, _ []float32) { p.TopK = 6000 },
		func(p *sampler.Params, _ []float32) { p.Temperature, p.TopP = 3, 0.9 },
		func(p *sampler.Params, _ []float32) { p.TopK, p.TopP = 1500, 0.5 },
		func(p *sampler.Params, logits []float32) {
			p.TopK = 40
			for i := range logits {
				logits[i] = min(logits[i], 0)
			}
		},
		func(p *sampler.Params, _ []float32) { p.FrequencyPenalty, p.RepetitionPenalty = -4, 0.7 },
		func(p *sampler.Params, _ []float32) { p.PresencePenalty, p.TopK = -9, 12 },
	}
	r := must(openGPU(t, Options{}).NewRunner(device.Plan{MaxRows: rows, MaxOutputs: len(settings), MaxContext: rows, Attention: requestAttention}))
	defer r.Close()
	tensor := must(r.NewTensor(device.PerOutput, vocabulary))
	succeed(t, r.Prepare(func(ops device.Ops) { ops.Sample(tensor, vocabulary) }))
	succeed(t, r.AllocatePages(3))

	random := rand.New(rand.NewPCG(3, 4))
	batch := &device.Batch{Groups: []device.Group{{Spans: []device.Span{{Rows: rows, Pages: []int32{2, 0, 1}}}}}}
	for range rows {
		batch.Tokens = append(batch.Tokens, 1333*random.Int32N(16))
	}
	logits := make([]float32, len(settings)*vocabulary)
	for i := range logits {
		logits[i] = float32(2 * random.NormFloat64())
	}
	for i, set := range settings {
		params := sampler.Neutral()
		set(&params, logits[i*vocabulary:][:vocabulary])
		batch.Outputs = append(batch.Outputs, device.Output{Row: rows - 1, Params: &params, Uniform: random.Float32(), PromptTokens: promptTokens})
	}
	succeed(t, tensor.Write(logits))
	succeed(t, r.Submit(batch))
	for i, got := range must(r.Wait()) {
		output := batch.Outputs[i]
		want := output.Params.Sample(logits[i*vocabulary:][:vocabulary], batch.Tokens, promptTokens, output.Uniform)
		if got.Token != want {
			t.Errorf("%+v: got token %d, want %d", *output.Params, got.Token, want)
		}
	}
}

func expectError(t *testing.T, err error, message string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), message) {
		t.Errorf("got %v, want an error with %q", err, message)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	g := openGPU(t, Options{})
	_, err := open(Options{Index: 99})
	expectError(t, err, "no GPU 99")

	plan := device.Plan{MaxRows: 4, MaxOutputs: 4, MaxContext: 16, Attention: requestAttention}
	r := must(g.NewRunner(plan))
	defer r.Close()
	expectError(t, r.Submit(&device.Batch{}), "before AllocatePages")
	narrow := must(r.NewTensor(device.PerToken, 5))
	expectError(t, narrow.Write(make([]float32, 25)), "not whole rows")
	expectError(t, r.Prepare(func(ops device.Ops) { ops.Attend(narrow, narrow, 0) }), "do not fit")
	plan.Attention.HeadDim = 96
	_, err = g.NewRunner(plan)
	expectError(t, err, "head_dim is 96")

	q := newRequest(t, g, 1, 1)
	_, err = q.Wait()
	expectError(t, err, "no step is in flight")
	succeed(t, q.Submit(q.prefill()))
	succeed(t, q.Submit(q.decode(1, nil)))
	expectError(t, q.Submit(q.decode(1, nil)), "in flight already")
}

func TestDriverAdvice(t *testing.T) {
	expectError(t, explainDriver(0, 13000), "no NVIDIA driver")
	expectError(t, explainDriver(12080, 13000), "supports CUDA 12.8, but this binary was built with CUDA 13.0")
	succeed(t, explainDriver(12020, 12080))
	succeed(t, explainDriver(13000, 12080))
}

func TestUploadOutlastsItsStaging(t *testing.T) {
	g := openGPU(t, Options{})
	want := make([]uint32, (2*len(g.staging.buffers[0].bytes)+1000)/4)
	for i := range want {
		want[i] = uint32(i)
	}
	got, memory := make([]uint32, len(want)), must(g.allocate(int64(4*len(want))))
	defer g.free(memory)
	succeed(t, g.upload(memory, asBytes(want)))
	succeed(t, g.download(asBytes(got), memory))
	if !slices.Equal(got, want) {
		t.Error("the bytes changed on their way")
	}
	if bandwidth := must(g.CopyBandwidth()); !(bandwidth > 0) || math.IsInf(bandwidth, 0) {
		t.Errorf("the copy bandwidth is %g", bandwidth)
	}
}
