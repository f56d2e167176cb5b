package registry

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"bora/internal/backend"
	"bora/internal/calibration"
	"bora/internal/device"
	"bora/internal/settings"
	"bora/quant"
)

// DefaultMaxQueue is the default number of requests that may wait.
const DefaultMaxQueue = 1024

const defaultServiceTimeout = 5 * time.Second

// Options are those of `bora serve`. Except for Model and Backend.Device, a zero
// field asks for the default.
type Options struct {
	Model, LoRA             string
	Profile                 quant.Profile
	Calibrate               calibration.Text
	Tokenizer, ChatTemplate string
	Backend                 backend.Options
	// Settings are those of --config, which win over the model's own.
	Settings settings.File
	// HasConfig tells an empty --config from none.
	HasConfig bool
	Adapters  AdapterOptions

	RewardModel string
	// RewardTemplate is auto, off or a file.
	RewardTemplate string
	RewardTimeout  time.Duration
	// RewardBase is the model that the next reward model is trained from.
	RewardBase string
	// RewardFallback is empty or logprob.
	RewardFallback string

	MaxContext, KVTokens, StepRows, MaxCandidates, MaxQueue int
	// KVHostTokens is nil for the default, since 0 switches the host tier off.
	KVHostTokens *int
	StepTimeout  time.Duration
	// Overlap is auto, on or off. auto is on for a device that runs asynchronously.
	Overlap                    string
	NoPrefixCache, NoLevelling bool
	KV                         device.KVPrecision
	// SkipDeviceCheck is for tests, which open many registries on one device.
	SkipDeviceCheck bool

	Logger *slog.Logger
	// Progress gets download progress.
	Progress io.Writer
}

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
	o.Overlap, o.RewardTemplate = cmp.Or(o.Overlap, "auto"), cmp.Or(o.RewardTemplate, settings.AutoTemplate)
	switch tokens := o.KVHostTokens; {
	case tokens != nil && (*tokens < 0 || *tokens > 0 && o.NoPrefixCache):
		return fmt.Errorf("--kv-host-tokens is %d: it must not be negative, and must be 0 with --no-prefix-cache", *tokens)
	case o.RewardTimeout < 0 || o.StepTimeout < 0:
		return fmt.Errorf("--reward-timeout and --step-timeout must not be negative, but are %v and %v", o.RewardTimeout, o.StepTimeout)
	case !slices.Contains([]string{"auto", "on", "off"}, o.Overlap):
		return fmt.Errorf("--overlap is %q: choose auto, on or off", o.Overlap)
	case o.RewardFallback != "" && o.RewardFallback != settings.LogprobModel:
		return fmt.Errorf("--reward-fallback is %q: the only choice is logprob", o.RewardFallback)
	}
	o.RewardTimeout, o.MaxQueue = cmp.Or(o.RewardTimeout, defaultServiceTimeout), cmp.Or(o.MaxQueue, DefaultMaxQueue)
	o.Logger, o.Progress = cmp.Or(o.Logger, slog.Default()), cmp.Or(o.Progress, io.Discard)
	o.Backend.KVTokens = o.KVTokens
	return cmp.Or(o.Adapters.check(), o.Settings.Validate())
}

// rewardTemplateFile is empty unless --reward-template names one.
func (o *Options) rewardTemplateFile() string {
	return settings.Scorer{Template: o.RewardTemplate}.TemplateFile()
}

// stepTimeout allows for a CPU's step of a large model, which can take minutes.
func (o *Options) stepTimeout(deviceKind string) time.Duration {
	if deviceKind == "cpu" {
		return cmp.Or(o.StepTimeout, 10*time.Minute)
	}
	return cmp.Or(o.StepTimeout, 2*time.Minute)
}
