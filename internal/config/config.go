// Package config reads the files in which users write settings. It is safe for
// concurrent use.
package config

import (
	"errors"
	"fmt"
	"os"

	"bora/internal/predict"
	"bora/internal/prompt"
)

// Settings are the keys of a --config file.
type Settings struct {
	GenerationParams predict.Params           `json:"generation_params,omitzero"`
	Formatter        prompt.FormatterSettings `json:"formatter,omitzero"`
	// RewardModel is a classifier, the URL of a scoring service, "logprob", or
	// "default" for the server's --reward-model.
	RewardModel string `json:"reward_model,omitempty"`
	// RewardFormatter overrides Formatter, field by field, for the reward model.
	RewardFormatter      prompt.FormatterSettings `json:"reward_formatter,omitzero"`
	RewardMaxInputTokens *int                     `json:"reward_max_input_tokens,omitempty"`
}

// Load reads a --config file.
func Load(path string) (Settings, error) {
	var settings Settings
	data, err := os.ReadFile(path)
	if err != nil {
		return settings, err
	}
	if err := Decode(data, &settings); err != nil {
		return settings, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// Validate checks what can be checked without a model.
func (s Settings) Validate() error {
	if err := s.GenerationParams.Validate(); err != nil {
		return fmt.Errorf("generation_params.%w", err)
	}
	if least, most := s.GenerationParams.MinOutputTokens, s.GenerationParams.MaxOutputTokens; least != nil && most != nil && *least > *most {
		return fmt.Errorf("generation_params.min_output_tokens: is %d, but max_output_tokens is %d", *least, *most)
	}
	if limit := s.RewardMaxInputTokens; limit != nil && *limit < 1 {
		return fmt.Errorf("reward_max_input_tokens: must be 1 or more, but is %d", *limit)
	}
	_, formatterErr := prompt.NewFormatter("formatter", s.Formatter)
	_, rewardErr := prompt.NewFormatter("reward_formatter", s.RewardFormatter)
	return errors.Join(formatterErr, rewardErr)
}
