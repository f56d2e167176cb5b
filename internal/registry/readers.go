package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"bora/internal/invalid"
	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
)

// OpenRenderer reads how a server with these options would format and tokenize. It opens no device,
// asks no scoring service, and neither reads nor downloads weights. adapter, unless empty, is the
// folder of an adapter that answers in the base's place. Without Options.HasConfig, the model's own
// settings are trusted, since nothing is sent anywhere.
func OpenRenderer(ctx context.Context, options Options, adapter string) (predict.Renderer, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	source, err := options.openWithoutWeights(ctx, options.Model, options.LoRA)
	if err == nil && !options.HasConfig {
		var own settings.File
		own, err = settings.LoadStored(source.SettingsFile)
		options.Settings = options.Settings.Over(own)
	}
	if err != nil {
		return nil, err
	}
	g, err := openGenerator(ctx, &options, source)
	if err != nil {
		return nil, err
	}
	v := g.variant
	if adapter != "" {
		companions, err := source.AdapterCompanions(ctx, adapter)
		if err == nil {
			v, err = g.adapterVariant(g.logger, companions)
		}
		if err != nil {
			return nil, err
		}
	}
	g.common.Info.Vocabulary = source.Config.Vocabulary
	if g.common.Info.MaxContext, err = (planner{Options: &options}).context(source.Config); err != nil {
		return nil, err
	}
	common, err := g.textOptions(ctx, v)
	return predict.New(common), err
}

func (o *Options) openWithoutWeights(ctx context.Context, ref, lora string) (*model.Source, error) {
	return model.Open(ctx, ref, model.OpenOptions{LoRA: lora, Progress: o.Progress, NoWeights: true})
}

// rewardBase is a model that a reward model is trained from. The reward model inherits its
// tokenizer, its chat template and its context.
type rewardBase struct {
	name    string
	text    text
	context int
}

func (o *Options) openRewardBase(ctx context.Context, ref, name string) (*rewardBase, error) {
	source, err := o.openWithoutWeights(ctx, ref, "")
	if err != nil {
		return nil, err
	}
	t, err := loadText(o.Logger, source, "", "")
	if err == nil && t.tokenizer == nil {
		err = fmt.Errorf("%s has no tokenizer", ref)
	}
	return &rewardBase{name, t, source.Config.MaxPositions}, err
}

// rewardBaseFor is --reward-base, else the scorer's own classifier, else the generator.
func (g *generator) rewardBaseFor(ctx context.Context, spec settings.Scorer) (*rewardBase, error) {
	name := fmt.Sprintf("the classifier of the scorer %q", spec.Name)
	switch loaded := g.scorers.models[spec.Name]; {
	case g.rewardBase != nil:
		return g.rewardBase, nil
	case spec.Model == "" || spec.IsService():
	case loaded != nil:
		return &rewardBase{name, loaded.text, loaded.context}, nil
	default:
		return g.options.openRewardBase(ctx, spec.Model, name)
	}
	base := &rewardBase{"the chat model", g.text, g.source.Config.MaxPositions}
	// A trainer knows nothing of these flags. It reads the model's own files, if there are any.
	if g.options.Tokenizer != "" || g.options.ChatTemplate != "" {
		if own, err := loadText(g.logger, g.source, "", ""); err == nil && own.tokenizer != nil {
			base.text = own
		}
	}
	return base, nil
}

func (g *generator) rewardReader(ctx context.Context, spec settings.Scorer) (predict.RewardReader, error) {
	base, err := g.rewardBaseFor(ctx, spec)
	if err != nil {
		return predict.RewardReader{}, err
	}
	m := &scorerModel{text: base.text, context: base.context, templates: map[string]*prompt.ChatTemplate{}}
	err = m.check(spec)
	return predict.RewardReader{Name: base.name, Tokenizer: base.text.tokenizer, Shape: m.shape(spec)}, err
}

// rewardReaders returns predict.Options.RewardReader. Most servers are never asked, so each
// reader's files are read on first use.
func (g *generator) rewardReaders(ctx context.Context, v variant) func(string) (predict.RewardReader, error) {
	specs := v.file.AllScorers(g.options.RewardTemplate)
	main := v.file.ShortScorer(g.options.RewardTemplate)
	main.Model = ""
	if at := slices.IndexFunc(specs, func(s settings.Scorer) bool { return *cmp.Or(s.Weight, new(1.0)) != 0 }); at >= 0 {
		main = specs[at]
	}
	readers := map[string]func() (predict.RewardReader, error){}
	add := func(name string, spec settings.Scorer) {
		readers[name] = sync.OnceValues(func() (predict.RewardReader, error) {
			reader, err := g.rewardReader(ctx, spec)
			if err != nil {
				// The cause may hold the server's paths.
				v.logger.Error("a reward model's input cannot be shaped", "scorer", spec.Name, "error", err)
				err = invalid.Field("scorer", "the files that shape the input of %q cannot be read, as the log says: --reward-base can name another model", spec.Name)
			}
			return reader, err
		})
	}
	add("", main)
	for _, spec := range specs {
		add(spec.Name, spec)
	}
	return func(name string) (predict.RewardReader, error) {
		if readers[name] == nil {
			return predict.RewardReader{}, invalid.Field("scorer", "no scorer is named %.64q", name)
		}
		return readers[name]()
	}
}
