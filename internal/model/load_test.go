package model_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"testing"

	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/eval"
	"bora/quant"
	"bora/sampler"
)

type namedDevice struct {
	device.Device
	kind string
}

func (d namedDevice) Info() device.Info { return device.Info{Kind: d.kind} }

func TestDefaultKVPrecision(t *testing.T) {
	for _, c := range []struct {
		kind, fixture string
		profile       quant.Profile
		asked, want   device.KVPrecision
	}{
		{"cuda", "sliding-window", quant.S0, "", device.KVInt8},
		{"cuda", "qwen3", quant.Q4, "", device.KVInt8},
		{"cuda", "sliding-window", quant.S0, device.KV16, device.KV16},
		{"cuda", "sliding-window", quant.None, "", device.KV16},
		{"cuda", "mistral-classifier", quant.S0, "", device.KV16},
		{"cuda", "qwen2", quant.S0, "", device.KV16},
		{"cuda", "qwen2", quant.S0, device.KVInt8, device.KVInt8},
		{"cpu", "sliding-window", quant.S0, "", device.KV16},
	} {
		loaded := must(model.Load(t.Context(), namedDevice{openCPU(t), c.kind}, open(t, testmodel.Fixture(c.fixture)), model.LoadOptions{
			Profile: c.profile, KV: c.asked, MaxRows: 1, MaxOutputs: 1, MaxContext: 1,
		}))
		if got := loaded.Attention.KV; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
		check(t, loaded.Runner.Close())
	}
}

// sampleFirstTokens draws evenly spread tokens at temperature 5 after a prompt of one token.
func sampleFirstTokens(t *testing.T, ref string, vocabulary int) ([]device.Sample, error) {
	const draws = 64
	loaded, err := model.Load(t.Context(), openCPU(t), open(t, ref), model.LoadOptions{
		MaxRows: draws, MaxOutputs: draws, MaxContext: 16, Vocabulary: vocabulary,
	})
	check(t, err)
	t.Cleanup(func() { check(t, loaded.Runner.Close()) })
	check(t, loaded.Runner.AllocatePages(1))
	params := sampler.Neutral()
	params.Temperature = 5
	batch := &device.Batch{Tokens: []int32{1}, Groups: []device.Group{{Spans: []device.Span{{Rows: 1, Pages: []int32{0}}}}}}
	for i := range draws {
		batch.Outputs = append(batch.Outputs, device.Output{Params: &params, Uniform: (float32(i) + 0.9) / draws, PromptTokens: 1})
	}
	if err := loaded.Runner.Submit(batch); err != nil {
		return nil, err
	}
	return loaded.Runner.Wait()
}

func TestOnlyTheTokenizersIdsAreSampled(t *testing.T) {
	// The model has 96 rows.
	for vocabulary, highest := range map[int]int32{40: 39, 0: 95, 100: 95} {
		samples := must(sampleFirstTokens(t, testmodel.Fixture("sliding-window"), vocabulary))
		if got := samples[len(samples)-1].Token; got != highest {
			t.Errorf("with Vocabulary %d the highest token is %d, want %d", vocabulary, got, highest)
		}
	}
}

func TestClassifierNeverSamples(t *testing.T) {
	_, err := sampleFirstTokens(t, testmodel.Fixture("gpt2-classifier"), 0)
	wantError(t, err, "gives scores")
}

func TestSyntheticModelHasRealisticLogits(t *testing.T) {
	teacher := must(eval.NewTeacher(t.Context(), openCPU(t), open(t, "synthetic:smollm2-135m:1"), quant.None, 4))
	defer teacher.Close()
	var deviation float64
	check(t, teacher.Run(t.Context(), []int32{5, 6, 7}, func(position int) bool { return position == 2 }, func(_ int, logits []float32) {
		for _, logit := range logits {
			deviation += float64(logit*logit) / float64(len(logits))
		}
	}))
	if deviation = math.Sqrt(deviation); !(deviation > 2.5 && deviation < 3.5) {
		t.Errorf("the logits' standard deviation is %g, want about 3", deviation)
	}
}

func TestLoadErrors(t *testing.T) {
	dev, options := openCPU(t), model.LoadOptions{MaxRows: 1, MaxOutputs: 1, MaxContext: 300}
	_, err := model.Load(t.Context(), dev, open(t, testmodel.Fixture("gpt2-classifier")), options)
	wantError(t, err, "300", "288")

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := model.Load(cancelled, dev, open(t, testmodel.Dir()), options); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled load gives %v", err)
	}

	for tensor, want := range map[string]string{"model.layers.1.mlp.up_proj.weight": "layers.1.up", "model.norm.weight": "norm.weight"} {
		dir := copyFolder(t, testmodel.Fixture("sliding-window"))
		editTensors(t, filepath.Join(dir, "model.safetensors"), func(all tensors) { copy(all[tensor].Data, []byte{0xff, 0xff}) })
		_, err := model.Load(t.Context(), dev, open(t, dir), options)
		wantError(t, err, want)
	}
}

// BenchmarkStoredSmolLM2 times the way from a folder to a prepared runner.
func BenchmarkStoredSmolLM2(b *testing.B) {
	needHub(b)
	dev, dir := openThreads(b, 0), b.TempDir()
	check(b, model.Quantize(b.Context(), dev, open(b, smolLM2), dir, model.QuantizeOptions{}))
	for b.Loop() {
		source := must(model.Open(b.Context(), dir, model.OpenOptions{}))
		loaded := must(model.Load(b.Context(), dev, source, model.LoadOptions{MaxRows: 256, MaxOutputs: 64, MaxContext: 2048}))
		check(b, errors.Join(loaded.Runner.Close(), source.Close()))
	}
}
