package registry

import (
	"context"
	"fmt"
	"log/slog"
	"weak"

	"bora/internal/engine"
	"bora/internal/inuse"
	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/reply"
	"bora/internal/settings"
	"bora/tokenizer"
)

// variant is what the base, or an adapter on it, answers with.
type variant struct {
	model.Companions
	text text
	// file has its settings from all sources but generation_config.json.
	file settings.File
	// adapter is nil for the base, and adapterDigest then empty.
	adapter       *engine.Adapter
	adapterDigest string
	logger        *slog.Logger
}

// generator is the model that --model names, if that generates. Its own variant is the base.
// Once it is loaded, any goroutine may make a service of it.
type generator struct {
	variant
	options *Options
	source  *model.Source
	scorers scorers
	// rewardBase is nil without --reward-base.
	rewardBase *rewardBase
	// These are set by load.
	resident *resident
	common   predict.Options
	// sampled is the number of ids that a reply can have.
	sampled int

	languages inuse.Map[languageKey, reply.Language]
}

// openGenerator reads all but the weights.
func openGenerator(ctx context.Context, o *Options, source *model.Source) (g *generator, err error) {
	g = &generator{options: o, source: source, variant: variant{Companions: source.Companions, logger: o.Logger}}
	if g.file, err = baseSettings(o, source); err != nil {
		return nil, err
	}
	if g.text, err = loadMainText(o, source, o.ChatTemplate); err != nil {
		return nil, err
	}
	g.scorers = scorers{options: o, generator: g.text.tokenizer}
	if o.RewardBase != "" {
		if g.rewardBase, err = o.openRewardBase(ctx, o.RewardBase, "the model of --reward-base"); err != nil {
			return nil, fmt.Errorf("--reward-base: %w", err)
		}
	}
	if source.StoredByFirstRelease() {
		g.dropUnusableDefaults()
		source.Sampling = g.Sampling // Adapters inherit it.
	}
	_, err = g.defaults()
	return g, err
}

func (g *generator) load(ctx context.Context, l *loader) (_ *engine.Engine, err error) {
	if g.sampled = g.source.Config.Vocabulary; g.text.tokenizer != nil {
		g.sampled = min(g.sampled, g.text.tokenizer.Size())
	}
	if g.resident, err = l.loadMain(ctx, settings.GeneratorName, g.source, g.sampled); err != nil {
		return nil, err
	}
	if limit := g.file.GenerationParams.MaxInputTokens; limit != nil {
		g.resident.window = min(*limit, g.resident.window)
	}
	if g.common, err = l.startEngine(); err != nil {
		return nil, err
	}
	g.scorers.attach(g.common.Engine)
	return g.common.Engine, nil
}

// adapterVariant lays what an adapter brings over the base.
func (g *generator) adapterVariant(logger *slog.Logger, adapter model.Companions) (v variant, err error) {
	v = variant{Companions: adapter, file: g.file, logger: logger}
	if v.text, err = g.loadAdapterText(logger, adapter); err == nil && adapter.SettingsFile != g.SettingsFile {
		v.file, err = adapterSettings(g.file, adapter.SettingsFile)
	}
	return v, err
}

// textOptions has all that decides the models' inputs. ctx bounds the files that are read later.
func (g *generator) textOptions(ctx context.Context, v variant) (options predict.Options, err error) {
	options = g.common
	options.Adapter, options.Tokenizer, options.FormatChat = v.adapter, v.text.tokenizer, v.text.formatter("--chat-template")
	options.EndTokens, options.Info.Formatter = v.text.endTokens(v.EndTokens, options.Info.Vocabulary), v.file.Formatter
	options.MaxLength, options.RewardReader = v.Sampling.MaxLength, g.rewardReaders(ctx, v)
	options.Info.Defaults, err = v.defaults()
	return options, err
}

// languageKey is all that a model's reply.Language depends on.
type languageKey struct {
	tokenizer         weak.Pointer[tokenizer.Tokenizer]
	template, toolUse string
}

// languageOf is nil without a tokenizer. Variants that read alike share its tables.
func (g *generator) languageOf(t text) (*reply.Language, error) {
	if t.tokenizer == nil {
		return nil, nil
	}
	key := languageKey{tokenizer: weak.Make(t.plain)}
	if t.template != nil {
		key.template, key.toolUse = t.template.Source(), t.template.ToolUseSource()
	}
	return g.languages.Get(key, func() (*reply.Language, error) { return reply.NewLanguage(t.tokenizer, t.template, g.sampled), nil })
}

// serve is the one way in which the base and each adapter become a service.
func (g *generator) serve(v variant) (predict.Service, error) {
	options, err := g.textOptions(context.Background(), v)
	if err != nil {
		return nil, err
	}
	if options.Language, err = g.languageOf(v.text); err != nil {
		return nil, err
	}
	var scorers []string
	options.Panel, scorers = g.scorers.panel(v.file.AllScorers(g.options.RewardTemplate), v.logger)
	options.Info.Fingerprint = fingerprint(options, g.resident.digest, v.adapterDigest, v.text.digest(), scorers)
	return predict.New(options), nil
}
