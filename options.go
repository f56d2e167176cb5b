package bora

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"bora/internal/backend"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/quant"
)

// Options are named after the flags of `bora serve`, which docs/configuration.md explains.
// A zero field asks for the flag's default.
type Options struct {
	// Profile is "s0", "q4" or "none".
	Profile string
	// Calibrate is a text file, or "off".
	Calibrate string
	// LoRA is a PEFT adapter to merge into the weights.
	LoRA string
	// Tokenizer and ChatTemplate are files that replace the model's own.
	Tokenizer, ChatTemplate string
	// Config is a JSON or YAML file of default settings and scorers. It wins over the model's bora_config.json.
	Config string

	// RewardModel ranks the candidates: a sequence classifier, or a scoring service's URL.
	RewardModel string
	// RewardTemplate is "auto", "off" or a Jinja file.
	RewardTemplate string
	// RewardTimeout is how long a scoring service may take.
	RewardTimeout time.Duration
	// RewardFallback is "logprob", or empty to fail a request whose scorer fails.
	RewardFallback string
	// RewardBase is the model that the next reward model is trained from. Only its tokenizer and template are read.
	RewardBase string

	// LoRAModules maps names to PEFT adapters. A request chooses one in its Model field.
	LoRAModules map[string]string
	// AdapterRoot is a folder from which a server's clients may load more.
	AdapterRoot string
	// AdapterAutoload lets a request load the folder in AdapterRoot that its Model field names.
	AdapterAutoload                    bool
	MaxLoRAs, MaxCPULoRAs, MaxLoRARank int
	// Names are those that the base will be served under, and that no adapter may have. The default is its ref.
	Names []string

	// Device is "auto", "cpu", "cuda" or "cuda:N".
	Device string
	// Threads is for the CPU.
	Threads int
	GPU     GPUOptions
	// MaxContext is the most tokens in a prompt and its reply, and KVTokens the size of the KV pool.
	MaxContext, KVTokens int
	// KVHostTokens is the size of the prefix cache's host tier. It is nil for the default, since 0 is off.
	KVHostTokens *int
	// KVCache is "int8" or "16".
	KVCache                           string
	StepRows, MaxCandidates, MaxQueue int
	NoLevelling, NoPrefixCache        bool
	// Overlap is "auto", "on" or "off".
	Overlap     string
	StepTimeout time.Duration

	// Logger gets the progress of loading, warnings, and why a scorer failed. Nil means slog.Default().
	Logger *slog.Logger
	// Progress, unless nil, gets the progress of downloads.
	Progress io.Writer
}

// GPUOptions turn a GPU's fast paths off or on. docs/cuda.md explains their flags.
type GPUOptions struct {
	NoGraphs, NoTuning, NoInt8Copy bool
	// Activations is 16 or 32.
	Activations int
	// WGMMA is "auto", "on" or "off".
	WGMMA string
}

// forRegistry parses the options, and reads the files that they name.
func (o Options) forRegistry(ref string) (options registry.Options, err error) {
	options = registry.Options{
		Model: ref, LoRA: o.LoRA, Tokenizer: o.Tokenizer, ChatTemplate: o.ChatTemplate,
		RewardModel: o.RewardModel, RewardTemplate: o.RewardTemplate, RewardTimeout: o.RewardTimeout, RewardFallback: o.RewardFallback, RewardBase: o.RewardBase,
		Adapters:   registry.AdapterOptions{Root: o.AdapterRoot, Autoload: o.AdapterAutoload, Slots: o.MaxLoRAs, Capacity: o.MaxCPULoRAs, MaxRank: o.MaxLoRARank, BaseNames: o.Names},
		Backend:    backend.Options{Device: cmp.Or(o.Device, "auto"), Threads: o.Threads, Switches: backend.Switches(o.GPU)},
		MaxContext: o.MaxContext, KVTokens: o.KVTokens, KVHostTokens: o.KVHostTokens, StepRows: o.StepRows, MaxCandidates: o.MaxCandidates, MaxQueue: o.MaxQueue,
		NoLevelling: o.NoLevelling, NoPrefixCache: o.NoPrefixCache, Overlap: o.Overlap, StepTimeout: o.StepTimeout,
		HasConfig: o.Config != "", Logger: o.Logger, Progress: o.Progress,
	}
	if o.Names == nil {
		options.Adapters.BaseNames = []string{ref}
	}
	for _, name := range slices.Sorted(maps.Keys(o.LoRAModules)) {
		options.Adapters.Modules = append(options.Adapters.Modules, registry.Module{Name: name, Ref: o.LoRAModules[name]})
	}
	if err := options.Calibrate.Set(o.Calibrate); err != nil {
		return options, fmt.Errorf("--calibrate: %w", err)
	}
	if o.KVCache != "" {
		if err := options.KV.Set(o.KVCache); err != nil {
			return options, fmt.Errorf("--kv-cache is %q: %w", o.KVCache, err)
		}
	}
	if o.Profile != "" {
		options.Profile, err = quant.ParseProfile(o.Profile)
	}
	if err == nil && o.Config != "" {
		options.Settings, err = settings.Load(o.Config)
	}
	return options, err
}
