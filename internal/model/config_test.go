package model_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/testkit/testmodel"
)

func TestExplicitHeadDim(t *testing.T) {
	attention := open(t, testmodel.Dir()).Config.Attention() // hidden_size / heads would be 32.
	if attention.HeadDim != 64 || len(attention.RopeFrequencies) != 32 || attention.Scale != 0.125 {
		t.Errorf("attention is %+v", attention)
	}
	wantError(t, openError(t, variant(t, "sliding-window", `{"head_dim": null}`), ""), "k_proj.weight has shape [64 32]", "[16 32]")
}

func TestRopeTheta(t *testing.T) {
	for changes, theta := range map[string]float64{
		`{"rope_parameters": {"rope_theta": 500000}}`:                   500000,
		`{"rope_parameters": {"rope_theta": 500000}, "rope_theta": 10}`: 500000,
		`{"rope_parameters": "(absent)", "rope_theta": 1e6}`:            1e6,
		`{"rope_parameters": null, "rope_scaling": null}`:               10000,
	} {
		got := open(t, variant(t, "sliding-window", changes)).Config.Attention().RopeFrequencies[16]
		if want := 1 / math.Sqrt(theta); math.Abs(float64(got)/want-1) > 1e-6 {
			t.Errorf("%s: the middle frequency is %g, want %g", changes, got, want)
		}
	}
}

func TestUnsupportedSettingsAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ fixture, changes, want string }{
		{"sliding-window", `{"model_type": "mixtral"}`, `"mixtral"`},
		{"sliding-window", `{"architectures": ["MistralForTokenClassification"]}`, "MistralForTokenClassification"},
		{"sliding-window", `{"hidden_act": "gelu"}`, `hidden_act "gelu"`},
		{"sliding-window", `{"rope_interleaved": true}`, "rope_interleaved"},
		{"sliding-window", `{"partial_rotary_factor": 0.5}`, "partial_rotary_factor"},
		{"sliding-window", `{"rope_parameters": {"partial_rotary_factor": 0.5}}`, "partial_rotary_factor"},
		{"ministral3", `{"rope_parameters": {"llama_4_scaling_beta": 0.1}}`, "original_max_position_embeddings"},
		{"ministral", `{"rope_parameters": {"full_attention": {"rope_theta": 100}}}`, "full_attention"},
		{"qwen3", `{"rope_scaling": {"type": "yarn", "factor": 4, "beta_slow": -1}}`, "beta_slow"},
		{"sliding-window", `{"rope_scaling": {"type": "longrope", "factor": 4}}`, `"longrope"`},
		{"sliding-window", `{"rope_scaling": {"rope_type": "llama3", "factor": 4}}`, "low_freq_factor"},
		{"sliding-window", `{"layer_types": ["full_attention", "chunked_attention"]}`, "chunked_attention"},
		{"ministral", `{"num_hidden_layers": 3}`, "layer_types has 2 entries"},
		{"qwen2", `{"use_sliding_window": false}`, "use_sliding_window"},
		{"sliding-window", `{"sliding_window": [21, null]}`, "sliding_window"},
		{"sliding-window", `{"sliding_window": 0}`, "sliding_window"},
		{"sliding-window", `{"hidden_size": 0}`, "hidden_size"},
		{"sliding-window", `{"num_hidden_layers": 1000000000}`, "num_hidden_layers"},
		{"sliding-window", `{"num_attention_heads": 3, "num_key_value_heads": 2}`, "num_key_value_heads"},
		{"sliding-window", `{"eos_token_id": "</s>"}`, "eos_token_id"},
		{"sliding-window", `{"quantization_config": {"quant_method": "fp8", "transform_config": {"a": 1}}}`, "transform_config"},
		{"sliding-window", `{"quantization_config": {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"type": "int", "num_bits": 8}}}}}`, "compressed-tensors"},
		{"sliding-window", `{"quantization_config": {"quant_method": "awq"}}`, "AWQ"},
		{"sliding-window", `{"quantization_config": {"quant_method": "gptq"}}`, "GPTQ"},
		{"sliding-window", `{"quantization_config": {"quant_method": "bitsandbytes"}}`, "bitsandbytes"},
		{"sliding-window", `{"quantization_config": {"load_in_8bit": true}}`, "bitsandbytes"},
		{"sliding-window", `{"quantization_config": {"quant_method": "compressed-tensors"}}`, "compressed-tensors"},
		{"sliding-window", `{"quantization": {"bits": 4}}`, "MLX"},
		{"mistral3", `{"text_config": {"model_type": "mixtral"}}`, "mixtral"},
		{"mistral3", `{"text_config": null}`, "text_config"},
		{"gpt2-classifier", `{"activation_function": "relu"}`, "activation_function"},
		{"gpt2-classifier", `{"scale_attn_by_inverse_layer_idx": true}`, "scale_attn_by_inverse_layer_idx"},
	} {
		// Without weights, the error also shows that the refusal does not wait for them.
		dir := variant(t, c.fixture, c.changes)
		check(t, os.Remove(filepath.Join(dir, "model.safetensors")))
		wantError(t, openError(t, dir, ""), "config.json", c.want)
	}
}

func TestTensorsMustFitTheConfiguration(t *testing.T) {
	const norm = "model.norm.weight"
	for want, edit := range map[string]func(tensors){
		"layers.0.self_attn.q_norm.weight is not supported": func(all tensors) { all["model.layers.0.self_attn.q_norm.weight"] = all[norm] },
		"lm_head.bias is not supported":                     func(all tensors) { all["lm_head.bias"] = all[norm] },
		"lm_head.weight is missing":                         func(all tensors) { delete(all, "lm_head.weight") },
		"norm.weight is there twice":                        func(all tensors) { all["norm.weight"] = all[norm] },
		"norm.weight has type I16": func(all tensors) {
			all[norm] = checkpoint.Tensor{DType: "I16", Shape: all[norm].Shape, Data: all[norm].Data}
		},
	} {
		dir := copyFolder(t, testmodel.Fixture("sliding-window"))
		editTensors(t, filepath.Join(dir, "model.safetensors"), edit)
		wantError(t, openError(t, dir, ""), want)
	}
}

func TestEndTokensComeFromBothFiles(t *testing.T) {
	for _, c := range []struct {
		config, generation string
		want               []int32
	}{
		{"71", "[71, 79]", []int32{71, 79}},
		{"[9, 2]", "4", []int32{2, 4, 9}},
		{"null", "0", []int32{0}},
		{"[2, 96, -1]", "null", []int32{2}},
	} {
		dir := variant(t, "sliding-window", `{"eos_token_id": `+c.config+`}`)
		editJSON(t, filepath.Join(dir, "generation_config.json"), `{"eos_token_id": `+c.generation+`}`)
		if got := open(t, dir).EndTokens; !slices.Equal(got, c.want) {
			t.Errorf("%s and %s give %v, want %v", c.config, c.generation, got, c.want)
		}
	}
}

func TestClassifierConfiguration(t *testing.T) {
	for name, want := range map[string][2]int{"mistral-classifier": {1, -1}, "gpt2-classifier": {2, 319}} {
		config := open(t, testmodel.Fixture(name)).Config
		if !config.Classifier || [2]int{config.Labels, int(config.PadToken)} != want {
			t.Errorf("%s: %+v", name, config)
		}
	}
}

func TestSyntheticShapes(t *testing.T) {
	// The published models' parameter counts.
	for shape, want := range map[string]int64{
		"mistral-small-24b": 23_572_403_200, "mistral-nemo-12b": 12_247_782_400, "smollm2-135m": 134_515_008,
	} {
		if source := open(t, "synthetic:"+shape); source.Parameters != want || source.Dir != "" {
			t.Errorf("%s has %d parameters, want %d", shape, source.Parameters, want)
		}
	}
	if got := open(t, "synthetic:mistral-nemo-12b:4").Config.Layers; got != 4 {
		t.Errorf("%d layers, want 4", got)
	}
	wantError(t, openError(t, "synthetic:gpt5", ""), "gpt5", "mistral-nemo-12b")
	wantError(t, openError(t, "synthetic:smollm2-135m:0", ""), "layer count")
	wantError(t, openError(t, "synthetic:smollm2-135m", "adapter"), "LoRA")
}
