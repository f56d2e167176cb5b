package cpu

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/quant"
	"bora/sampler"
)

const (
	smallWidth      = 96
	smallVocabulary = 333
	smallRows       = 150
	smallPages      = 10
)

// newSmallModel returns one decoder layer with a head, and the layer's residual stream.
func newSmallModel(t *testing.T, threads int, profile quant.Profile) (rig, device.Tensor) {
	attention := device.Attention{Layers: 1, Heads: 6, KVHeads: 2, HeadDim: 16, Scale: 4, RopeFrequencies: slices.Repeat([]float32{0.1}, 8)}
	r := newRig(t, threads, device.Plan{MaxRows: smallRows, MaxOutputs: 8, MaxContext: smallPages * device.PageTokens, Attention: attention})
	load := func(rows int, accumulate bool) device.Linear {
		return must(r.LoadLinear(device.LinearSpec{Floats: syntheticFloats(rows, smallWidth), Profile: profile, Accumulate: accumulate}))(t)
	}
	tensor := func(extent device.Extent, width int) device.Tensor { return must(r.NewTensor(extent, width))(t) }
	table := must(r.LoadTable(syntheticFloats(smallVocabulary, smallWidth)))(t)
	in, out, head := load(160, false), load(smallWidth, true), load(smallVocabulary, false)
	residual, qkv, attended := tensor(device.PerToken, smallWidth), tensor(device.PerToken, 160), tensor(device.PerToken, smallWidth)
	last, logits := tensor(device.PerOutput, smallWidth), tensor(device.PerOutput, smallVocabulary)
	r.prepare(smallPages, func(ops device.Ops) {
		ops.Embed(residual, table, nil)
		ops.Apply(qkv, residual, in)
		ops.Attend(attended, qkv, 0)
		ops.Apply(residual, attended, out)
		ops.Gather(last, residual)
		ops.Apply(logits, last, head)
		ops.Sample(logits, smallVocabulary)
	})
	return r, residual
}

func smallBatch() *device.Batch {
	batch := promptBatch(0, smallRows)
	params := sampler.Params{RepetitionPenalty: 1.1, Temperature: 1, TopK: 40, TopP: 0.9, Bias: []sampler.TokenBias{{Token: 3, Bias: 1}}}
	addOutputs(batch, &params, 8, func(i int) int { return 20 * i })
	batch.Outputs[1].TopLogprobs = 5
	return batch
}

func TestResultsDoNotDependOnThreads(t *testing.T) {
	onEachPath(t, func(t *testing.T) {
		for _, profile := range profiles {
			run := func(threads int) ([]device.Sample, []float32) {
				r, residual := newSmallModel(t, threads, profile)
				samples, rows := r.step(smallBatch()), make([]float32, smallRows*smallWidth)
				check(t, residual.Read(rows))
				return samples, rows
			}
			wantSamples, wantRows := run(1)
			for _, threads := range []int{2, 7} {
				if samples, rows := run(threads); !reflect.DeepEqual(samples, wantSamples) || !slices.Equal(rows, wantRows) {
					t.Errorf("%s: %d threads differ from one", profile, threads)
				}
			}
		}
	})
}

func TestStepsDoNotAllocate(t *testing.T) {
	r, _ := newSmallModel(t, 2, quant.S0)
	batch := smallBatch()
	if allocations := testing.AllocsPerRun(10, func() { r.step(batch) }); allocations > 0 {
		t.Errorf("a step allocates %v times", allocations)
	}
}

func TestOpen(t *testing.T) {
	for _, path := range paths() {
		t.Setenv(pathVariable, path.name)
		dev, err := open(3)
		if !path.supported {
			if err == nil || !strings.Contains(err.Error(), "cannot run") {
				t.Errorf("forcing %s, which is missing, gave %v", path.name, err)
			}
			continue
		}
		check(t, err)
		if got, want := dev.Info().Detail, fmt.Sprint(path.name, ", 3 threads"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		check(t, dev.Close())
	}
	t.Setenv(pathVariable, "sse")
	if _, err := open(1); err == nil || !strings.Contains(err.Error(), pathVariable) {
		t.Errorf("an unknown path gave %v", err)
	}
	t.Setenv(pathVariable, "")
	fastest := paths()[slices.IndexFunc(paths(), func(p path) bool { return p.supported })]
	t.Log("the default path is", fastest.name)
	if got, want := openForTest(t, 1).Info().Detail, fastest.name+", 1 thread"; got != want {
		t.Errorf("by default got %q, want %q", got, want)
	}
	if _, err := open(-1); err == nil {
		t.Error("a negative number of threads was accepted")
	}
}
