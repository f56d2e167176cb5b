package model_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/calibration"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	"bora/internal/tools/eval"
	"bora/quant"
	"bora/tokenizer"
)

func TestTinyMistralMatchesTransformers(t *testing.T) {
	dev := openCPU(t)
	accuracy.Check(t, dev, accuracy.TinyMistral(quant.None), exact)
	// This model has no huge activations, so calibration does little for it.
	checkCalibration(t, dev, accuracy.TinyMistral(quant.S0), accuracy.Difference{Mean: 0.023, Worst: 0.15}, accuracy.Difference{Mean: 0.022, Worst: 0.15})
	checkCalibration(t, dev, accuracy.TinyMistral(quant.Q4), accuracy.Difference{Mean: 0.095, Worst: 0.8}, accuracy.Difference{Mean: 0.1, Worst: 0.85})
}

func TestArchitecturesMatchTransformers(t *testing.T) {
	for _, name := range []string{
		"sliding-window", "llama3-tied-f16-shards", "llama-biases-f32", "mistral3", "mistral-classifier", "gpt2-classifier",
	} {
		t.Run(name, func(t *testing.T) { accuracy.Check(t, openCPU(t), accuracy.Fixture(name, quant.None), exact) })
	}
}

// The fixtures would prove nothing if their settings made no difference.
func TestFixturesDependOnTheirSettings(t *testing.T) {
	for name, changes := range map[string]string{
		"sliding-window":         `{"sliding_window": 22}`,
		"llama3-tied-f16-shards": `{"rope_parameters": {"rope_theta": 500000}}`,
		"llama-biases-f32":       `{"rope_parameters": {"rope_theta": 10000}}`,
	} {
		c := accuracy.Case{Model: variant(t, name, changes), Expected: name, Profile: quant.None}
		if got := accuracy.Measure(t, openCPU(t), c); got.Mean < 5*exact.Mean {
			t.Errorf("%s with %s differs by only %+v", name, changes, got)
		}
	}
}

func TestOlderRopeSpellings(t *testing.T) {
	for name, changes := range map[string]string{
		"llama3-tied-f16-shards": `{"rope_parameters": "(absent)", "rope_theta": 500000, "rope_scaling": {"rope_type": "llama3",
			"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}}`,
		"llama-biases-f32": `{"rope_parameters": {"rope_type": "default"}, "rope_scaling": {"type": "linear", "factor": 4}}`,
	} {
		accuracy.Check(t, openCPU(t), accuracy.Case{Model: variant(t, name, changes), Expected: name, Profile: quant.None}, exact)
	}
}

func TestMistral3TensorPrefixes(t *testing.T) {
	for _, prefix := range []string{"language_model.model.", "model.language_model."} {
		dir := variant(t, "mistral3", `{"tie_word_embeddings": "(absent)"}`)
		editTensors(t, filepath.Join(dir, "model.safetensors"), func(all tensors) {
			rename(all, strings.NewReplacer("language_model.model.", prefix, "model.language_model.", prefix))
			if _, ok := all[prefix+"embed_tokens.weight"]; !ok {
				t.Fatal("the fixture's tensors have another prefix")
			}
		})
		accuracy.Check(t, openCPU(t), accuracy.Case{Model: dir, Expected: "mistral3", Profile: quant.None}, exact)
	}
}

func TestTensorTypesOutrankTheConfiguration(t *testing.T) {
	dir := variant(t, "llama-biases-f32", `{"dtype": "float16", "torch_dtype": "float16"}`)
	accuracy.Check(t, openCPU(t), accuracy.Case{Model: dir, Expected: "llama-biases-f32", Profile: quant.None}, exact)
}

func TestSeparateHeadOutranksTying(t *testing.T) {
	dir := variant(t, "sliding-window", `{"tie_word_embeddings": true}`)
	accuracy.Check(t, openCPU(t), accuracy.Case{Model: dir, Expected: "sliding-window", Profile: quant.None}, exact)
}

func TestConsolidatedWeightsBesideShards(t *testing.T) {
	const name = "llama3-tied-f16-shards"
	dir := copyFolder(t, testmodel.Fixture(name))
	check(t, os.WriteFile(filepath.Join(dir, "consolidated.safetensors"), []byte("never opened"), 0o666))
	accuracy.Check(t, openCPU(t), accuracy.Case{Model: dir, Expected: name, Profile: quant.None}, exact)
	check(t, os.Remove(filepath.Join(dir, "model.safetensors.index.json")))
	accuracy.Check(t, openCPU(t), accuracy.Case{Model: dir, Expected: name, Profile: quant.None}, exact)
}

const (
	smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
	gpt2    = "openai-community/gpt2"
)

func needHub(t testing.TB) {
	if os.Getenv("BORA_TEST_HUB") == "" {
		t.Skip("this test downloads a model: set BORA_TEST_HUB=1, as .ci/checks/accuracy.sh does")
	}
}

func needSmolLM2(t testing.TB) {
	if needHub(t); os.Getenv("BORA_TEST_SMOLLM2") == "" {
		t.Skip("this test needs SmolLM2: .ci/hub.sh sets BORA_TEST_SMOLLM2 if the hub serves it")
	}
}

func TestHubSmolLM2MatchesTransformers(t *testing.T) {
	needSmolLM2(t)
	accuracy.Check(t, openThreads(t, 0), accuracy.Case{Model: smolLM2, Expected: "smollm2", Profile: quant.None}, accuracy.Difference{Mean: 0.0005, Worst: 0.007})
	if got := open(t, smolLM2).Parameters; got != 134_515_008 {
		t.Errorf("%d parameters, but the hub counts 134,515,008", got)
	}
}

// checkCalibration bounds a case with calibration and without.
func checkCalibration(t *testing.T, dev device.Device, c accuracy.Case, with, without accuracy.Difference) {
	t.Helper()
	accuracy.Check(t, dev, c, without)
	c.Calibrated = true
	accuracy.Check(t, dev, c, with)
}

func TestHubGPT2ScoresMatchTransformers(t *testing.T) {
	needHub(t)
	dev := openThreads(t, 0)
	c := accuracy.Case{Model: gpt2, LoRA: testmodel.Fixture("gpt2-seeded-head"), Expected: "gpt2-seeded-head", Profile: quant.None}
	accuracy.Check(t, dev, c, accuracy.Difference{Mean: 0.001, Worst: 0.007})
	// At a few positions GPT-2 magnifies any rounding, so the very worst changes threefold with the order of a sum.
	c.Profile, c.Outliers = quant.S0, 0.05
	checkCalibration(t, dev, c, accuracy.Difference{Mean: 0.032, Worst: 0.09}, accuracy.Difference{Mean: 0.042, Worst: 0.1})
	c.Profile = quant.Q4
	checkCalibration(t, dev, c, accuracy.Difference{Mean: 0.17, Worst: 0.5}, accuracy.Difference{Mean: 0.24, Worst: 0.75})
}

// divergence is what `bora eval` gives by default.
func divergence(t *testing.T, dev device.Device, source *model.Source, profile quant.Profile, path string, maxTokens int) float64 {
	text, prefix, err := eval.ReadText(path, must(tokenizer.Load(source.Dir)), maxTokens)
	check(t, err)
	got := must(eval.Run(t.Context(), dev, source, source, text, eval.Options{
		Profile: profile, Calibration: must(calibration.Text{}.Prompts(calibration.Target{Source: source})), Window: 1024, Prefix: prefix,
	}))
	t.Logf("%s: %+v", filepath.Base(path), got)
	return got.KLMean
}

func TestHubGPT2Divergence(t *testing.T) {
	needHub(t)
	dev, source := openThreads(t, 0), open(t, gpt2)
	// The margin is for another instruction set, which rounds otherwise.
	for path, measured := range map[string]map[quant.Profile]float64{
		testmodel.Prose():                     {quant.S0: 0.00181, quant.Q4: 0.0277},
		"../tools/eval/testdata/dialogue.txt": {quant.S0: 0.00166, quant.Q4: 0.0248},
		"../tools/eval/testdata/code.txt":     {quant.S0: 0.00211, quant.Q4: 0.0386},
	} {
		for profile, want := range measured {
			if got := divergence(t, dev, source, profile, path, 1000); got > 1.2*want {
				t.Errorf("%s on %s has a mean KL divergence of %.5f, and had %.5f", profile, path, got, want)
			}
		}
	}
}

func TestHubSmolLM2Divergence(t *testing.T) {
	needSmolLM2(t)
	dev, source := openThreads(t, 0), open(t, smolLM2)
	for profile, measured := range map[quant.Profile]float64{quant.S0: 0.00177, quant.Q4: 0.0598} {
		if got := divergence(t, dev, source, profile, testmodel.Prose(), 4608); got > 1.2*measured {
			t.Errorf("%s has a mean KL divergence of %.5f, and had %.5f", profile, got, measured)
		}
	}
}
