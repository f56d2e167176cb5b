package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bora/internal/prompt"
)

// Values that a model's name may have, beside a classifier's or a URL.
const (
	// DefaultModel stands for --reward-model.
	DefaultModel = "default"
	// LogprobModel, as a reward_model, ranks by mean log-probability.
	LogprobModel = "logprob"
)

// Values that a scorer's Template may have, beside a file's path.
const (
	// AutoTemplate is a classifier's own, unless the scorer has a formatter.
	AutoTemplate = "auto"
	NoTemplate   = "off"
)

// Names that the engine's lanes and a reply's scores use.
const (
	// GeneratorName is not for scorers.
	GeneratorName = "generator"
	// RewardName is that of the scorer that --reward-model or reward_model gives.
	RewardName = "reward"
)

const maxScorers = 16

// Scorer is an entry of scorers: one opinion of each candidate.
type Scorer struct {
	Name string `json:"name"`
	// Model is a sequence classifier, the URL of a scoring service, or DefaultModel.
	Model string `json:"model"`
	// Output is empty for the only one, or for class 1 of two.
	Output Output `json:"output,omitempty"`
	// Weight is 1 if unset.
	Weight *float64 `json:"weight,omitempty"`
	// Min, unless nil, is the floor: a candidate with a lower value is withheld.
	Min *float64 `json:"min,omitempty"`
	// APIKeyEnv names the environment variable that has a service's bearer key.
	APIKeyEnv string `json:"api_key_env,omitempty"`

	// Template is AutoTemplate if empty.
	Template string `json:"template,omitempty"`
	// Where no template shapes the input, Formatter overrides the generator's, field by field, and
	// Suffix follows each candidate. Formatter's truncate_step counts in either case.
	Formatter      prompt.FormatterSettings `json:"formatter,omitzero"`
	Suffix         string                   `json:"suffix,omitempty"`
	MaxInputTokens *int                     `json:"max_input_tokens,omitempty"`
}

// Output is one of a model's outputs, by its label or its number.
type Output string

// UnmarshalJSON takes a number without quotes too.
func (o *Output) UnmarshalJSON(data []byte) error {
	if len(bytes.Trim(data, "0123456789")) == 0 {
		*o = Output(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(o))
}

// IsService says whether Model is a URL.
func (s Scorer) IsService() bool {
	return strings.HasPrefix(s.Model, "http://") || strings.HasPrefix(s.Model, "https://")
}

// TemplateFile is empty unless Template is a path.
func (s Scorer) TemplateFile() string {
	if s.Template == AutoTemplate || s.Template == NoTemplate {
		return ""
	}
	return s.Template
}

// HasFormatter leaves out a step alone, which says nothing of the input's shape.
func (s Scorer) HasFormatter() bool {
	return s.Formatter != prompt.FormatterSettings{TruncateStep: s.Formatter.TruncateStep}
}

// A name is a key in replies and a label in metrics.
var scorerName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// ShortScorer is the one that the reward_ keys describe, whether or not they name a model.
// template is --reward-template.
func (f File) ShortScorer(template string) Scorer {
	return Scorer{Name: RewardName, Model: f.RewardModel, Template: template, Formatter: f.RewardFormatter, Suffix: f.RewardSuffix, MaxInputTokens: f.RewardMaxInputTokens}
}

func (f File) validateScorers() error {
	short := f.ShortScorer("")
	if len(f.Scorers) > 0 && short.Model == "" && short != (Scorer{Name: RewardName}) {
		return errors.New("reward_formatter, reward_suffix and reward_max_input_tokens are for reward_model: give an entry of scorers its own formatter, suffix and max_input_tokens")
	}
	if len(f.Scorers) > maxScorers {
		return fmt.Errorf("scorers: has %d entries, and the limit is %d", len(f.Scorers), maxScorers)
	}
	taken := map[string]bool{GeneratorName: true, RewardName: short.Model != "" && short.Model != LogprobModel}
	for i, s := range f.Scorers {
		if err := s.validate(taken); err != nil {
			return fmt.Errorf("scorers[%d].%w", i, err)
		}
		taken[s.Name] = true
	}
	if err := short.validateInput(); err != nil {
		return fmt.Errorf("reward_%w", err)
	}
	return nil
}

func (s Scorer) validate(takenNames map[string]bool) error {
	switch {
	case !scorerName.MatchString(s.Name):
		return fmt.Errorf("name: is %q, but must be 1 to 64 ASCII letters, digits and _ . -", s.Name)
	case takenNames[s.Name]:
		return fmt.Errorf("name: %q is taken, by another scorer, by reward_model or by the generator", s.Name)
	case s.Model == "" || s.Model == LogprobModel:
		return errors.New("model: must name a sequence classifier or a URL; log-probability ranks when no scorer has a weight")
	case s.APIKeyEnv != "" && !s.IsService() && s.Model != DefaultModel:
		return errors.New("api_key_env: is for a model that is a URL")
	case s.TemplateFile() != "" && s.HasFormatter():
		return errors.New("formatter: would not be used, since template names a file: remove one of them")
	}
	return s.validateInput()
}

func (s Scorer) validateInput() error {
	if limit := s.MaxInputTokens; limit != nil && *limit < 1 {
		return fmt.Errorf("max_input_tokens: must be 1 or more, but is %d", *limit)
	}
	_, err := prompt.NewFormatter("formatter", s.Formatter)
	return err
}

// floorsOf returns the scorers that have a floor, without their weights.
func floorsOf(scorers []Scorer) (floors []Scorer) {
	for _, s := range scorers {
		if s.Min != nil {
			s.Weight = new(0.0)
			floors = append(floors, s)
		}
	}
	return floors
}

// WithRewardModel applies --reward-model, which may be empty. It fills in each model that is
// DefaultModel, and where there is none it wins over the file.
func (f File) WithRewardModel(flag string) (File, error) {
	f.Scorers = slices.Clone(f.Scorers)
	models := []*string{&f.RewardModel}
	for i := range f.Scorers {
		models = append(models, &f.Scorers[i].Model)
	}
	models = slices.DeleteFunc(models, func(model *string) bool { return *model != DefaultModel })
	switch {
	case (flag == "" || flag == DefaultModel) && len(models) > 0:
		return f, errors.New("the settings name the reward model `default`, which stands for --reward-model: give that flag a model, a URL, or logprob to rank by log-probability")
	case flag != "" && flag != DefaultModel && len(models) == 0:
		f = File{RewardModel: flag}.Over(f)
	}
	for _, model := range models {
		*model = flag
	}
	return f, f.Validate()
}

// AllScorers lists the scorers with the short form among them. template is --reward-template.
func (f File) AllScorers(template string) []Scorer {
	short := f.ShortScorer(cmp.Or(template, AutoTemplate))
	if short.Model == "" || short.Model == LogprobModel {
		return f.Scorers
	}
	return append([]Scorer{short}, f.Scorers...)
}
