package model

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"bora/internal/checkpoint"
	"bora/internal/model/configjson"
)

// SamplingDefaults are the settings of generation_config.json. Nil is unset.
type SamplingDefaults struct {
	// Temperature is 0 if do_sample is false.
	Temperature       *float32 `json:"temperature"`
	TopP              *float32 `json:"top_p"`
	MinP              *float32 `json:"min_p"`
	TopK              *int     `json:"top_k"`
	RepetitionPenalty *float32 `json:"repetition_penalty"`
	MaxOutputTokens   *int     `json:"max_new_tokens"`
}

// unappliedGeneration lists the defaults that would change transformers' output
// and that Bora has no use for. They are only defaults, so the model still loads.
var unappliedGeneration = []configjson.Requirement{
	configjson.Only("num_beams", "1"), configjson.Only("typical_p", "1"), configjson.Only("epsilon_cutoff", "0"), configjson.Only("eta_cutoff", "0"),
	configjson.Only("no_repeat_ngram_size", "0"), configjson.Only("min_new_tokens", "0"), configjson.Only("penalty_alpha", "0"),
	configjson.Only("bad_words_ids", "[]"), configjson.Only("suppress_tokens", "[]"), configjson.Only("begin_suppress_tokens", "[]"),
	configjson.Only("sequence_bias", "[]", "{}"), configjson.Only("stop_strings", "[]"), configjson.Only("forced_bos_token_id"), configjson.Only("forced_eos_token_id"),
}

// readGeneration reads a folder's generation_config.json, which may be absent. Its
// end tokens are added to those so far, and its defaults replace the others whole.
func (c *Companions) readGeneration(dir string, config Config) (warnings []string, err error) {
	var raw configjson.Object
	err = checkpoint.ReadJSON(filepath.Join(dir, checkpoint.GenerationFile), &raw)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var fields struct {
		SamplingDefaults
		DoSample *bool                `json:"do_sample"`
		End      configjson.TokenList `json:"eos_token_id"`
	}
	if err := raw.Decode(&fields); err != nil {
		return nil, fmt.Errorf("%s: %w", checkpoint.GenerationFile, err)
	}
	if raw != nil {
		c.Sampling = fields.SamplingDefaults
	}
	if fields.DoSample != nil && !*fields.DoSample {
		c.Sampling.Temperature = new(float32(0))
	}
	for _, setting := range raw.Unmet(unappliedGeneration...) {
		warnings = append(warnings, fmt.Sprintf("%s has %s, which Bora does not apply", checkpoint.GenerationFile, setting))
	}

	ends := slices.Concat(c.EndTokens, fields.End)
	c.EndTokens = nil
	for _, token := range slices.Compact(slices.Sorted(slices.Values(ends))) {
		if token < 0 || int(token) >= config.Vocabulary {
			warnings = append(warnings, fmt.Sprintf("eos_token_id %d has no embedding row, so it cannot end a reply", token))
			continue
		}
		c.EndTokens = append(c.EndTokens, token)
	}
	return warnings, nil
}
