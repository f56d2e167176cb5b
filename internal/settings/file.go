// Package settings holds the generation settings, reads the files in which users write them,
// and decides which source wins: the request, a flag, --config, the model's own files, and
// last the built-in value. Any goroutine may call it.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"bora/internal/prompt"
)

// File has the keys of a --config file, or of a model's bora_config.json.
type File struct {
	GenerationParams Params                   `json:"generation_params,omitzero"`
	Formatter        prompt.FormatterSettings `json:"formatter,omitzero"`
	Scorers          []Scorer                 `json:"scorers,omitzero"`
	// RewardModel is the short form of one more Scorer, whose other keys follow. It may be LogprobModel.
	RewardModel          string                   `json:"reward_model,omitempty"`
	RewardFormatter      prompt.FormatterSettings `json:"reward_formatter,omitzero"`
	RewardSuffix         string                   `json:"reward_suffix,omitempty"`
	RewardMaxInputTokens *int                     `json:"reward_max_input_tokens,omitempty"`
}

// Load reads and validates a file.
func Load(path string) (file File, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return file, err
	}
	if err = Decode(data, &file); err == nil {
		err = file.Validate()
	}
	if err != nil {
		return file, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// LoadStored reads a model's or an adapter's bora_config.json, whose path may be empty.
func LoadStored(path string) (stored File, err error) {
	if path == "" {
		return stored, nil
	}
	// Such a file cannot ask for a flag, so this leaves the choice to the server.
	if stored, err = Load(path); stored.RewardModel == DefaultModel {
		stored.RewardModel = ""
	}
	return stored, err
}

// Validate checks what can be checked without a model.
func (f File) Validate() error {
	if err := f.GenerationParams.Validate(); err != nil {
		return fmt.Errorf("generation_params.%w", err)
	}
	if least, most := f.GenerationParams.MinOutputTokens, f.GenerationParams.MaxOutputTokens; least != nil && most != nil && *least > *most {
		return fmt.Errorf("generation_params.min_output_tokens: is %d, but max_output_tokens is %d", *least, *most)
	}
	_, err := prompt.NewFormatter("formatter", f.Formatter)
	return errors.Join(err, f.validateScorers())
}

// Over returns f with its unset keys taken from base. A list of scorers replaces all of base's
// ranking. A reward_model replaces all but its floors, which nothing switches off in passing.
func (f File) Over(base File) File {
	f.GenerationParams, f.Formatter = f.GenerationParams.Over(base.GenerationParams), f.Formatter.Over(base.Formatter)
	if f.Scorers != nil {
		return f
	}
	if f.Scorers = base.Scorers; f.RewardModel != "" {
		f.Scorers = floorsOf(base.Scorers)
	}
	f.RewardModel, f.RewardFormatter = cmp.Or(f.RewardModel, base.RewardModel), f.RewardFormatter.Over(base.RewardFormatter)
	f.RewardSuffix, f.RewardMaxInputTokens = cmp.Or(f.RewardSuffix, base.RewardSuffix), cmp.Or(f.RewardMaxInputTokens, base.RewardMaxInputTokens)
	return f
}
