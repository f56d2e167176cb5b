package predict

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

const rankedByLogprob = "logprob"

// Reward says how candidates are ranked. The zero value is by mean log-probability.
type Reward struct {
	Scorer Scorer
	// Template, unless nil, shapes the scorer's input for chats and conversations.
	Template *prompt.ChatTemplate
	// Otherwise Formatter overrides the request's formatter, field by field, and
	// Suffix follows each candidate. Formatter's truncate_step counts in either case.
	Formatter      prompt.FormatterSettings
	Suffix         string
	MaxInputTokens int
	// Timeout is how long a reply waits for its scores.
	Timeout time.Duration
}

// Scorer is a reward model: a *Classifier or a *ScoringService.
type Scorer interface {
	kind() string
	// vocabulary is what the scorer's input is measured in.
	vocabulary() *tokenizer.Tokenizer
	score(ctx context.Context, client engine.Client, input prompt.Scoring) ([]float64, error)
}

// ranking scores the candidates of one request. Its cuts are over before it finishes.
type ranking struct {
	*predictor
	request *Request
	input   prompt.Input
	// cutScores has each candidate's score at the last cut that it met, by index.
	cutScores map[int]float64
	// cutFallback, unless empty, says why a cut went by log-probability.
	cutFallback string
}

// finish scores and orders a reply's candidates as the request asks. It fails only
// if the request has ended: a scorer that fails or is late leaves the mean
// log-probabilities in place.
func (r *ranking) finish(ctx context.Context, reply *Reply) error {
	reply.RankingFallback = r.cutFallback
	if r.Reward.Scorer != nil && r.request.Order != AsSampled {
		finalists := slices.DeleteFunc(slices.Clone(reply.Candidates), isPruned)
		scoring, err := r.score(ctx, finalists)
		reply.RewardInput, reply.RewardSuffix = scoring.Context, scoring.Suffix
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			reply.RankingFallback = err.Error()
		default:
			reply.RankedBy = r.Reward.Scorer.kind()
			for index, score := range r.cutScores {
				reply.Candidates[index].Score = score
			}
			for _, finalist := range finalists {
				reply.Candidates[finalist.Index].Score = finalist.Score
			}
		}
	}
	if r.request.Order == BestFirst {
		slices.SortStableFunc(reply.Candidates, func(a, b Candidate) int {
			return cmp.Or(cmp.Compare(tier(a, reply), tier(b, reply)), cmp.Compare(b.Score, a.Score))
		})
	}
	return nil
}

// tier is what orders candidates before their scores do, lowest first.
func tier(c Candidate, reply *Reply) int {
	switch {
	case isPruned(c):
		return 2
	case reply.RankedBy == rankedByLogprob && isBlank(c):
		// A lone end token can be very likely, but is no reply.
		return 1
	}
	return 0
}

func isPruned(c Candidate) bool { return c.FinishReason == FinishPruned }
func isBlank(c Candidate) bool  { return strings.TrimSpace(c.Text) == "" }

// score gives candidates the reward model's scores, or leaves them as they are if it fails.
func (r *ranking) score(ctx context.Context, candidates []Candidate) (prompt.Scoring, error) {
	texts := make([]string, len(candidates))
	for i, candidate := range candidates {
		texts[i] = candidate.Text
	}
	scoring, err := r.scoringInput(ctx, r.request, r.input, texts)
	if err != nil {
		return scoring, err
	}
	timeout := r.Reward.Timeout
	if deadline, ok := ctx.Deadline(); ok {
		// Leave time to send the fallback before the client gives up.
		timeout = min(timeout, time.Until(deadline)*4/5)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	scores, err := r.Reward.Scorer.score(ctx, r.request.client(), scoring)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the reward model did not answer within %v", timeout.Round(time.Millisecond))
	}
	for i, score := range scores {
		candidates[i].Score = score
	}
	return scoring, err
}

func (p *predictor) scoringInput(ctx context.Context, request *Request, input prompt.Input, candidates []string) (prompt.Scoring, error) {
	if p.Tokenizer == nil {
		return prompt.Scoring{}, errors.New("the model has no tokenizer, so its candidates have no text to score")
	}
	step, err := p.scorerStep(request)
	if err != nil {
		return prompt.Scoring{}, err
	}
	template, limit := p.Reward.Template, p.Reward.MaxInputTokens
	plain := prompt.PlainScoring{Tokenizer: p.Reward.Scorer.vocabulary(), Suffix: p.Reward.Suffix, MaxTokens: limit, Step: step}
	switch {
	case request.Chat != nil && template != nil:
		return template.Scoring(ctx, withStep(*request.Chat, step), candidates, limit)
	case request.Conversation != nil && template != nil:
		return template.Scoring(ctx, withStep(*request.Conversation.Chat(), step), candidates, limit)
	case request.Conversation != nil:
		formatter, err := prompt.NewFormatter("reward_formatter", p.Reward.Formatter.Over(p.formatterFor(request)))
		if err != nil {
			return prompt.Scoring{}, err
		}
		return plain.Conversation(ctx, formatter, request.Conversation, candidates)
	}
	if input, err = p.scorerContext(ctx, request, input, step); err != nil {
		return prompt.Scoring{}, err
	}
	if request.Chat != nil {
		return plain.Input(ctx, input, candidates)
	}
	return plain.Text(ctx, input.Text, candidates)
}

// scorerStep is reward_formatter's truncate_step, or else the generator's. That was
// sized for another window, so it is held to a third of the scorer's.
func (p *predictor) scorerStep(request *Request) (int, error) {
	if p.Reward.Formatter.TruncateStep != nil {
		return p.Reward.Formatter.Step("reward_formatter")
	}
	step, err := p.formatterFor(request).Step("formatter")
	return min(step, p.Reward.MaxInputTokens/3), err
}

// scorerContext returns what a scorer without a template cuts its context from, for a
// chat or a raw prompt. That is the generator's input, unless the scorer steps through
// it: its grid would then move with each of the generator's cuts, so it starts earlier.
func (p *predictor) scorerContext(ctx context.Context, request *Request, input prompt.Input, step int) (prompt.Input, error) {
	if step <= 1 || !input.Cut {
		return input, nil
	}
	lengths := p.lengthsFor(request, request.Params.Over(p.Info().Defaults))
	switch {
	case min(lengths.inputLimit()+lengths.maxOutput, lengths.context) <= p.Reward.MaxInputTokens:
		return input, nil
	case request.Text != nil:
		return prompt.Input{Text: strings.TrimPrefix(*request.Text, p.bos.text)}, nil
	case request.Tokens != nil:
		return prompt.Input{Text: p.textWithoutBOS(request.Tokens)}, nil
	}
	// A chat may be too long to render whole. This one's start moves once in so many
	// of the scorer's steps, and its window is wide enough to take such a step.
	const steps = 16
	wideStep := steps * min(step, p.Reward.MaxInputTokens)
	return p.FormatChat(ctx, withStep(*request.Chat, wideStep), 2*(wideStep+lengths.inputLimit()))
}
