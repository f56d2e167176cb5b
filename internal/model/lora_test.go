package model_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/model"
	"bora/internal/testmodel"
	"bora/internal/testmodel/accuracy"
	"bora/quant"
)

func TestAdaptersMatchPeftsMerge(t *testing.T) {
	for adapter, base := range map[string]string{
		"lora-patterns":         "sliding-window",
		"lora-tables":           "sliding-window",
		"lora-added-tokens":     "sliding-window",
		"lora-untying":          "llama3-tied-f16-shards",
		"lora-tied":             "llama3-tied-f16-shards",
		"lora-llama-classifier": "llama3-tied-f16-shards",
		"lora-gpt2":             "gpt2-classifier",
	} {
		t.Run(adapter, func(t *testing.T) {
			dev := openCPU(t)
			c := accuracy.Case{Model: testmodel.Fixture(base), LoRA: testmodel.Fixture(adapter), Expected: adapter, Profile: quant.None}
			accuracy.Check(t, dev, c, exact)

			source := must(model.Open(t.Context(), c.Model, model.OpenOptions{LoRA: c.LoRA}))
			defer source.Close()
			stored := t.TempDir()
			check(t, model.Quantize(t.Context(), dev, source, stored, model.QuantizeOptions{Profile: quant.None}))
			accuracy.Check(t, dev, accuracy.Case{Model: stored, Expected: adapter}, exact)
		})
	}
}

func TestAdapterBringsItsTokenizer(t *testing.T) {
	adapter := copyFolder(t, testmodel.Fixture("lora-patterns"))
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		check(t, os.WriteFile(filepath.Join(adapter, name), []byte("{}"), 0o666))
	}
	source := must(model.Open(t.Context(), testmodel.Fixture("sliding-window"), model.OpenOptions{LoRA: adapter}))
	defer source.Close()
	if source.Dir != adapter {
		t.Errorf("the tokenizer's folder is %s", source.Dir)
	}
}

func TestUnsupportedAdaptersAreRefusedByName(t *testing.T) {
	base := testmodel.Fixture("sliding-window")
	for changes, want := range map[string]string{
		`{"use_dora": true}`:                "use_dora",
		`{"peft_type": "IA3"}`:              "IA3",
		`{"task_type": "TOKEN_CLS"}`:        "TOKEN_CLS",
		`{"task_type": "SEQ_CLS"}`:          "score head",
		`{"init_lora_weights": "pissa"}`:    "pissa",
		`{"layer_replication": [[0, 2]]}`:   "layer_replication",
		`{"lora_bias": true}`:               "lora_bias",
		`{"trainable_token_indices": [1]}`:  "trainable_token_indices",
		`{"some_later_variant": {"on": 1}}`: "some_later_variant",
		`{"rank_pattern": {"(": 1}}`:        `pattern "("`,
		`{"r": 16}`:                         "rank 16",
	} {
		adapter := copyFolder(t, testmodel.Fixture("lora-patterns"))
		editJSON(t, filepath.Join(adapter, "adapter_config.json"), changes)
		wantError(t, openError(t, base, adapter), "the adapter", want)
	}
}

func TestAdapterMustFitItsBase(t *testing.T) {
	fixture := testmodel.Fixture
	wantError(t, openError(t, testmodel.Dir(), fixture("lora-llama-classifier")), "the adapter", "shape")
	wantError(t, openError(t, fixture("llama-biases-f32"), fixture("lora-untying")), "layers.1.self_attn.v_proj", "another base model")
	wantError(t, openError(t, fixture("llama3-tied-f16-shards"), fixture("lora-tables")), "tie_word_embeddings")
	wantError(t, openError(t, fixture("sliding-window"), fixture("mistral3")), "not a LoRA adapter")
	wantError(t, openError(t, fixture("lora-patterns"), ""), "is a LoRA adapter", `"sliding-window"`)

	const factor = "base_model.model.model.layers.0.self_attn.q_proj.lora_B.weight"
	for want, edit := range map[string]func(tensors){
		"only one of lora_A and lora_B": func(all tensors) { delete(all, factor) },
		"lora_magnitude_vector":         func(all tensors) { all[strings.Replace(factor, "lora_B", "lora_magnitude_vector", 1)] = all[factor] },
		"maps 32 inputs to 64 outputs":  func(all tensors) { all[factor] = all[strings.Replace(factor, "q_proj", "k_proj", 1)] },
	} {
		adapter := copyFolder(t, fixture("lora-patterns"))
		editTensors(t, filepath.Join(adapter, "adapter_model.safetensors"), edit)
		wantError(t, openError(t, fixture("sliding-window"), adapter), want)
	}
}
