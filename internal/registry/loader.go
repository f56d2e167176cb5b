package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"bora/internal/backend"
	"bora/internal/calibration"
	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/predict"
)

// loader puts models on the device, and frees them again. It belongs to the device's goroutine.
type loader struct {
	options *Options
	device  device.Device
	plan    planner
	// residents are in order of loading, so the model that --model names is the last.
	residents []*resident
	// opened is closed in reverse.
	opened []io.Closer
}

// resident is a model on the device. It gets a lane of the engine.
type resident struct {
	engine.Model
	source *model.Source
	loaded *model.Model
	// context is the most tokens in a sequence, and window the most of one chat that it usually sees.
	context, window int
	// digest is of all that decides its logits.
	digest string
}

func (l *loader) close() error {
	var errs []error
	for _, closer := range slices.Backward(l.opened) {
		errs = append(errs, closer.Close())
	}
	return errors.Join(errs...)
}

func (l *loader) openDevice() (err error) {
	o := l.options
	if l.device, err = backend.Open(o.Backend); err != nil {
		return err
	}
	l.opened, l.plan = append(l.opened, l.device), planner{o, l.device}
	if o.SkipDeviceCheck {
		return nil
	}
	info, started, cases := l.device.Info(), time.Now(), conformance.Short()
	if o.Adapters.enabled() {
		cases = slices.Concat(cases, conformance.Adapters())
	}
	if err := conformance.Run(l.device, cases); err != nil {
		return fmt.Errorf("%s gives wrong answers, so nothing is served; `bora doctor` says more: %w", info.Name, err)
	}
	if l.plan.wantsHostTier() {
		if err := conformance.Run(l.device, conformance.HostPools()); err != nil {
			return fmt.Errorf("%s does not get its KV pages back from the host; --kv-host-tokens 0 serves without that tier: %w", info.Name, err)
		}
	}
	o.Logger.Info("device checked", "kind", info.Kind, "name", info.Name, "detail", info.Detail, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

func (l *loader) openSource(ctx context.Context, ref, lora string) (*model.Source, error) {
	source, err := model.Open(ctx, ref, model.OpenOptions{LoRA: lora, Progress: l.options.Progress})
	if err != nil {
		return nil, err
	}
	l.opened = append(l.opened, source)
	for _, warning := range source.Warnings {
		l.options.Logger.Warn(warning, "model", ref)
	}
	return source, nil
}

// loadWeights fills in the sizes of a step, and leaves the pool to allocatePages. tokenizer may be empty.
func (l *loader) loadWeights(ctx context.Context, name string, source *model.Source, tokenizer string, load model.LoadOptions) (*resident, error) {
	o, started, limits := l.options, time.Now(), l.plan.stepLimits()
	limits.Adapters, load.MaxRows, load.MaxOutputs, load.KV = load.Adapters.Count, limits.Rows, limits.Outputs, o.KV
	var err error
	target := calibration.Target{Source: source, Profile: load.Profile, Tokenizer: tokenizer, Warn: func(message string) { o.Logger.Warn(message) }}
	if load.Calibration, err = o.Calibrate.Prompts(target); err != nil {
		return nil, err
	}
	loaded, err := model.Load(ctx, l.device, source, load)
	if err != nil {
		return nil, err
	}
	r := &resident{
		Model: engine.Model{Name: name, Runner: loaded.Runner, Limits: limits}, source: source, loaded: loaded, context: load.MaxContext,
		digest: digestOf(source.Fingerprint(), loaded.Profile, loaded.Attention.KV.Bytes(), load.Calibration),
	}
	l.opened, l.residents = append(l.opened, loaded.Runner), append(l.residents, r)
	o.Logger.Info("weights loaded", "architecture", source.Config.Architecture, "parameters", source.Parameters,
		"profile", loaded.Profile, "calibrated", loaded.Calibrated, "took", time.Since(started).Round(time.Millisecond))
	return r, nil
}

func (l *loader) allocatePages(r *resident, tokens int) error {
	r.Limits.Pages, r.context = engine.PagesForContext(tokens), min(r.context, tokens)
	if err := r.Runner.AllocatePages(r.Limits.Pages); err != nil {
		return err
	}
	memory := r.Runner.Memory()
	l.options.Logger.Info("memory set aside", "for", r.Name, "weights", megabytes(memory.Weights), "workspace", megabytes(memory.Workspace),
		"kv", megabytes(memory.Pages), "kv_tokens", (r.Limits.Pages-1)*device.PageTokens)
	return nil
}

// loadMain loads the model that --model names, with the profile, the context and the pool that
// the flags ask for. Only ids below vocabulary are sampled, unless that is 0.
func (l *loader) loadMain(ctx context.Context, name string, source *model.Source, vocabulary int) (*resident, error) {
	o := l.options
	context, err := l.plan.context(source.Config)
	if err != nil {
		return nil, err
	}
	r, err := l.loadWeights(ctx, name, source, o.Tokenizer, model.LoadOptions{
		Profile: o.Profile, MaxContext: context, Vocabulary: vocabulary,
		Adapters: device.AdapterSlots{Count: o.Adapters.Slots, MaxRank: o.Adapters.MaxRank},
	})
	if err != nil {
		return nil, err
	}
	tokens, err := l.plan.poolTokens(r.loaded.Attention, context)
	if err != nil {
		return nil, err
	}
	if timed, ok := r.Runner.(device.Timed); ok && !o.NoLevelling {
		if r.Limits.Levels = engine.Levels(r.Limits.Rows, timed.ProductTime); r.Limits.Levels != nil {
			o.Logger.Info("steps are levelled", "rows", r.Limits.Levels)
		}
	}
	err = l.allocatePages(r, tokens)
	r.window = r.context
	return r, err
}

// startEngine gives each resident a lane, the main model first, and returns what all of that
// model's services have in common.
func (l *loader) startEngine() (predict.Options, error) {
	o, info, last := l.options, l.device.Info(), len(l.residents)-1
	main := l.residents[last]
	lanes := append([]*resident{main}, l.residents[:last]...)
	if err := l.plan.addHostTier(lanes); err != nil {
		return predict.Options{}, err
	}
	config := engine.Config{
		MaxQueue: o.MaxQueue, Overlap: o.Overlap == "on" || o.Overlap == "auto" && info.Async,
		NoPrefixCache: o.NoPrefixCache, StepTimeout: o.stepTimeout(info.Kind),
	}
	for _, r := range lanes {
		config.Models = append(config.Models, r.Model)
	}
	e := engine.New(config)
	return predict.Options{
		Engine: e, Lane: e.Lane(main.Name), GPU: l.watchSensors(),
		Info: predict.Info{
			Architecture: main.source.Config.Architecture, Vocabulary: main.source.Config.Vocabulary, ClassifierOnly: main.source.Config.Classifier,
			Profile: string(main.loaded.Profile), MaxContext: main.context, DeviceKind: info.Kind, DeviceName: info.Name,
		},
	}, nil
}
