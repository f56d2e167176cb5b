package rank

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"bora/internal/engine"
	"bora/internal/prompt"
)

// Candidate is a reply, or as much of one as there is at a cut.
type Candidate struct {
	Index int
	// Text is its answer, without its thought and its calls.
	Text      string
	Reasoning string
	ToolCalls []prompt.ToolCall
	// Logprob is the mean of its tokens'.
	Logprob float64
	// Growing says that it has not ended, and Pruned that a cut dropped it.
	Growing, Pruned bool
	// Broken says that it ended inside its thought, or short of a whole value or call.
	Broken bool

	// Score is the scorers' weighted sum, or else Logprob. Values has each scorer's own.
	Score  float64
	Values map[string]float64
	// Vetoed says that a value is under its scorer's floor.
	Vetoed bool
}

func (c *Candidate) reply() prompt.Reply {
	return prompt.Reply{Text: c.Text, Reasoning: c.Reasoning, ToolCalls: c.ToolCalls}
}

// Ranking ranks the candidates of one request: at each cut, and then at the end.
type Ranking struct {
	panel   *Panel
	subject Subject
	// atCut has each candidate, by index, with the scores of the last cut that it took part in.
	atCut map[int]Candidate
	// fallback is read by the request's goroutine while a cut may be under way.
	fallback atomic.Pointer[Failure]

	// RankedBy says what the last scores are.
	RankedBy string
	// Context and Suffix are what the first scorer saw before and after each candidate.
	Context, Suffix string
}

// Begin starts a ranking, for a request that the engine is about to admit.
func (p *Panel) Begin(subject Subject) *Ranking {
	subject.Client.Admitted = true
	return &Ranking{panel: p, subject: subject, atCut: map[int]Candidate{}, RankedBy: ByLogprob}
}

// Fallback, unless empty, says why log-probability has stood in for the scorers, at the end or at a cut.
func (r *Ranking) Fallback() string {
	if failure := r.fallback.Load(); failure != nil {
		return failure.Error()
	}
	return ""
}

// Cut scores candidates as if they had ended, since scorers were trained on nothing else, and sorts them.
func (r *Ranking) Cut(ctx context.Context, candidates []Candidate) error {
	if err := r.score(ctx, candidates, r.panel.readings); err != nil {
		return err
	}
	for _, c := range candidates {
		r.atCut[c.Index] = c
	}
	r.Sort(candidates)
	return nil
}

// Finish scores a reply's candidates, which are in order of index. One that was pruned keeps what
// its cut gave it. Unless blended, only the floors are asked, and the scores are Logprob.
func (r *Ranking) Finish(ctx context.Context, candidates []Candidate, blended bool) error {
	readings := r.panel.readings
	if !blended {
		readings = slices.DeleteFunc(slices.Clone(readings), func(one *reading) bool { return !one.hasFloor() })
	}
	finalists := slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return c.Pruned })
	if err := r.score(ctx, finalists, readings); err != nil {
		return err
	}
	if !blended {
		r.RankedBy = ByLogprob
	}
	for _, c := range finalists {
		candidates[c.Index] = c
	}
	for i := range candidates {
		c := &candidates[i]
		if judged := r.atCut[i]; c.Pruned {
			c.Score, c.Values, c.Vetoed = judged.Score, judged.Values, judged.Vetoed
		}
		if r.RankedBy == ByLogprob {
			c.Score = c.Logprob
		}
	}
	return nil
}

// score runs the readings at the same time. It fails if one does, unless log-probability may stand in.
func (r *Ranking) score(ctx context.Context, candidates []Candidate, readings []*reading) error {
	replies := make([]prompt.Reply, len(candidates))
	for i := range candidates {
		replies[i], candidates[i].Score = candidates[i].reply(), 0
	}
	verdicts := r.read(ctx, readings, replies)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.RankedBy = r.panel.rankedBy()
	for n, v := range verdicts {
		if n == 0 {
			r.Context, r.Suffix = v.input.Context, v.input.Suffix
		}
		if v.err != nil {
			if err := r.fail(ctx, readings[n], v.err); err != nil {
				return err
			}
			continue
		}
		for s, scorer := range readings[n].scorers {
			for i, value := range v.values[s] {
				candidates[i].note(scorer, value)
			}
		}
	}
	for i := 0; i < len(candidates) && r.RankedBy == ByLogprob; i++ {
		candidates[i].Score = candidates[i].Logprob
	}
	return nil
}

func (c *Candidate) note(scorer Scorer, value float64) {
	if c.Values == nil {
		c.Values = map[string]float64{}
	}
	c.Values[scorer.Name], c.Score = value, c.Score+scorer.Weight*value
	c.Vetoed = c.Vetoed || hasFloor(scorer) && value < *scorer.Min
}

func (r *Ranking) read(ctx context.Context, readings []*reading, replies []prompt.Reply) []verdict {
	verdicts := make([]verdict, len(readings))
	var others sync.WaitGroup
	for n, one := range slices.Backward(readings) {
		run := func() {
			defer func() {
				if fault := recover(); fault != nil {
					verdicts[n].err = fmt.Errorf("panic: %v\n%s", fault, debug.Stack())
				}
			}()
			verdicts[n] = one.score(ctx, &r.subject, replies)
		}
		if n > 0 {
			others.Go(run)
		} else {
			run()
		}
	}
	others.Wait()
	return verdicts
}

// fail logs why a reading failed, and returns nil if the request may go on without it.
func (r *Ranking) fail(ctx context.Context, failed *reading, cause error) error {
	if errors.Is(cause, engine.ErrStopped) {
		return cause
	}
	failure, logged := &Failure{Scorer: failed.scorers[0].Name}, cause.Error()
	if fault, ok := errors.AsType[*prompt.Error](cause); ok {
		// Such a reason may quote the chat.
		failure.Field, failure.Reason, logged = fault.Field, fault.Reason, "its input cannot be made from "+fault.Field
	}
	excused := r.panel.Fallback && !failed.hasFloor()
	attributes := []any{"scorer", failure.Scorer, "fallback", excused, "error", logged}
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		attributes = append(attributes, "trace_id", span.TraceID().String())
	}
	r.panel.Logger.Error("a scorer failed", attributes...)
	if !excused {
		return failure
	}
	if r.fallback.Store(failure); slices.ContainsFunc(failed.scorers, hasWeight) {
		r.RankedBy = ByLogprob
	}
	return nil
}

// tier orders candidates before their scores do, lowest first. A usable candidate's tier is zero.
type tier int

const (
	// Log-probability favours these two most, and neither is a reply.
	parroting tier = iota + 1
	blank
	// No score makes up for a reply that its client cannot use.
	broken
	vetoed
	pruned
)

// Sort puts scored candidates in order, best first.
func (r *Ranking) Sort(candidates []Candidate) {
	if len(candidates) == 1 {
		return
	}
	tiers, echoes := map[int]tier{}, newEchoes(&r.subject)
	for _, c := range candidates {
		switch {
		case c.Pruned:
			tiers[c.Index] = pruned
		case c.Vetoed:
			tiers[c.Index] = vetoed
		case c.Broken:
			tiers[c.Index] = broken
		case r.RankedBy != ByLogprob:
		// Calls and constrained answers may well repeat an earlier turn's words.
		case len(c.ToolCalls) > 0 || r.subject.Constrained:
		case !c.Growing && strings.TrimSpace(c.Text) == "":
			tiers[c.Index] = blank
		case echoes.parrots(c):
			tiers[c.Index] = parroting
		}
	}
	slices.SortStableFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(tiers[a.Index], tiers[b.Index]), cmp.Compare(b.Score, a.Score))
	})
}
