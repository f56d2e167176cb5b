// Package rank decides which candidate wins. A Panel of scorers gives each a weighted sum and
// vetoes those under a floor; without one, log-probability ranks. A Panel and its models are
// safe for concurrent use, and work in their caller's goroutine.
package rank

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// The values of a reply's ranked_by.
const (
	ByLogprob    = "logprob"
	ByClassifier = "classifier"
	ByService    = "service"
	// ByBlend is for several scorers with a weight.
	ByBlend = "blend"
)

// Model is what a scorer asks: a *Classifier or a *Service.
type Model interface {
	kind() string
	// vocabulary is what the model's input is measured in.
	vocabulary() *tokenizer.Tokenizer
	// outputs returns each text's logits. If the model would cut a text that must stay whole,
	// or would refuse it for its length, the error wraps errTooLong.
	outputs(ctx context.Context, client engine.Client, input prompt.Scoring, whole bool) (Head, [][]float64, error)
}

// Scorer is one opinion of each candidate.
type Scorer struct {
	Name  string
	Model Model
	Shape
	// Output is as in Head.Place.
	Output string
	Weight float64
	// Min is nil without a floor.
	Min *float64
}

// Panel is the scorers of a model or an adapter. The zero value has none.
type Panel struct {
	// Fallback lets log-probability rank when a scorer without a floor fails.
	Fallback bool
	// Logger is told why a scorer failed, which clients are not.
	Logger *slog.Logger

	scorers  []Scorer
	readings []*reading
}

// reading is one run of a model over one shape of input, and the scorers that take an output of it.
type reading struct {
	model   Model
	shape   Shape
	scorers []Scorer
}

func hasFloor(s Scorer) bool  { return s.Min != nil }
func hasWeight(s Scorer) bool { return s.Weight != 0 }

// Add appends a scorer, before the panel is used.
func (p *Panel) Add(s Scorer) {
	p.scorers = append(p.scorers, s)
	for _, r := range p.readings {
		if r.model == s.Model && reflect.DeepEqual(r.shape, s.Shape) {
			r.scorers = append(r.scorers, s)
			return
		}
	}
	p.readings = append(p.readings, &reading{s.Model, s.Shape, []Scorer{s}})
}

// Scorers are in the order of Add.
func (p *Panel) Scorers() []Scorer { return p.scorers }

// HasFloor says that no text may be sent before it is scored.
func (p *Panel) HasFloor() bool { return slices.ContainsFunc(p.scorers, hasFloor) }

// InputTokens is the most that the scorers read for a candidate, if each needs at most so many.
func (p *Panel) InputTokens(most int) (tokens int) {
	for _, r := range p.readings {
		tokens += min(r.shape.MaxInputTokens, most)
	}
	return tokens
}

func (p *Panel) rankedBy() string {
	by := ByLogprob
	for _, s := range p.scorers {
		if hasWeight(s) && by != ByLogprob {
			return ByBlend
		} else if hasWeight(s) {
			by = s.Model.kind()
		}
	}
	return by
}

// Failure says that a scorer gave no scores. It is fit for a client: the cause, which may hold
// a service's address, goes to the log.
type Failure struct {
	Scorer string
	// Reason, unless empty, is what is wrong with Field, of this request or of the scorer's settings.
	Field, Reason string
}

func (f *Failure) Error() string {
	if f.Reason != "" {
		return fmt.Sprintf("the scorer %q cannot take this input: %s", f.Scorer, f.Reason)
	}
	return fmt.Sprintf("the scorer %q failed; the server's log has the cause", f.Scorer)
}
