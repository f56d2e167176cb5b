package registry

import (
	"context"
	"log/slog"

	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/settings"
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
	// These are set by load.
	resident *resident
	common   predict.Options
}

// openGenerator reads all but the weights.
func openGenerator(o *Options, source *model.Source) (g *generator, err error) {
	g = &generator{options: o, source: source, variant: variant{Companions: source.Companions, logger: o.Logger}}
	if g.file, err = baseSettings(o, source); err != nil {
		return nil, err
	}
	if g.text, err = loadMainText(o, source, o.ChatTemplate); err != nil {
		return nil, err
	}
	g.scorers = scorers{options: o, generator: g.text.tokenizer}
	if source.StoredByFirstRelease() {
		g.dropUnusableDefaults()
		source.Sampling = g.Sampling // Adapters inherit it.
	}
	_, err = g.defaults()
	return g, err
}

func (g *generator) load(ctx context.Context, l *loader) (_ *engine.Engine, err error) {
	vocabulary := 0
	if g.text.tokenizer != nil {
		vocabulary = g.text.tokenizer.Size()
	}
	if g.resident, err = l.loadMain(ctx, settings.GeneratorName, g.source, vocabulary); err != nil {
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

// serve is the one way in which the base and each adapter become a service.
func (g *generator) serve(v variant) (_ predict.Service, err error) {
	options := g.common
	options.Adapter, options.Tokenizer, options.FormatChat = v.adapter, v.text.tokenizer, v.text.formatter("--chat-template")
	options.EndTokens, options.Info.Formatter = v.text.endTokens(v.EndTokens, options.Info.Vocabulary), v.file.Formatter
	if options.Info.Defaults, err = v.defaults(); err != nil {
		return nil, err
	}
	options.MaxLength = v.Sampling.MaxLength
	var scorers []string
	options.Panel, scorers = g.scorers.panel(v.file.AllScorers(g.options.RewardTemplate), v.logger)
	options.Info.Fingerprint = fingerprint(options, g.resident.digest, v.adapterDigest, v.text.digest(), scorers)
	return predict.New(options), nil
}
