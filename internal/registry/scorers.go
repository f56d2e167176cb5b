package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"

	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/prompt"
	"bora/internal/rank"
	"bora/internal/settings"
	"bora/quant"
	"bora/tokenizer"
)

const (
	// classifierContext is the longest text that a scorer takes, unless it
	// allows fewer or max_input_tokens asks for more.
	classifierContext  = 4096
	classifierKVTokens = 8192

	// The defaults of a scorer's max_input_tokens. With a chat template it is the
	// max_length up to which TRL trains by default, since only whole turns can go.
	plainInputTokens     = 256
	templatedInputTokens = 1024
)

// scorers holds each model that scores once, however many scorers name it. The base and its
// adapters share them. After attach, any goroutine may call panel.
type scorers struct {
	options *Options
	// generator is the tokenizer that measures a service's input.
	generator *tokenizer.Tokenizer
	// models are by scorer's name.
	models map[string]*scorerModel
}

// sameModel also knows two spellings of one folder.
func sameModel(a, b settings.Scorer) bool {
	folderA, errA := os.Stat(a.Model)
	folderB, errB := os.Stat(b.Model)
	return a.Model == b.Model && a.APIKeyEnv == b.APIKeyEnv || errA == nil && errB == nil && os.SameFile(folderA, folderB)
}

type scorerModel struct {
	rank.Model
	// head is nil if a service has not said what its outputs are.
	head *rank.Head
	// text has a classifier's own tokenizer and template.
	text text
	// templates has those that scorers name, by file.
	templates map[string]*prompt.ChatTemplate
	context   int
	digest    string
	// These are a classifier's.
	source *model.Source
	lane   string
}

// blame names the scorer in an error, which may be nil.
func blame(spec settings.Scorer, err error) error {
	switch {
	case err == nil:
		return nil
	case spec.Name == settings.RewardName:
		return fmt.Errorf("reward model: %w", err)
	}
	return fmt.Errorf("scorer %q: %w", spec.Name, err)
}

// load opens the models of all specs, and checks each spec against its model before it loads that.
func (s *scorers) load(ctx context.Context, l *loader, specs []settings.Scorer) error {
	if file := s.options.rewardTemplateFile(); file != "" && s.options.RewardBase == "" && (len(specs) == 0 || specs[0].Template != file) {
		return errors.New("--reward-template is for --reward-model or reward_model, and there is neither: leave it out, or give an entry of scorers a template")
	}
	if len(specs) > 0 && s.generator == nil {
		return errors.New("the model has no tokenizer, so its candidates have no text to score: --tokenizer can name one")
	}
	s.models = map[string]*scorerModel{}
	for _, spec := range specs {
		if s.models[spec.Name] != nil {
			continue
		}
		users := slices.DeleteFunc(slices.Clone(specs), func(other settings.Scorer) bool { return !sameModel(spec, other) })
		m, err := s.open(ctx, l, users)
		if err != nil {
			return blame(spec, err)
		}
		for _, user := range users {
			if s.models[user.Name] = m; err == nil {
				err = blame(user, m.check(user))
			}
		}
		if err == nil && m.source != nil {
			err = blame(spec, m.loadWeights(ctx, l, users))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// open reads all but the weights of the model that specs have in common.
func (s *scorers) open(ctx context.Context, l *loader, specs []settings.Scorer) (*scorerModel, error) {
	m := &scorerModel{templates: map[string]*prompt.ChatTemplate{}}
	if specs[0].IsService() {
		return m, s.openService(ctx, m, specs[0])
	}
	return m, m.openClassifier(ctx, l, specs)
}

func (s *scorers) openService(ctx context.Context, m *scorerModel, spec settings.Scorer) error {
	options := rank.ServiceOptions{URL: spec.Model, APIKey: os.Getenv(spec.APIKeyEnv), Timeout: s.options.RewardTimeout, Tokenizer: s.generator}
	if spec.APIKeyEnv != "" && options.APIKey == "" {
		// Not its name, which may be a key pasted in the wrong place.
		return errors.New("the environment variable that api_key_env names is not set")
	}
	service, err := rank.NewService(options)
	if err != nil {
		return err
	}
	m.Model, m.text.tokenizer, m.context, m.digest = service, s.generator, math.MaxInt, service.Address()
	// It may well start after this server does.
	if m.head, err = service.Head(ctx); err != nil {
		m.head = nil
		s.options.Logger.Warn("a scorer does not answer yet, and requests that need it fail until it does", "scorer", spec.Name, "error", err)
	}
	return nil
}

func newClassifier(config model.Config, t text, templateFlag string) *rank.Classifier {
	return &rank.Classifier{
		Head: rank.Head{Labels: config.LabelNames, ProblemType: config.ProblemType}, Tokenizer: t.tokenizer, FormatChat: t.formatter(templateFlag),
		Vocabulary: config.Vocabulary, PadToken: config.PadToken,
	}
}

func (m *scorerModel) openClassifier(ctx context.Context, l *loader, specs []settings.Scorer) (err error) {
	ref := specs[0].Model
	if m.source, err = l.openSource(ctx, ref, ""); err != nil {
		return err
	}
	config := m.source.Config
	if !config.Classifier {
		return fmt.Errorf("%s is a %s, not a sequence classifier", ref, config.Architecture)
	}
	if m.text, err = loadText(l.options.Logger, m.source, "", ""); err != nil {
		return err
	}
	m.context = min(config.MaxPositions, classifierContext)
	for _, spec := range specs {
		limit := *cmp.Or(spec.MaxInputTokens, &m.context)
		if limit > config.MaxPositions {
			return fmt.Errorf("reward_max_input_tokens, or its max_input_tokens, is %d, but the context of %s is %d", limit, ref, config.MaxPositions)
		}
		m.context = max(m.context, limit)
	}
	classifier := newClassifier(config, m.text, "--reward-template")
	m.Model, m.head, m.lane, classifier.MaxContext = classifier, &classifier.Head, specs[0].Name, m.context
	return nil
}

func (m *scorerModel) loadWeights(ctx context.Context, l *loader, specs []settings.Scorer) error {
	// /classify has the first scorer's template.
	if classifier, template := m.Model.(*rank.Classifier), m.templates[specs[0].TemplateFile()]; template != nil {
		classifier.Tokenizer, classifier.FormatChat = template.Tokenizer(), template.Format
	}
	// q4 moves scores enough to change winners, and a scorer is the smaller model.
	profile := l.options.Profile
	if profile == quant.Q4 {
		profile = quant.S0
	}
	r, err := l.loadWeights(ctx, m.lane, m.source, "", model.LoadOptions{Profile: cmp.Or(m.source.StoredProfile, profile), MaxContext: m.context})
	if err != nil {
		return err
	}
	m.digest = digestOf(r.digest, m.text.digest())
	for _, spec := range specs {
		r.window = max(r.window, m.shape(spec).MaxInputTokens)
	}
	return l.allocatePages(r, max(classifierKVTokens, m.context))
}

// check also reads the template that a scorer names.
func (m *scorerModel) check(spec settings.Scorer) (err error) {
	if file := spec.TemplateFile(); file != "" && m.templates[file] == nil {
		if m.templates[file], err = prompt.LoadChatTemplate("", file, m.text.tokenizer); err != nil {
			return err
		}
	}
	if usesOwnTemplate(spec) && m.text.templateErr != nil {
		return fmt.Errorf("%w; --reward-template, or a scorer's template, can name another file or be off", m.text.templateErr)
	}
	if m.head != nil {
		_, err = m.head.Place(string(spec.Output))
	}
	return err
}

func usesOwnTemplate(spec settings.Scorer) bool {
	return cmp.Or(spec.Template, settings.AutoTemplate) == settings.AutoTemplate && !spec.HasFormatter()
}

// shape decides what a scorer's input looks like.
func (m *scorerModel) shape(spec settings.Scorer) rank.Shape {
	shape, limit := rank.Shape{Template: m.templates[spec.TemplateFile()], Formatter: spec.Formatter, Suffix: spec.Suffix}, plainInputTokens
	if usesOwnTemplate(spec) {
		shape.Template = m.text.template
	}
	if shape.Template != nil {
		limit = templatedInputTokens
	}
	shape.MaxInputTokens = min(*cmp.Or(spec.MaxInputTokens, &limit), m.context)
	return shape
}

// attach gives each classifier its lane.
func (s *scorers) attach(e *engine.Engine) {
	for _, m := range s.models {
		if classifier, ok := m.Model.(*rank.Classifier); ok {
			classifier.Lane = e.Lane(m.lane)
		}
	}
}

// panel takes specs whose models are loaded, and also returns a digest of each.
func (s *scorers) panel(specs []settings.Scorer, logger *slog.Logger) (panel rank.Panel, digests []string) {
	panel = rank.Panel{Fallback: s.options.RewardFallback != "", Logger: logger}
	for _, spec := range specs {
		m := s.models[spec.Name]
		scorer := rank.Scorer{Name: spec.Name, Model: m.Model, Shape: m.shape(spec), Output: string(spec.Output), Weight: *cmp.Or(spec.Weight, new(1.0)), Min: spec.Min}
		panel.Add(scorer)
		digests = append(digests, digestOf(m.digest, text{template: scorer.Template}.digest(),
			scorer.Name, scorer.Output, scorer.Weight, scorer.Min, scorer.Formatter, scorer.Suffix, scorer.MaxInputTokens))
		logger.Info("scorer", "name", scorer.Name, "weight", scorer.Weight, "floor", scorer.Min != nil,
			"chat_template", scorer.Template != nil, "suffix", scorer.Suffix, "max_input_tokens", scorer.MaxInputTokens)
	}
	return panel, digests
}
