//go:build emulated && !cuda

package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/emulation"
	"bora/kernels/cuda/internal/step"
	"bora/sampler"
)

// dryRunner samples from three logits, of which the last wins if DRY penalizes the first.
type dryRunner struct {
	*runner
	t *testing.T
}

func newDRYRunner(t *testing.T, context, outputs int) dryRunner {
	r := must(openGPU(t, Options{NoGraphs: outputs == 1}).NewRunner(device.Plan{
		MaxRows: context, MaxOutputs: outputs, MaxContext: context, Attention: device.Attention{Layers: 1, Heads: 1, KVHeads: 1, HeadDim: 64},
	})).(*runner)
	t.Cleanup(func() { succeed(t, r.Close()) })
	logits := must(r.NewTensor(device.PerOutput, 3))
	succeed(t, r.Prepare(func(ops device.Ops) { ops.Sample(logits, 3) }))
	succeed(t, r.AllocatePages(device.PagesFor(context)))
	succeed(t, logits.Write(slices.Repeat([]float32{100, -1, 0}, outputs)))
	return dryRunner{r, t}
}

func (r dryRunner) sample(history []int32, breakers ...[]int32) int32 {
	params, rows := sampler.Neutral(), int32(len(history))
	params.Temperature, params.DRY = 0, sampler.DRY{Multiplier: 0.8, Base: 1.75, Breakers: must(sampler.NewBreakers(breakers))}
	succeed(r.t, r.Submit(&device.Batch{
		Tokens:  history,
		Groups:  []device.Group{{Spans: []device.Span{{Rows: rows, Pages: countTo(int32(device.PagesFor(len(history))))}}}},
		Outputs: []device.Output{{Row: rows - 1, Params: &params}},
	}))
	return must(r.Wait())[0].Token
}

func TestDRYTakesLinearTime(t *testing.T) {
	r, phrase := newDRYRunner(t, 30000, 1), append(make([]int32, 49), 1)
	for name, history := range map[string][]int32{"one token": make([]int32, 30000), "a phrase": slices.Repeat(phrase, 200)} {
		var token int32
		emulation.Count("sample", func() { token = r.sample(history) })
		// Following each shift to its end would take from a hundred to thousands.
		reads := int(emulation.TrafficOf(unsafe.Pointer(r.view.histories)).BytesRead) / 4 / len(history)
		if token != 2 || reads < 1 || reads > 20 {
			t.Errorf("%s repeated: token %d after %d reads for each of the history's, want 2 after at most 20", name, token, reads)
		}
	}
}

func TestUnusedDRYTakesLittleMemory(t *testing.T) {
	r, pinnedBytes := newDRYRunner(t, 1024, 1024), 0
	for _, f := range r.flights {
		pinnedBytes += len(f.bytes) + len(f.tables.blocks)*tableBlockBytes
	}
	// A table for each output would be 134 MB on the card, and twice that pinned. Room for
	// every output's logit biases is most of what is left.
	t.Logf("%d bytes are pinned, and %d on the card", pinnedBytes, r.Memory().Workspace)
	if pinnedBytes > 32<<20 || r.Memory().Workspace > 32<<20 {
		t.Error("want at most 32 MiB of each")
	}
}

func TestEachOutputHasItsOwnBreakersWithoutADrain(t *testing.T) {
	const rows = 80
	r := newDRYRunner(t, rows, rows)
	// Only where token 0 is a breaker does it escape the penalty. The last token sets a table's size.
	breaksAtZero := func(output, turn int) bool { return (output+turn)%3 == 0 }
	submit := func(outputs, turn int, lastToken int32) {
		batch := &device.Batch{Tokens: make([]int32, rows), Groups: []device.Group{{Spans: []device.Span{{Rows: rows, Pages: countTo(rows / device.PageTokens)}}}}}
		for i := range outputs {
			params, first := sampler.Neutral(), map[bool]int32{true: 0, false: 1}[breaksAtZero(i, turn)]
			params.Temperature, params.DRY = 0, sampler.DRY{Multiplier: 0.8, Base: 1.75, Breakers: must(sampler.NewBreakers([][]int32{{first}, {lastToken}}))}
			batch.Outputs = append(batch.Outputs, device.Output{Row: 20, Params: &params})
		}
		succeed(t, r.Submit(batch))
	}
	free := must(r.gpu.FreeBytes())
	for _, c := range []struct {
		outputs   int
		lastToken int32
		pins      int64
	}{
		// A few tables of 16 kB; and then two rounds of 32 kB, which outgrow each flight's block.
		{3, 131071, 0},
		{step.BreakerSlots + 3, 262143, device.MaxInFlight},
	} {
		counters := emulation.Count("none", func() {
			submit(c.outputs, 0, c.lastToken)
			submit(c.outputs, 1, c.lastToken)
			for turn := range 2 {
				for i, sample := range must(r.Wait()) {
					if (sample.Token == 0) != breaksAtZero(i, turn) {
						t.Errorf("step %d of %d outputs: output %d is token %d", turn, c.outputs, i, sample.Token)
					}
				}
			}
		})
		if counters.DrainingWaits != 1 || counters.Allocations != c.pins || must(r.gpu.FreeBytes()) != free {
			t.Errorf("%d outputs: want no drain before the end, %d blocks pinned and nothing allocated on the card: %+v", c.outputs, c.pins, counters)
		}
	}
}

func TestMasksReachEveryRoundOfSampling(t *testing.T) {
	const outputs = step.BreakerSlots + 3
	r := newDRYRunner(t, 80, outputs)
	batch := &device.Batch{Held: true, Tokens: make([]int32, 16), Groups: []device.Group{{Spans: []device.Span{{Rows: 16, Pages: countTo(1)}}}}}
	maskings := make([]device.Masking, outputs)
	for i := range int32(outputs) {
		// Token 0 is a breaker, so it escapes the penalty and wins wherever it is allowed.
		params := sampler.Neutral()
		params.Temperature, params.DRY = 0, sampler.DRY{Multiplier: 0.8, Base: 1.75, Breakers: must(sampler.NewBreakers([][]int32{{0}, {i + 3}}))}
		batch.Outputs, maskings[i].Mask = append(batch.Outputs, device.Output{Row: 15, Params: &params}), i%3
	}
	succeed(t, r.Submit(batch))
	copy(r.Masks().Words, []uint32{0b010, 0b110})
	succeed(t, r.Resume(maskings))
	for i, sample := range must(r.Wait()) {
		if int(sample.Token) != i%3 {
			t.Errorf("output %d is token %d", i, sample.Token)
		}
	}
}

// A draw shows only the longest repeat before each token. This looks at them all.
func TestDRYFindsEveryRepeat(t *testing.T) {
	const context = 2500
	r, random := newDRYRunner(t, context, 1), rand.New(rand.NewPCG(1, 2))
	for trial := range 9 {
		// The history, latest first, keeps copying its beginning.
		var past []int32
		for len(past) < context {
			past = append(past, random.Int32N(2))
			for i := range random.IntN(1 << random.IntN(12)) {
				past = append(past, past[i])
			}
		}
		past = past[:context]
		limit := []int{context, random.IntN(100), random.IntN(context)}[trial%3]
		if limit < context {
			past[limit] = 2
			// Earlier repeats hold the breaker too.
			copy(past[min(context, 2*limit+5):], past[:limit+1])
		}
		history := slices.Clone(past)
		slices.Reverse(history)
		r.sample(history, []int32{2})
		scratch := make([]int32, 2*context)
		succeed(t, r.gpu.download(asBytes(scratch), unsafe.Pointer(r.view.histories)))
		for shift := 1; shift < context; shift++ {
			want := 0
			for want < min(limit, context-shift) && past[want] == past[shift+want] {
				want++
			}
			if got := int(scratch[context+shift]); got != want {
				t.Fatalf("trial %d: the repeat at shift %d has length %d, want %d", trial, shift, got, want)
			}
		}
	}
}
