package boot

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"bora/internal/engine"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/tokenizer"
)

const (
	serviceTimeout = 5 * time.Second
	// The classifier queues behind other requests' scoring, which on a CPU is slow.
	classifierTimeout = 30 * time.Second

	// The defaults of reward_max_input_tokens. With a chat template it is the
	// max_length up to which TRL trains by default, since only whole turns can go.
	plainRewardTokens     = 256
	templatedRewardTokens = 1024
)

// rewardModel resolves the configuration's "default" to the flag.
func (l *loader) rewardModel() string {
	configured := l.Settings.RewardModel
	switch {
	case configured != "" && configured != "default":
		if l.RewardModel != "" && l.RewardModel != configured {
			l.Logger.Warn("--reward-model is not used, since the configuration names a reward_model other than default")
		}
		return configured
	case l.RewardModel != "" && l.RewardModel != "default":
		return l.RewardModel
	case configured == "default" || l.RewardModel == "default":
		l.Logger.Warn("reward_model is default, but there is no --reward-model: candidates are ranked by mean log-probability")
	}
	return "logprob"
}

// loadReward returns how to rank and, for a classifier, the engine's second model.
func (l *loader) loadReward(ctx context.Context, generator *tokenizer.Tokenizer) (reward predict.Reward, classifier *engine.Model, err error) {
	switch ref := l.rewardModel(); {
	case ref == "logprob":
		if l.rewardTemplateFile() != "" {
			l.Logger.Warn("--reward-template is not used, since there is no reward model")
		}
	case isServiceURL(ref):
		reward.Timeout = cmp.Or(l.RewardTimeout, serviceTimeout)
		err = l.loadScoringService(ref, generator, &reward)
	default:
		reward.Timeout = cmp.Or(l.RewardTimeout, classifierTimeout)
		classifier, err = l.loadRewardClassifier(ctx, ref, &reward)
	}
	return reward, classifier, err
}

func isServiceURL(ref string) bool {
	return strings.HasPrefix(ref, "http://") || strings.HasPrefix(ref, "https://")
}

// loadScoringService also makes it reward's Scorer.
func (l *loader) loadScoringService(url string, generator *tokenizer.Tokenizer, reward *predict.Reward) (err error) {
	var template *prompt.ChatTemplate
	if file := l.rewardTemplateFile(); file != "" && generator != nil {
		if template, err = prompt.LoadChatTemplate("", file, generator); err != nil {
			return err
		}
	}
	l.rewardInput = rewardInput{template, math.MaxInt}
	l.shapeReward(reward)
	reward.Scorer, err = predict.NewScoringService(url, generator)
	return err
}

// rewardTemplateFile is empty unless --reward-template names one.
func (l *loader) rewardTemplateFile() string {
	if l.RewardTemplate == "auto" || l.RewardTemplate == "off" {
		return ""
	}
	return l.RewardTemplate
}

// rewardInput is what a scorer allows: its template, if it has one, and its context.
type rewardInput struct {
	template *prompt.ChatTemplate
	context  int
}

// shapeReward decides from the settings what a scorer's input looks like.
func (l *loader) shapeReward(reward *predict.Reward) {
	settings, template := l.Settings, l.rewardInput.template
	reward.Template, reward.Formatter, reward.Suffix = nil, settings.RewardFormatter, settings.RewardSuffix
	// A step alone says nothing of the input's shape.
	hasFormatter := settings.RewardFormatter != prompt.FormatterSettings{TruncateStep: settings.RewardFormatter.TruncateStep}
	limit := plainRewardTokens
	if template != nil && l.RewardTemplate != "off" && (!hasFormatter || l.RewardTemplate != "auto") {
		reward.Template, limit = template, templatedRewardTokens
		if hasFormatter {
			l.Logger.Warn("reward_formatter is not used, since --reward-template names a file")
		}
	}
	reward.MaxInputTokens = min(*cmp.Or(settings.RewardMaxInputTokens, &limit), l.rewardInput.context)
	l.Logger.Info("reward input", "chat_template", reward.Template != nil, "reward_suffix", reward.Suffix, "reward_max_input_tokens", reward.MaxInputTokens)
}
