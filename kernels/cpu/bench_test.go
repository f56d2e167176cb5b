package cpu

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bora/internal/device"
	"bora/internal/model"
	"bora/quant"
	"bora/sampler"
)

var (
	benchThreads = flag.Int("threads", 0, "threads for the benchmarks; 0 is all")
	benchModel   = flag.String("model", "synthetic:smollm2-135m", "the model of BenchmarkRequest")
)

const (
	promptTokens = 1024
	replyTokens  = 64
	// uncachedBytes is more than the caches hold.
	uncachedBytes = 256 << 20
)

var profiles = []quant.Profile{quant.S0, quant.Q4, quant.None}

// now reads the clock or, on one thread, the CPU time, to which other programs do not add.
func now() time.Duration {
	clock := int32(unix.CLOCK_MONOTONIC)
	if *benchThreads == 1 {
		clock = unix.CLOCK_PROCESS_CPUTIME_ID
	}
	var t unix.Timespec
	_ = unix.ClockGettime(clock, &t) // Every system has both clocks.
	return time.Duration(t.Nano())
}

// fastest returns the seconds of the quickest run, which other programs disturbed least.
func fastest(more func() bool, run func()) float64 {
	best := math.Inf(1)
	for more() {
		start := now()
		run()
		best = min(best, (now() - start).Seconds())
	}
	return best
}

// measurePeak returns multiply-adds or bytes per second.
func measurePeak(p *processor, kind peakKind) (rate float64) {
	scratch := arena{owner: p, huge: true}
	defer scratch.close()
	var memory []byte
	if kind == peakMemory {
		memory = allocate[byte](&scratch, uncachedBytes)
		clear(memory)
	}
	var work float64
	runs := 0
	seconds := fastest(func() bool { runs++; return runs <= 10 }, func() { work = p.runPeak(kind, memory) })
	return work / seconds
}

// BenchmarkPeak gives the limits alone, for scripts/measure/peers.py.
func BenchmarkPeak(b *testing.B) {
	p := openForTest(b, *benchThreads).(*processor)
	b.ReportMetric(0, "ns/op")
	for unit, kind := range map[string]peakKind{"GMAC/s-int8": peakInt8, "GMAC/s-int16": peakInt16, "GB/s-memory": peakMemory} {
		b.ReportMetric(measurePeak(p, kind)/1e9, unit)
	}
}

// report times a step that does so many multiply-adds and must read so many bytes.
func (r rig) report(b *testing.B, batch *device.Batch, kind peakKind, products, bytes float64) {
	seconds := fastest(b.Loop, func() { r.step(batch) })
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(products/seconds/1e9, "GMAC/s")
	b.ReportMetric(measurePeak(r.processor, kind)/1e9, "GMAC/s-peak")
	b.ReportMetric(bytes/seconds/1e9, "GB/s")
	b.ReportMetric(measurePeak(r.processor, peakMemory)/1e9, "GB/s-peak")
}

func numbered(first, count int) []int32 {
	numbers := make([]int32, count)
	for i := range numbers {
		numbers[i] = int32(first + i)
	}
	return numbers
}

// promptBatch is some rows of a prompt that lies in the first pages.
func promptBatch(position, rows int) *device.Batch {
	pages := numbered(0, roundUp(position+rows, device.PageTokens)/device.PageTokens)
	return &device.Batch{Tokens: numbered(position, rows), Groups: []device.Group{{
		Spans: []device.Span{{Position: int32(position), Rows: int32(rows), Pages: pages}},
	}}}
}

// replyBatch is one token of each candidate's reply to that prompt.
func replyBatch(candidates, token int) *device.Batch {
	group := device.Group{Shared: numbered(0, promptTokens/device.PageTokens)}
	for i := range candidates {
		pages := numbered((promptTokens+i*replyTokens)/device.PageTokens, token/device.PageTokens+1)
		group.Spans = append(group.Spans, device.Span{Position: int32(promptTokens + token), Rows: 1, Pages: pages})
	}
	return &device.Batch{Tokens: numbered(0, candidates), Groups: []device.Group{group}}
}

func requestPages(candidates int) int {
	return (promptTokens + candidates*replyTokens) / device.PageTokens
}

func addOutputs(batch *device.Batch, params *sampler.Params, count int, row func(int) int) {
	for i := range count {
		batch.Outputs = append(batch.Outputs, device.Output{
			Row: int32(row(i)), Params: params, Uniform: (float32(i) + 0.5) / float32(count), PromptTokens: promptTokens,
		})
	}
}

// BenchmarkProduct times whole linear layers, norm and quantizing included, over
// enough copies of the weights that they come from memory.
func BenchmarkProduct(b *testing.B) {
	for _, shape := range []struct {
		name       string
		rows, cols int
		activation device.Activation
	}{
		{"135m-up", 3072, 576, device.SwiGLU},
		{"135m-down", 576, 1536, device.Identity},
		{"1.7b-up", 16384, 2048, device.SwiGLU},
		{"1.7b-down", 2048, 8192, device.Identity},
		{"12b-up", 28672, 5120, device.SwiGLU},
		{"12b-down", 5120, 14336, device.Identity},
	} {
		for _, profile := range profiles {
			b.Run(fmt.Sprintf("%s/%s", shape.name, profile), func(b *testing.B) {
				spec := device.LinearSpec{Floats: syntheticFloats(shape.rows, shape.cols), Profile: profile, Activation: shape.activation}
				if spec.Accumulate = shape.activation == device.Identity; !spec.Accumulate {
					spec.Norm = &device.Norm{Gain: slices.Repeat([]float32{1}, shape.cols), Epsilon: 1e-5}
				}
				benchmarkProduct(b, spec)
			})
		}
	}
}

func benchmarkProduct(b *testing.B, spec device.LinearSpec) {
	r := newRig(b, *benchThreads, device.Plan{MaxRows: stepRows, MaxContext: stepRows})
	var layers []device.Linear
	for r.Memory().Weights < uncachedBytes/2 {
		layers = append(layers, must(r.LoadLinear(spec))(b))
	}
	src, dst := r.randomTensor(device.PerToken, spec.Floats.Cols), r.randomTensor(device.PerToken, layers[0].(*linear).width)
	r.prepare(stepRows/device.PageTokens, func(ops device.Ops) {
		for _, layer := range layers {
			ops.Apply(dst, src, layer)
		}
	})
	kind := map[quant.Profile]peakKind{quant.S0: peakInt8, quant.Q4: peakInt4, quant.None: peakFloat}[spec.Profile]
	for _, rows := range []int{1, 8, stepRows} {
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			products := rows * len(layers) * spec.Floats.Rows() * spec.Floats.Cols
			r.report(b, promptBatch(0, rows), kind, float64(products), float64(r.Memory().Weights))
		})
	}
}

// BenchmarkAttention times rope, storing and attending, at the end of a prompt
// and halfway through its replies.
func BenchmarkAttention(b *testing.B) {
	for _, shape := range []struct {
		name string
		device.Attention
	}{
		{"135m", device.Attention{Layers: 120, Heads: 9, KVHeads: 3, HeadDim: 64}},
		{"12b", device.Attention{Layers: 24, Heads: 32, KVHeads: 8, HeadDim: 128}},
	} {
		b.Run(shape.name, func(b *testing.B) { benchmarkAttention(b, shape.Attention) })
	}
}

func benchmarkAttention(b *testing.B, a device.Attention) {
	a.Scale, a.RopeFrequencies = 0.125, slices.Repeat([]float32{0.01}, a.HeadDim/2)
	r := newRig(b, *benchThreads, device.Plan{MaxRows: promptTokens, MaxContext: promptTokens + replyTokens, Attention: a})
	qkv := r.randomTensor(device.PerToken, (a.Heads+2*a.KVHeads)*a.HeadDim)
	dst := r.randomTensor(device.PerToken, a.Heads*a.HeadDim)
	r.prepare(requestPages(8), func(ops device.Ops) {
		for layer := range a.Layers {
			ops.Attend(dst, qkv, layer)
		}
	})
	r.step(promptBatch(0, promptTokens))
	for token := range replyTokens / 2 {
		r.step(replyBatch(8, token))
	}
	run := func(name string, batch *device.Batch, meanKeys, storedKeys int) {
		b.Run(name, func(b *testing.B) {
			products := len(batch.Tokens) * meanKeys * a.Layers * a.Heads * 2 * a.HeadDim
			r.report(b, batch, peakInt16, float64(products), float64(int64(storedKeys)*a.PageBytes()/device.PageTokens))
		})
	}
	run("prompt", promptBatch(promptTokens-stepRows, stepRows), promptTokens-stepRows/2, promptTokens)
	for _, candidates := range []int{1, 8} {
		const token = replyTokens / 2
		run(fmt.Sprint("candidates=", candidates), replyBatch(candidates, token), promptTokens+token, promptTokens+candidates*token)
	}
}

// BenchmarkSample times eight outputs over Mistral's vocabulary.
func BenchmarkSample(b *testing.B) {
	const outputs, vocabulary = 8, 131072
	r := newRig(b, *benchThreads, device.Plan{MaxRows: outputs, MaxOutputs: outputs, MaxContext: promptTokens + replyTokens})
	logits := r.randomTensor(device.PerOutput, vocabulary)
	r.prepare(requestPages(outputs), func(ops device.Ops) { ops.Sample(logits, vocabulary) })
	for _, params := range []sampler.Params{
		{RepetitionPenalty: 1, Temperature: 0.3, TopP: 1},
		{RepetitionPenalty: 1, Temperature: 0.3, TopP: 1, TopK: 40},
		{RepetitionPenalty: 1.1, Temperature: 0.3, TopP: 0.9},
	} {
		// 0 stands for no mask.
		for _, allowed := range []int{0, 32, vocabulary - 1024} {
			b.Run(fmt.Sprintf("top_k=%d,top_p=%g,allowed=%d", params.TopK, params.TopP, allowed), func(b *testing.B) {
				batch := replyBatch(outputs, 0)
				addOutputs(batch, &params, outputs, func(i int) int { return i })
				batch.Held = allowed > 0
				clear(r.masks.Words)
				copy(r.masks.Words, slices.Repeat([]uint32{math.MaxUint32}, allowed/32))
				b.ReportMetric(fastest(b.Loop, func() { r.step(batch) })*1e6/outputs, "µs/token")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

// BenchmarkRequest times the device's part of a whole request.
func BenchmarkRequest(b *testing.B) {
	for _, profile := range profiles[:2] {
		b.Run(string(profile), func(b *testing.B) {
			source := must(model.Open(b.Context(), *benchModel, model.OpenOptions{}))(b)
			defer source.Close()
			m := must(model.Load(b.Context(), openForTest(b, *benchThreads), source, model.LoadOptions{
				Profile: profile, MaxRows: stepRows, MaxOutputs: 8, MaxContext: promptTokens + replyTokens,
			}))(b)
			defer m.Runner.Close()
			check(b, m.Runner.AllocatePages(requestPages(8)))
			for _, candidates := range []int{1, 8} {
				b.Run(fmt.Sprint("candidates=", candidates), func(b *testing.B) {
					benchmarkRequest(b, rig{m.Runner.(*runner), b}, candidates)
				})
			}
		})
	}
}

func benchmarkRequest(b *testing.B, r rig, candidates int) {
	params := sampler.Neutral()
	params.TopK = 40
	var batches []*device.Batch
	for position := 0; position < promptTokens; position += stepRows {
		batches = append(batches, promptBatch(position, stepRows))
	}
	promptSteps := len(batches)
	addOutputs(batches[promptSteps-1], &params, candidates, func(int) int { return stepRows - 1 })
	for token := range replyTokens - 1 {
		batch := replyBatch(candidates, token)
		for i := range batch.Tokens {
			batch.Tokens[i] = device.Sampled(int32(i))
		}
		addOutputs(batch, &params, candidates, func(i int) int { return i })
		batches = append(batches, batch)
	}
	best := slices.Repeat([]time.Duration{time.Hour}, len(batches))
	for b.Loop() {
		for i, batch := range batches {
			start := now()
			r.step(batch)
			best[i] = min(best[i], now()-start)
		}
	}
	for unit, steps := range map[string][]time.Duration{"prompt-ms": best[:promptSteps], "reply-ms": best[promptSteps:]} {
		var total time.Duration
		for _, step := range steps {
			total += step
		}
		b.ReportMetric(total.Seconds()*1e3, unit)
	}
}
