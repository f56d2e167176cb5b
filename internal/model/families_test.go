package model_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	"bora/quant"
)

// checkAndStore runs a case as it is, and again after Quantize.
func checkAndStore(t *testing.T, c accuracy.Case) {
	t.Helper()
	dev, stored := openCPU(t), t.TempDir()
	c.Profile = quant.None
	accuracy.Check(t, dev, c, exact)
	check(t, model.Quantize(t.Context(), dev, openWith(t, c.Model, c.LoRA), stored, model.QuantizeOptions{Profile: quant.None}))
	accuracy.Check(t, dev, accuracy.Case{Model: stored, Unmerged: c.Unmerged, Expected: c.Expected}, exact)
}

func wantWarning(t *testing.T, source *model.Source, words string) {
	t.Helper()
	if len(source.Warnings) != 1 || !strings.Contains(source.Warnings[0], words) {
		t.Errorf("the warnings are %q, want one with %q", source.Warnings, words)
	}
}

func TestEveryFamilyGeneratesAndClassifies(t *testing.T) {
	for _, c := range accuracy.Families() {
		t.Run(c.Expected, func(t *testing.T) {
			checkAndStore(t, c)
			if warnings := openWith(t, c.Model, c.LoRA).Warnings; len(warnings) > 0 {
				t.Errorf("the warnings are %q", warnings)
			}
		})
	}
}

func TestVariantsMatchTransformersAndPeft(t *testing.T) {
	root := os.Getenv("BORA_TEST_VARIANTS")
	if root == "" {
		t.Skip("this test needs models that Python makes: .ci/checks/checkpoints.sh sets BORA_TEST_VARIANTS")
	}
	t.Chdir(filepath.Join(root, "fixtures")) // Adapters name their bases from here.
	paths := must(filepath.Glob(filepath.Join(root, "expected", "*.json")))
	if len(paths) == 0 {
		t.Fatalf("%s has no variants", root)
	}
	for _, path := range paths {
		expected := strings.TrimSuffix(path, ".json")
		t.Run(filepath.Base(expected), func(t *testing.T) {
			name := filepath.Base(expected)
			checkAndStore(t, accuracy.Case{Model: name, Expected: expected})
			if _, err := os.Stat(filepath.Join(name, "adapter_config.json")); err != nil {
				return
			}
			// Every adapter gives the same results unmerged, or says how to merge it.
			base := baseOf(t, name)
			if _, err := openAdapter(t, open(t, base), name, model.AdapterOptions{}); err != nil && !strings.HasPrefix(name, "unmerged") {
				wantError(t, err, "bora quantize --lora")
			} else {
				checkAndStore(t, accuracy.Case{Model: base, Unmerged: name, Expected: expected})
			}
		})
	}
}

// The fixtures would prove nothing if their settings made no difference.
func TestFamilyFixturesDependOnTheirSettings(t *testing.T) {
	const yarn = `"rope_type": "yarn", "factor": 64, "original_max_position_embeddings": 32`
	for _, c := range [][2]string{
		{"ministral", `{"layer_types": ["sliding_attention", "sliding_attention"]}`},
		{"ministral", `{"layer_types": ["full_attention", "full_attention"]}`},
		{"qwen2", `{"layer_types": null, "use_sliding_window": false}`},
		{"qwen3", `{"rope_parameters": {` + yarn + `, "attention_factor": 1}}`},
		{"ministral3", `{"rope_parameters": {` + yarn + `, "attention_factor": 1}}`},
		{"ministral3", `{"rope_parameters": {"original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.3}}`},
	} {
		changed := accuracy.Case{Model: variant(t, c[0], c[1]), Expected: c[0], Profile: quant.None}
		if got := accuracy.Measure(t, openCPU(t), changed); got.Mean < 5*exact.Mean {
			t.Errorf("%s with %s differs by only %+v", c[0], c[1], got)
		}
	}
}

func TestWindowsByLayer(t *testing.T) {
	const mixed = `"layer_types": ["sliding_attention", "full_attention"]`
	for _, c := range []struct {
		fixture, changes string
		want             []int
	}{
		{"sliding-window", `{"sliding_window": null}`, []int{0, 0}},
		{"sliding-window", `{"sliding_window": "(absent)"}`, []int{4096, 4096}},
		{"sliding-window", `{"layer_types": ["full_attention", "full_attention"]}`, []int{0, 0}},
		{"sliding-window", `{` + mixed + `}`, []int{21, 0}},
		{"sliding-window", `{"model_type": "llama", "architectures": null}`, []int{0, 0}},
		{"sliding-window", `{"layer_types": ["sliding_attention"]}`, []int{21, 21}},
		{"ministral", `{"layer_types": null}`, []int{21, 21}},
		{"ministral3", `{"sliding_window": 9, ` + mixed + `}`, []int{9, 9}},
		{"qwen2", `{"layer_types": null}`, []int{0, 21}},
		{"qwen2", `{"layer_types": null, "use_sliding_window": false}`, []int{0, 0}},
	} {
		attention := open(t, variant(t, c.fixture, c.changes)).Config.Attention()
		if got := []int{attention.WindowOf(0), attention.WindowOf(1)}; !slices.Equal(got, c.want) {
			t.Errorf("%s with %s has the windows %v, want %v", c.fixture, c.changes, got, c.want)
		}
	}
}

func TestIgnoredSettingsGetAWarning(t *testing.T) {
	for _, c := range [][3]string{
		{"llama3-tied-f16-shards", `{"rope_scaling": {"type": "linear", "factor": 2}, "rope_theta": 500}`, "rope_type is linear and rope_theta is 500"},
		{"sliding-window", `{"rope_parameters": {"llama_4_scaling_beta": 0.1}}`, "llama_4_scaling_beta"},
		{"ministral3", `{"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}`, "layer_types"},
		{"sliding-window", `{"num_hidden_layers": 1}`, "layers.1.input_layernorm.weight"},
	} {
		wantWarning(t, open(t, variant(t, c[0], c[1])), c[2])
	}
	if agreeing := open(t, variant(t, "llama-biases-f32", `{"rope_scaling": {"type": "linear", "factor": 4}}`)); len(agreeing.Warnings) > 0 {
		t.Errorf("the warnings are %q", agreeing.Warnings)
	}
}

func TestRopeScalingMayNotLoseTheModelsTheta(t *testing.T) {
	const scaling = `{"rope_scaling": {"type": "yarn", "factor": 4}, "rope_parameters": {"rope_theta": 1e6}}`
	wantError(t, openError(t, variant(t, "sliding-window", scaling), ""), "rope_theta falls from the model's 1e+06", "keep only one")

	stored := copyFolder(t, sample("s0"))
	editJSON(t, filepath.Join(stored, "config.json"), scaling)
	wantWarning(t, open(t, stored), "rope_theta falls")
}

func TestYaRNStretchesTheContext(t *testing.T) {
	dir := variant(t, "qwen3", `{"max_position_embeddings": 256,
		"rope_parameters": {"rope_type": "yarn", "rope_theta": 10000, "factor": 4, "original_max_position_embeddings": 256}}`)
	if got := open(t, dir).Config.MaxPositions; got != 1024 {
		t.Errorf("the context is %d, want 1024", got)
	}
	checkAndStore(t, accuracy.Case{Model: dir, Expected: "yarn-stretched"}) // It has 600 tokens.
}

func TestAbsentSizesTakeTransformersDefaults(t *testing.T) {
	// 32 heads of 4 and 16 KV heads of 4 have the fixture's shapes.
	dir := variant(t, "sliding-window", `{"num_attention_heads": "(absent)", "num_key_value_heads": 16, "head_dim": 4}`)
	if got := open(t, dir).Config.Heads; got != 32 {
		t.Errorf("%d heads, want 32", got)
	}
}

func TestAValueHeadIsSkippedWithAWarning(t *testing.T) {
	dir := copyFolder(t, testmodel.Fixture("sliding-window"))
	editTensors(t, filepath.Join(dir, "model.safetensors"), func(all tensors) {
		all["v_head.summary.weight"], all["v_head.summary.bias"] = all["model.norm.weight"], all["model.norm.weight"]
	})
	wantWarning(t, open(t, dir), "v_head.summary.bias, v_head.summary.weight")
	checkAndStore(t, accuracy.Case{Model: dir, Expected: "sliding-window"})
}

func TestSettingsAndLabelsAreStored(t *testing.T) {
	from, to := variant(t, "gpt2-classifier", `{"id2label": {"1": "good", "0": "bad"}}`), t.TempDir()
	check(t, os.WriteFile(filepath.Join(from, "bora_config.json"), []byte("settings"), 0o666))
	check(t, model.Quantize(t.Context(), openCPU(t), open(t, from), to, model.QuantizeOptions{}))
	stored := open(t, to)
	if got := string(must(os.ReadFile(stored.SettingsFile))); got != "settings" || !slices.Equal(stored.Config.LabelNames, []string{"bad", "good"}) {
		t.Errorf("the settings are %q, and the labels %q", got, stored.Config.LabelNames)
	}
}
