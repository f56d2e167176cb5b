package boot

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"bora/internal/model"
	"bora/internal/predict"
)

// check refuses what is wrong whatever the model, before anything is downloaded,
// and fills in the defaults that do not depend on it.
func (o *Options) check() error {
	for _, flag := range []struct {
		name         string
		value, least int
	}{
		{"--max-context", o.MaxContext, minContext},
		{"--kv-tokens", o.KVTokens, minContext},
		{"--step-rows", o.StepRows, minStepRows},
		{"--max-candidates", o.MaxCandidates, minOutputs},
		{"--max-queue", o.MaxQueue, 1},
		{"--max-loras", o.Adapters.Slots, 1},
		{"--max-cpu-loras", o.Adapters.Capacity, 1},
		{"--max-lora-rank", o.Adapters.MaxRank, 1},
	} {
		if flag.value != 0 && flag.value < flag.least {
			return fmt.Errorf("%s is %d: it must be at least %d", flag.name, flag.value, flag.least)
		}
	}
	if tokens := o.KVHostTokens; tokens != nil && (*tokens < 0 || *tokens > 0 && o.NoPrefixCache) {
		return fmt.Errorf("--kv-host-tokens is %d: it must not be negative, and must be 0 with --no-prefix-cache", *tokens)
	}
	if o.RewardTimeout < 0 || o.StepTimeout < 0 {
		return fmt.Errorf("--reward-timeout and --step-timeout must not be negative, but are %v and %v", o.RewardTimeout, o.StepTimeout)
	}
	o.Overlap = cmp.Or(o.Overlap, "auto")
	if !slices.Contains([]string{"auto", "on", "off"}, o.Overlap) {
		return fmt.Errorf("--overlap is %q: choose auto, on or off", o.Overlap)
	}
	o.RewardTemplate = cmp.Or(o.RewardTemplate, "auto")
	o.MaxQueue = cmp.Or(o.MaxQueue, DefaultMaxQueue)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.Progress = cmp.Or(o.Progress, io.Discard)
	return cmp.Or(o.Adapters.check(), o.Settings.Validate())
}

// stepTimeout allows for a CPU's step of a large model, which can take minutes.
func (o *Options) stepTimeout(deviceKind string) time.Duration {
	if deviceKind == "cpu" {
		return cmp.Or(o.StepTimeout, 10*time.Minute)
	}
	return cmp.Or(o.StepTimeout, 2*time.Minute)
}

// defaultParams lays the operator's settings over the checkpoint's.
func (o *Options) defaultParams(checkpoint model.SamplingDefaults) (predict.Params, error) {
	params := o.Settings.GenerationParams.Over(predict.Params{
		Temperature:       widen(checkpoint.Temperature),
		TopP:              widen(checkpoint.TopP),
		MinP:              widen(checkpoint.MinP),
		TopK:              checkpoint.TopK,
		RepetitionPenalty: widen(checkpoint.RepetitionPenalty),
		MaxOutputTokens:   checkpoint.MaxOutputTokens,
	})
	if err := params.Validate(); err != nil {
		return params, fmt.Errorf("generation_config.json: %w; a --config file can override it", err)
	}
	return params, nil
}

// widen keeps 0.9 from being shown as 0.8999999761581421.
func widen(value *float32) *float64 {
	if value == nil {
		return nil
	}
	wide, _ := strconv.ParseFloat(fmt.Sprint(*value), 64) // Any printed float parses.
	return &wide
}
