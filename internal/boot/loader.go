package boot

import (
	"cmp"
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

// loader builds a Service, on the goroutine that owns the device.
type loader struct {
	Options
	device device.Device
	// main is the model that --model names.
	main *model.Source

	// Adapters build on these.
	generator   *model.Model
	text        text
	rewardInput rewardInput
	root        *adapterRoot

	// opened is closed in reverse.
	opened []io.Closer
}

func (l *loader) close() error {
	var errs []error
	for _, closer := range slices.Backward(l.opened) {
		errs = append(errs, closer.Close())
	}
	return errors.Join(errs...)
}

// load fills in the service, the adapters and the engine of an instance.
func (l *loader) load(ctx context.Context, instance *Instance) error {
	if err := l.openDevice(); err != nil {
		return err
	}
	source, err := l.openSource(ctx, l.Model, l.LoRA)
	if err != nil {
		return err
	}
	l.main = source
	if err := errors.Join(l.Calibrate.Check(source), l.settle(source)); err != nil {
		return err
	}
	modules, err := l.openModules(ctx)
	if err != nil {
		return err
	}
	info := l.device.Info()
	options := predict.Options{
		Info: predict.Info{Architecture: source.Config.Architecture, Vocabulary: source.Config.Vocabulary, DeviceKind: info.Kind, DeviceName: info.Name},
		GPU:  l.watchSensors(),
	}
	config := engine.Config{
		MaxQueue:      l.MaxQueue,
		Overlap:       l.Overlap == "on" || l.Overlap == "auto" && info.Async,
		NoPrefixCache: l.NoPrefixCache,
		StepTimeout:   l.stepTimeout(info.Kind),
	}
	if source.Config.Classifier {
		config.Classifier, err = l.loadLoneClassifier(ctx, source, &options)
	} else {
		err = l.loadRankedGenerator(ctx, source, &options, &config)
	}
	if err != nil {
		return err
	}
	var tenants []tenant
	if config.Generator.Runner != nil {
		tenants = append(tenants, tenant{&config.Generator, *cmp.Or(options.Info.Defaults.MaxInputTokens, &options.Info.MaxContext)})
	}
	if config.Classifier != nil {
		tenants = append(tenants, tenant{config.Classifier, cmp.Or(options.Reward.MaxInputTokens, options.Info.MaxContext)})
	}
	if err := l.addHostTier(tenants); err != nil {
		return err
	}
	options.Engine = engine.New(config)
	instance.Service, instance.engine = predict.New(options), options.Engine
	if instance.adapters, err = l.listAdapters(options, modules); err != nil {
		return err
	}
	return l.logSettings(instance.Info())
}

// loadRankedGenerator fills options and config with a generator and its reward model.
func (l *loader) loadRankedGenerator(ctx context.Context, source *model.Source, options *predict.Options, config *engine.Config) (err error) {
	options.Info.Formatter = l.Settings.Formatter
	if options.Info.Defaults, err = l.defaultParams(source.Sampling); err != nil {
		return err
	}
	if l.text, err = l.loadModelText(source, l.ChatTemplate); err != nil {
		return err
	}
	options.Tokenizer, options.FormatChat = l.text.tokenizer, l.text.formatter("--chat-template")
	options.EndTokens = l.text.endTokens(source.EndTokens, source.Config.Vocabulary)
	// The reward model goes first, since the generator's pool takes what is left.
	if options.Reward, config.Classifier, err = l.loadReward(ctx, l.text.tokenizer); err != nil {
		return fmt.Errorf("reward model: %w", err)
	}
	config.Generator, err = l.loadGenerator(ctx, source, options)
	return err
}

func (l *loader) openDevice() (err error) {
	l.Backend.KVTokens = l.KVTokens
	if l.device, err = backend.Open(l.Backend); err != nil {
		return err
	}
	l.opened = append(l.opened, l.device)
	if l.SkipDeviceCheck {
		return nil
	}
	info := l.device.Info()
	started := time.Now()
	cases := conformance.Short()
	if l.Adapters.enabled() {
		cases = slices.Concat(cases, conformance.Adapters())
	}
	if err := conformance.Run(l.device, cases); err != nil {
		return fmt.Errorf("%s gives wrong answers, so nothing is served; `bora doctor` says more: %w", info.Name, err)
	}
	if l.wantsHostTier() {
		if err := conformance.Run(l.device, conformance.HostPools()); err != nil {
			return fmt.Errorf("%s does not get its KV pages back from the host; --kv-host-tokens 0 serves without that tier: %w", info.Name, err)
		}
	}
	l.Logger.Info("device checked", "kind", info.Kind, "name", info.Name, "detail", info.Detail, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

func (l *loader) openSource(ctx context.Context, ref, lora string) (*model.Source, error) {
	source, err := model.Open(ctx, ref, model.OpenOptions{LoRA: lora, Progress: l.Progress})
	if err != nil {
		return nil, err
	}
	l.opened = append(l.opened, source)
	for _, warning := range source.Warnings {
		l.Logger.Warn(warning, "model", ref)
	}
	return source, nil
}

func (l *loader) loadWeights(ctx context.Context, source *model.Source, options model.LoadOptions) (*model.Model, error) {
	started := time.Now()
	target := calibration.Target{Source: source, Profile: options.Profile, Warn: func(message string) { l.Logger.Warn(message) }}
	if source == l.main {
		target.Tokenizer = l.Tokenizer
	}
	var err error
	if options.Calibration, err = l.Calibrate.Prompts(target); err != nil {
		return nil, err
	}
	loaded, err := model.Load(ctx, l.device, source, options)
	if err != nil {
		return nil, err
	}
	l.opened = append(l.opened, loaded.Runner)
	l.Logger.Info("weights loaded", "architecture", source.Config.Architecture, "parameters", source.Parameters,
		"profile", loaded.Profile, "calibrated", options.Calibration != nil, "took", time.Since(started).Round(time.Millisecond))
	return loaded, nil
}
