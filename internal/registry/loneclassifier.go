package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/rank"
)

// loadLoneClassifier gives a classifier what a generator would have: the profile,
// the context and the pool that the flags ask for.
func loadLoneClassifier(ctx context.Context, l *loader, source *model.Source) (predict.Service, *engine.Engine, error) {
	o := l.options
	switch {
	case o.RewardModel != "" || len(o.Settings.Scorers) > 0:
		return nil, nil, fmt.Errorf("%s is a %s, which generates nothing for --reward-model or scorers to rank", o.Model, source.Config.Architecture)
	case o.Adapters.enabled():
		return nil, nil, fmt.Errorf("%s is a classifier: --lora-modules and --adapter-root are for generators, and --lora merges an adapter into either", o.Model)
	}
	t, err := loadMainText(o, source, cmp.Or(o.ChatTemplate, o.rewardTemplateFile()))
	if err != nil {
		return nil, nil, err
	}
	if t.tokenizer == nil {
		return nil, nil, errors.New("a classifier needs a tokenizer: --tokenizer can name one")
	}
	r, err := l.loadMain(ctx, rank.ByClassifier, source, 0)
	if err != nil {
		return nil, nil, err
	}
	options, err := l.startEngine()
	if err != nil {
		return nil, nil, err
	}
	classifier := newClassifier(source.Config, t, "--chat-template")
	classifier.Lane, classifier.MaxContext = options.Lane, r.context
	options.Panel.Add(rank.Scorer{Name: r.Name, Model: classifier, Weight: 1})
	options.Tokenizer, options.FormatChat, options.Info.Fingerprint = t.tokenizer, classifier.FormatChat, fingerprint(options, r.digest, t.digest())
	o.Logger.Info("serving a classifier alone", "max_context", r.context, "system_fingerprint", options.Info.Fingerprint)
	return predict.New(options), options.Engine, nil
}
