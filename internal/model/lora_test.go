package model_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/model"
	"bora/internal/prompt"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	"bora/quant"
	"bora/tokenizer"
)

func TestAdaptersMatchPeft(t *testing.T) {
	t.Chdir(testmodel.Fixture("")) // The adapters name their bases from here.
	for _, adapter := range must(filepath.Glob("lora-*")) {
		t.Run(adapter, func(t *testing.T) { checkAndStore(t, accuracy.Case{Model: adapter, Expected: adapter}) })
	}
}

func TestAnAdaptersTokenizerAndTemplateEachReplaceTheBases(t *testing.T) {
	const jinja, config, vocabulary = "chat_template.jinja", "tokenizer_config.json", "tokenizer.json"
	type files map[string]string
	write := func(dir string, contents files) string {
		for name, content := range contents {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666))
		}
		return dir
	}
	read := func(source *model.Source) [2]string {
		template, _, err := prompt.FindChatTemplate(source.Dir)
		if source.TemplateFile != "" {
			template, _, err = prompt.FindChatTemplate(filepath.Dir(source.TemplateFile))
		}
		check(t, err)
		return [2]string{string(must(os.ReadFile(filepath.Join(source.Dir, vocabulary)))), template}
	}
	for _, baseFiles := range []files{{vocabulary: "base", jinja: "base"}, {vocabulary: "base", config: `{"chat_template": "base"}`}} {
		base := write(copyFolder(t, testmodel.Fixture("sliding-window")), baseFiles)
		for _, c := range []struct {
			adapter files
			want    [2]string
		}{
			{files{}, [2]string{"base", "base"}},
			{files{jinja: "own"}, [2]string{"base", "own"}},
			{files{config: `{"chat_template": "own"}`}, [2]string{"base", "own"}},
			{files{vocabulary: "own", config: "{}"}, [2]string{"own", "base"}},
			{files{vocabulary: "own", config: "{}", jinja: "own"}, [2]string{"own", "own"}},
		} {
			source, stored := openWith(t, base, write(copyFolder(t, testmodel.Fixture("lora-patterns")), c.adapter)), t.TempDir()
			check(t, model.Quantize(t.Context(), openCPU(t), source, stored, model.QuantizeOptions{Profile: quant.None}))
			if got, gotStored := read(source), read(open(t, stored)); got != c.want || gotStored != c.want {
				t.Errorf("%v on %v has the tokenizer and template %q, and %q when stored, want %q", c.adapter, baseFiles, got, gotStored, c.want)
			}
		}
	}
}

func TestAStoredCheckpointKeepsItsTemplateForTools(t *testing.T) {
	const main, toolUse = "{{ messages[0].content }}", "{{ tools }}{{ messages[0].content }}"
	source, stored := copyFolder(t, testmodel.Dir()), t.TempDir()
	check(t, os.Mkdir(filepath.Join(source, "additional_chat_templates"), 0o777))
	check(t, os.WriteFile(filepath.Join(source, "chat_template.jinja"), []byte(main), 0o666))
	check(t, os.WriteFile(filepath.Join(source, "additional_chat_templates", "tool_use.jinja"), []byte(toolUse), 0o666))
	check(t, model.Quantize(t.Context(), openCPU(t), open(t, source), stored, model.QuantizeOptions{Profile: quant.None}))
	template := must(prompt.LoadChatTemplate(stored, "", must(tokenizer.Load(stored))))
	if template.Source() != main || template.ToolUseSource() != toolUse {
		t.Errorf("the stored templates are %q and %q", template.Source(), template.ToolUseSource())
	}
}

func TestAClassifierAdapterPadsAsItsTokenizerDoes(t *testing.T) {
	base := variant(t, "qwen3", `{"pad_token_id": 7}`)
	for pad, want := range map[string]int32{`"</s>"`: 2, `{"content": "<unk>"}`: 0, `null`: 7} {
		adapter, stored := copyFolder(t, testmodel.Fixture("lora-qwen3-classifier")), t.TempDir()
		for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
			check(t, os.WriteFile(filepath.Join(adapter, name), must(os.ReadFile(filepath.Join(testmodel.Dir(), name))), 0o666))
		}
		editJSON(t, filepath.Join(adapter, "tokenizer_config.json"), `{"pad_token": `+pad+`}`)
		check(t, model.Quantize(t.Context(), openCPU(t), openWith(t, base, adapter), stored, model.QuantizeOptions{}))
		if got := open(t, stored).Config.PadToken; got != want {
			t.Errorf("with pad_token %s, the pad token is %d, want %d", pad, got, want)
		}
	}
}

func TestAnAdapterInAModelsFolderIsMergedIntoThatModel(t *testing.T) {
	both := copyFolder(t, testmodel.Fixture("sliding-window"))
	check(t, os.CopyFS(both, os.DirFS(testmodel.Fixture("lora-patterns"))))
	editJSON(t, filepath.Join(both, "adapter_config.json"), `{"base_model_name_or_path": "/no/such/base"}`)
	checkAndStore(t, accuracy.Case{Model: both, Expected: "lora-patterns"})
	checkAndStore(t, accuracy.Case{Model: both, LoRA: both + "/.", Expected: "lora-patterns"})
	wantError(t, openError(t, both, testmodel.Fixture("lora-tables")), "takes no other", "delete adapter_config.json")

	check(t, os.Remove(filepath.Join(both, "adapter_model.safetensors")))
	wantError(t, openError(t, both, ""), "no adapter_model.safetensors", "delete adapter_config.json")
}

func TestUnsupportedAdaptersAreRefusedByName(t *testing.T) {
	base := testmodel.Fixture("sliding-window")
	for changes, want := range map[string]string{
		`{"use_dora": true}`:                       "use_dora",
		`{"peft_type": "IA3"}`:                     "IA3",
		`{"task_type": "TOKEN_CLS"}`:               "TOKEN_CLS",
		`{"task_type": "SEQ_CLS"}`:                 "score head",
		`{"init_lora_weights": "corda"}`:           "path_initial_model_for_weight_conversion",
		`{"init_lora_weights": "pissa_niter_4"}`:   "random decomposition that nothing can repeat; peft's save_pretrained",
		`{"init_lora_weights": "loftq"}`:           "merge_and_unload",
		`{"layer_replication": [[0, 1000000000]]}`: "layer_replication",
		`{"layer_replication": [[0, 3]]}`:          "layer_replication",
		`{"alora_invocation_tokens": [1]}`:         "alora_invocation_tokens",
		`{"kasa_config": {"beta": 1}}`:             "kasa_config",
		`{"some_later_variant": {"on": 1}}`:        "some_later_variant",
		`{"rank_pattern": {"(": 1}}`:               `pattern "("`,
		`{"r": 16}`:                                "rank 16",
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
	wantError(t, openError(t, fixture("sliding-window"), fixture("lora-tokens")), "lm_head.weight has shape [96 32]")
	wantError(t, openError(t, fixture("ministral"), fixture("lora-replication")), "layer_replication", "mixed")
	wantError(t, openError(t, fixture("mistral3"), fixture("lora-qwen3-classifier")), "no classifier")
	wantError(t, openError(t, fixture("sliding-window"), fixture("mistral3")), "not a LoRA adapter")
	wantError(t, openError(t, fixture("lora-patterns"), fixture("lora-tables")), "is a LoRA adapter", `"sliding-window"`)
	orphan := copyFolder(t, fixture("lora-patterns"))
	editJSON(t, filepath.Join(orphan, "adapter_config.json"), `{"base_model_name_or_path": "/no/such/base"}`)
	wantError(t, openError(t, orphan, ""), "is a LoRA adapter", `"/no/such/base"`, "no such folder")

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
