package model_test

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/eval"
	"bora/internal/testmodel"
	"bora/internal/testmodel/accuracy"
	"bora/quant"
	"bora/tokenizer"
)

func TestTinyMistralMatchesTransformers(t *testing.T) {
	dev := openCPU(t)
	accuracy.Check(t, dev, accuracy.TinyMistral(quant.None), exact)
	accuracy.Check(t, dev, accuracy.TinyMistral(quant.S0), accuracy.Difference{Mean: 0.03, Worst: 0.2})
	accuracy.Check(t, dev, accuracy.TinyMistral(quant.Q4), accuracy.Difference{Mean: 0.15, Worst: 1})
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

const smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

func needHub(t testing.TB) {
	if os.Getenv("BORA_TEST_HUB") == "" {
		t.Skip("this test downloads a model: set BORA_TEST_HUB=1, as .ci/checks/accuracy.sh does")
	}
}

func TestHubSmolLM2MatchesTransformers(t *testing.T) {
	needHub(t)
	accuracy.Check(t, openThreads(t, 0), accuracy.Case{Model: smolLM2, Expected: "smollm2", Profile: quant.None}, accuracy.Difference{Mean: 0.02, Worst: 0.1})
	if got := open(t, smolLM2).Parameters; got != 134_515_008 {
		t.Errorf("%d parameters, but the hub counts 134,515,008", got)
	}
}

func TestHubGPT2ScoresMatchTransformers(t *testing.T) {
	needHub(t)
	c := accuracy.Case{Model: "openai-community/gpt2", LoRA: testmodel.Fixture("gpt2-seeded-head"), Expected: "gpt2-seeded-head", Profile: quant.None}
	accuracy.Check(t, openThreads(t, 0), c, accuracy.Difference{Mean: 0.02, Worst: 0.1})
	c.Profile = quant.S0
	accuracy.Check(t, openThreads(t, 0), c, accuracy.Difference{Mean: 0.06, Worst: 0.25})
}

func TestHubSmolLM2Divergence(t *testing.T) {
	needHub(t)
	var gguf struct {
		eval.Result
		MaxTokens int `json:"max_tokens"`
	}
	check(t, checkpoint.ReadJSON(testmodel.Path("expected/smollm2-q4_0.json"), &gguf))
	dev, source := openThreads(t, 0), open(t, smolLM2)
	text, prefix, err := eval.ReadText(testmodel.Prose(), must(tokenizer.Load(source.Dir)), gguf.MaxTokens)
	check(t, err)
	for profile, limit := range map[quant.Profile]float64{quant.S0: 0.01, quant.Q4: gguf.KLMean} {
		got, err := eval.Run(t.Context(), dev, source, source, text, eval.Options{Profile: profile, Window: gguf.Window, Prefix: prefix})
		check(t, err)
		t.Logf("%+v", got)
		if got.Tokens < 4096 || got.Tokens != gguf.Tokens || math.Abs(got.PerplexityNone/gguf.PerplexityNone-1) > 0.002 {
			t.Errorf("the text or windows are not those of the Q4_0 run: %+v", gguf)
		}
		if got.KLMean > limit {
			t.Errorf("%s has a mean KL divergence of %.5f, more than %.5f", profile, got.KLMean, limit)
		}
	}
}
