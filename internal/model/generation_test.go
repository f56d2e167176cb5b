package model_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
)

// withGeneration copies a folder and changes its generation_config.json.
func withGeneration(t *testing.T, from, changes string) string {
	dir := copyFolder(t, from)
	path := filepath.Join(dir, checkpoint.GenerationFile)
	if _, err := os.Stat(path); err != nil {
		check(t, os.WriteFile(path, []byte("{}"), 0o666))
	}
	editJSON(t, path, changes)
	return dir
}

func TestSamplingDefaults(t *testing.T) {
	for changes, want := range map[string]model.SamplingDefaults{
		`{}`: {},
		`{"do_sample": true, "temperature": 0.6, "top_k": 0, "top_p": null}`: {Temperature: new(float32(0.6)), TopK: new(0)},
		`{"do_sample": false, "temperature": 0.6, "max_new_tokens": 9}`:      {Greedy: true, Temperature: new(float32(0)), MaxOutputTokens: new(9)},
		`{"stop_strings": "You:", "min_new_tokens": 3, "min_length": 50}`:    {StopStrings: []string{"You:"}, MinOutputTokens: new(3)},
		`{"stop_strings": ["a", "b"], "bad_words_ids": [[7, 8], [9]]}`:       {StopStrings: []string{"a", "b"}, SuppressedTokens: []int32{9}, BannedSequences: [][]int32{{7, 8}}},
		`{"max_length": 50}`:                            {MaxLength: 50},
		`{"max_length": 20, "num_return_sequences": 1}`: {},
		// None of these changes a reply in transformers.
		`{"typical_p": 0.5, "num_beams": 1, "length_penalty": 2, "min_length": 1, "suppress_tokens": []}`: {},
		`{"do_sample": true, "penalty_alpha": 0.6, "typical_p": 1.0}`:                                     {},
	} {
		source := open(t, withGeneration(t, testmodel.Fixture("sliding-window"), changes))
		if !reflect.DeepEqual(source.Sampling, want) || len(source.Warnings) > 0 {
			t.Errorf("%s gives %+v, with warnings %q", changes, source.Sampling, source.Warnings)
		}
	}
}

func TestSuppressedTokensAreThoseThatTransformersNeverSamples(t *testing.T) {
	var expected struct {
		Settings   json.RawMessage
		Impossible []int32
	}
	check(t, checkpoint.ReadJSON(testmodel.Path("expected/suppressed.json"), &expected))
	got := open(t, withGeneration(t, testmodel.Fixture("sliding-window"), string(expected.Settings))).Sampling.SuppressedTokens
	if len(got) == 0 || !slices.Equal(got, expected.Impossible) {
		t.Errorf("%v are suppressed, want %v", got, expected.Impossible)
	}
}

func TestGenerationSettingsThatCannotBeAppliedAreRefusedByName(t *testing.T) {
	base, adapter := testmodel.Fixture("sliding-window"), testmodel.Fixture("lora-unmerged")
	for key, value := range map[string]string{
		"num_beams": "4", "no_repeat_ngram_size": "3", "min_length": "10", "begin_suppress_tokens": "[5]", "sequence_bias": "[[[5], -1.0]]",
		"penalty_alpha": "0.6", "typical_p": `0.9, "do_sample": true`, "watermarking_config": "{}", "forced_eos_token_id": "2",
		"bad_words_ids": "[[96]]", "suppress_tokens": `"a"`, "stop_strings": "5", "min_new_tokens": "1.5", "num_return_sequences": "3",
	} {
		changes := fmt.Sprintf(`{%q: %s}`, key, value)
		wantError(t, openError(t, withGeneration(t, base, changes), ""), "generation_config.json has "+key, "delete that")
		_, err := openAdapter(t, open(t, base), withGeneration(t, adapter, changes), model.AdapterOptions{})
		wantError(t, err, key)

		// A classifier generates nothing, and a stored checkpoint opens in every release.
		check(t, openError(t, withGeneration(t, testmodel.Fixture("mistral-classifier"), changes), ""))
		wantWarning(t, open(t, withGeneration(t, sample("s0"), changes)), key)
	}
}

func TestAnAdaptersGenerationSettingsCountMergedOrNot(t *testing.T) {
	base := withGeneration(t, testmodel.Fixture("sliding-window"), `{"eos_token_id": 40, "top_p": 0.5}`)
	adapter := withGeneration(t, testmodel.Fixture("lora-unmerged"), `{"eos_token_id": 77, "top_k": 3}`)
	merged, stored := openWith(t, base, adapter), t.TempDir()
	check(t, model.Quantize(t.Context(), openCPU(t), merged, stored, model.QuantizeOptions{}))
	for way, got := range map[string]model.Companions{
		"merged": merged.Companions, "stored": open(t, stored).Companions,
		"unmerged": must(openAdapter(t, open(t, base), adapter, model.AdapterOptions{})).Companions,
	} {
		if !slices.Equal(got.EndTokens, []int32{2, 40, 77}) || !reflect.DeepEqual(got.Sampling, model.SamplingDefaults{TopK: new(3)}) {
			t.Errorf("%s, it has %+v", way, got)
		}
	}
}
