package model_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	"bora/quant"
)

var profiles = []quant.Profile{quant.S0, quant.Q4, quant.None}

// sample is a checkpoint that an earlier Bora wrote. It must never be made again.
func sample(name string) string { return filepath.Join("testdata", "format-v1", name) }

func TestFormatVersion1StaysReadable(t *testing.T) {
	// The expected values are those of the stored weights, so only the rounding of activations is left.
	int8Activations := accuracy.Difference{Mean: 0.02, Worst: 0.12}
	dev := openCPU(t)
	accuracy.Check(t, dev, accuracy.Case{Model: sample("s0"), Expected: "stored-v1-s0"}, int8Activations)
	accuracy.Check(t, dev, accuracy.Case{Model: sample("q4"), Expected: "stored-v1-q4"}, int8Activations)
	accuracy.Check(t, dev, accuracy.Case{Model: sample("checksummed"), Expected: "stored-v1-s0"}, int8Activations)
	accuracy.Check(t, dev, accuracy.Case{Model: sample("none"), Expected: "stored-v1-none"}, exact)
	accuracy.Check(t, dev, accuracy.Case{Model: sample("gpt2-s0"), Expected: "gpt2-classifier"}, accuracy.Difference{Mean: 0.05, Worst: 0.12})
}

func TestStoredModelEqualsOneQuantizedAtLoad(t *testing.T) {
	dev := openCPU(t)
	for i, name := range []string{"llama3-tied-f16-shards", "gpt2-classifier", "mistral3", "llama-biases-f32"} {
		profile, source, dir := profiles[i%len(profiles)], open(t, testmodel.Fixture(name)), filepath.Join(t.TempDir(), "new", "model")
		check(t, model.Quantize(t.Context(), dev, source, dir, model.QuantizeOptions{Profile: profile, ShardBytes: 40_000}))
		stored := open(t, dir)
		if stored.StoredProfile != profile || stored.Parameters != source.Parameters ||
			!reflect.DeepEqual(stored.Config, source.Config) || !reflect.DeepEqual(stored.EndTokens, source.EndTokens) {
			t.Errorf("%s: stored as %+v, from %+v", name, stored, source)
		}
		if shards := must(filepath.Glob(filepath.Join(dir, "*.safetensors"))); len(shards) < 2 {
			t.Errorf("%s: the shards are %q", name, shards)
		}
		got, want := accuracy.Measure(t, dev, accuracy.Case{Model: dir, Expected: name}), accuracy.Measure(t, dev, accuracy.Fixture(name, profile))
		if got != want {
			t.Errorf("%s in %s: %+v when stored, %+v at load", name, profile, got, want)
		}
	}
}

func TestS3ModelLoads(t *testing.T) {
	bucket := os.Getenv("BORA_TEST_S3")
	if bucket == "" {
		t.Skip("this test needs an S3 server: .ci/checks/storage.sh starts one and sets BORA_TEST_S3")
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	check(t, checkpoint.Upload(t.Context(), sample("none"), bucket+"/sample", nil))
	accuracy.Check(t, openCPU(t), accuracy.Case{Model: bucket + "/sample", Expected: "stored-v1-none"}, exact)
}

func TestQuantizeKeepsTokenizerAndTemplates(t *testing.T) {
	from, to := copyFolder(t, testmodel.Dir()), t.TempDir()
	for _, name := range []string{"chat_template.jinja", "tekken.json"} {
		check(t, os.WriteFile(filepath.Join(from, name), []byte(name), 0o666))
	}
	check(t, model.Quantize(t.Context(), openCPU(t), open(t, from), to, model.QuantizeOptions{}))
	for _, name := range []string{"chat_template.jinja", "tekken.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json"} {
		if got, err := os.ReadFile(filepath.Join(to, name)); !bytes.Equal(got, must(os.ReadFile(filepath.Join(from, name)))) {
			t.Errorf("%s was not copied: %v", name, err)
		}
	}
	if got := open(t, to).StoredProfile; got != quant.S0 {
		t.Errorf("the default profile is %q", got)
	}
}

func TestInterruptedQuantizeLeavesNothing(t *testing.T) {
	parent := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	err := model.Quantize(ctx, openCPU(t), open(t, testmodel.Fixture("sliding-window")), filepath.Join(parent, "model"),
		model.QuantizeOptions{Progress: func(int, int) { cancel() }})
	if left := must(os.ReadDir(parent)); !errors.Is(err, context.Canceled) || len(left) > 0 {
		t.Errorf("the error is %v, and %v is left", err, left)
	}
}

func TestQuantizeRefusals(t *testing.T) {
	quantize := func(from, to string) error {
		return model.Quantize(t.Context(), openCPU(t), open(t, from), to, model.QuantizeOptions{})
	}
	own := copyFolder(t, testmodel.Fixture("sliding-window"))
	wantError(t, quantize(own, own), "already exists")
	accuracy.Check(t, openCPU(t), accuracy.Case{Model: own, Expected: "sliding-window", Profile: quant.None}, exact)
	wantError(t, quantize(sample("q4"), t.TempDir()), "already stored in profile q4")
	wantError(t, quantize("synthetic:smollm2-135m", t.TempDir()), "synthetic")
}

func TestStoredCheckpointKeepsItsProfile(t *testing.T) {
	_, err := model.Load(t.Context(), openCPU(t), open(t, sample("q4")), model.LoadOptions{Profile: quant.S0, MaxRows: 1, MaxOutputs: 1, MaxContext: 1})
	wantError(t, err, "stored in profile q4", "s0")
	wantError(t, openError(t, sample("q4"), testmodel.Fixture("lora-patterns")), "stored checkpoint")
}

func TestChecksumsOfFormatVersion1StayInForce(t *testing.T) {
	dir := copyFolder(t, sample("checksummed"))
	path := filepath.Join(dir, "model-00001-of-00001.safetensors")
	content := must(os.ReadFile(path))
	content[len(content)-1] ^= 1
	check(t, os.WriteFile(path, content, 0o666))
	wantError(t, openError(t, dir, ""), path, "is damaged")
}

func TestDamagedStoredCheckpoints(t *testing.T) {
	for changes, want := range map[string]string{
		`{"quantization_config": {"quant_method": "bora", "format_version": 2, "profile": {"a": 1}}}`: "format version 2",
		`{"quantization_config": {"quant_method": "bora", "profile": "s0"}}`:                          "format_version 0",
		`{"quantization_config": {"quant_method": "bora", "format_version": 1, "profile": "q2"}}`:     `"q2"`,
		`{"quantization_config": {"quant_method": "bora", "format_version": 1, "profile": "q4"}}`:     "layers.0.qkv.codes is missing",
		`{"intermediate_size": 128}`: "layers.0.up.int8 has shape",
		`{"num_hidden_layers": 1}`:   "tensors, but the configuration implies",
	} {
		dir := copyFolder(t, sample("s0"))
		editJSON(t, filepath.Join(dir, "config.json"), changes)
		wantError(t, openError(t, dir, ""), want)
	}
	notANumber := []byte{0xff, 0xff, 0xff, 0xff}
	for tensor, damage := range map[string][]byte{
		"layers.1.out.offsets": {127}, "layers.1.out.rotation_block": {3}, "layers.1.out.row_scale": notANumber,
		"head.int8": {0x80}, "head.norm_gain": notANumber,
	} {
		dir := copyFolder(t, sample("q4"))
		editTensors(t, filepath.Join(dir, "model-00001-of-00001.safetensors"), func(all tensors) { copy(all[tensor].Data, damage) })
		_, err := model.Load(t.Context(), openCPU(t), open(t, dir), model.LoadOptions{MaxRows: 1, MaxOutputs: 1, MaxContext: 1})
		wantError(t, err, "the weights of "+tensor[:len(tensor)-len(filepath.Ext(tensor))])
	}
}

func TestAModelSaysWhetherItWasCalibrated(t *testing.T) {
	dev, original, prompts := openCPU(t), testmodel.Fixture("sliding-window"), model.Calibration{{1, 20, 33}}
	state := func(ref string, profile quant.Profile, prompts model.Calibration) model.CalibrationState {
		loaded := must(model.Load(t.Context(), dev, open(t, ref), model.LoadOptions{Profile: profile, Calibration: prompts, MaxRows: 1, MaxOutputs: 1, MaxContext: 1}))
		check(t, loaded.Runner.Close())
		return loaded.Calibrated
	}
	for _, c := range []struct {
		profile quant.Profile
		prompts model.Calibration
		want    model.CalibrationState
	}{{quant.Q4, prompts, model.Calibrated}, {quant.S0, nil, model.NotCalibrated}, {quant.None, prompts, model.NotCalibrated}} {
		dir := t.TempDir()
		check(t, model.Quantize(t.Context(), dev, open(t, original), dir, model.QuantizeOptions{Profile: c.profile, Calibration: c.prompts}))
		if atLoad, stored := state(original, c.profile, c.prompts), state(dir, "", nil); atLoad != c.want || stored != c.want {
			t.Errorf("%+v: %s at load, and %s when stored", c, atLoad, stored)
		}
	}
	if got := state(sample("q4"), "", nil); got != model.CalibrationUnknown {
		t.Errorf("a checkpoint that does not say gives %s", got)
	}
}
