package predict

import (
	"context"
	"slices"
	"time"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/internal/rank"
	"bora/internal/reply"
)

// answer is one call of Predict, from the engine's work to the ranked reply.
type answer struct {
	*predictor
	request    *Request
	input      prompt.Input
	generation engine.Request
	rules      *reply.Rules
	ranking    *rank.Ranking
	memory     *replyMemory
	reply      Reply
	arrived    time.Time
}

type admittedKey struct{}

// Admitted marks a request as the rest of a call that has been answered in part. A full queue does
// not refuse it, since the work so far would be lost. A call may have one such request at a time.
func Admitted(ctx context.Context) context.Context {
	return context.WithValue(ctx, admittedKey{}, true)
}

func (p *predictor) Predict(ctx context.Context, request *Request, onDelta func(Delta) error) (answered *Reply, _ error) {
	if p.Info().ClassifierOnly {
		return nil, ErrNoGenerator
	}
	a := &answer{predictor: p, request: request, arrived: time.Now()}
	if err := a.prepare(ctx); err != nil {
		return nil, translate(err)
	}
	defer func() { a.memory.settle(ctx, answered) }()
	if err := a.run(ctx, onDelta); err != nil {
		return nil, translate(err)
	}
	a.reply.Timing.Total = time.Since(a.arrived).Seconds()
	// A copy, so that the reply does not keep the rest alive.
	return new(a.reply), nil
}

// prepare checks the request, and turns it into the model's input and the engine's work.
func (a *answer) prepare(ctx context.Context) (err error) {
	request, params := a.request, a.request.Params.WithDefaults(a.Info().Defaults)
	if err := a.checkParams(request, params); err != nil {
		return err
	}
	lengths := a.lengthsFor(request, params)
	if a.input, err = a.format(ctx, request, lengths); err != nil {
		return err
	}
	if a.generation, err = a.engineRequest(ctx, request, params, a.input.IDs); err != nil {
		return err
	}
	a.generation.Admitted = ctx.Value(admittedKey{}) != nil
	if a.generation.MaxTokens, err = lengths.outputTokens(inputField(request.Input), len(a.input.IDs)); err != nil {
		return err
	}
	if err := checkPromptEntries(request, len(a.input.IDs)); err != nil {
		return err
	}
	if a.rules, err = reply.Apply(ctx, &a.generation, a.Language, params, request.replyOptions(a.input)); err != nil {
		return err
	}
	subject := a.subject(request, a.input, lengths)
	subject.Constrained = params.StructuredOutputs.Constrains()
	a.ranking, a.generation.Judge = a.Panel.Begin(subject), a.judge
	a.reply = Reply{
		PromptTokens: len(a.input.IDs), ModelInput: a.input.Text, Echo: a.echo(request, a.input),
		DroppedMessages: a.input.Dropped, Truncated: a.input.Cut,
	}
	a.memory, err = a.reserve(ctx, params)
	return err
}

// run samples and ranks. Under a floor, nothing is streamed until that is over.
func (a *answer) run(ctx context.Context, onDelta func(Delta) error) error {
	if a.request.PromptOnly || !a.Panel.HasFloor() {
		_, err := a.sample(ctx, onDelta)
		return err
	}
	survived, err := a.sample(ctx, nil)
	if err == nil && !survived {
		a.reply.WithheldTokens = a.reply.GeneratedTokens()
		a.generation.Seed, a.generation.Admitted = ^a.generation.Seed, true
		_, err = a.sample(ctx, nil)
	}
	for i := 0; i < len(a.reply.Candidates) && onDelta != nil && err == nil; i++ {
		c := a.reply.Candidates[i]
		whole := Delta{Candidate: c.Index, Text: c.Text, Reasoning: c.Reasoning, Tokens: c.Tokens, FinishReason: c.FinishReason}
		for n, call := range c.ToolCalls {
			whole.ToolCalls = append(whole.ToolCalls, ToolCallDelta{Index: n, ID: call.ID, Name: call.Name, Arguments: call.Arguments})
		}
		err = onDelta(a.completed(whole))
	}
	return err
}

// sample fills in the reply from one set of candidates, and says whether any can win.
func (a *answer) sample(ctx context.Context, onDelta func(Delta) error) (survived bool, _ error) {
	contentOf, onPiece := a.rules.ContentOf, (func(engine.Piece) error)(nil)
	if onDelta != nil {
		writers := make([]*reply.Writer, a.generation.Candidates)
		for i := range writers {
			writers[i] = a.rules.NewWriter()
		}
		contentOf = func(piece engine.Piece) reply.Content { return writers[piece.Candidate].Content() }
		onPiece = func(piece engine.Piece) error {
			a.notePrompt(piece.Prompt)
			gain := writers[piece.Candidate].Write(piece)
			delta := Delta{Candidate: piece.Candidate, Text: gain.Text, Reasoning: a.shown(gain.Reasoning), ToolCalls: gain.ToolCalls, Tokens: tokensOf(gain.Tokens), More: piece.More}
			if piece.Finish != engine.Unfinished {
				delta.FinishReason = finishReason(piece, contentOf(piece))
			}
			return onDelta(a.completed(delta))
		}
	}
	result, err := a.Lane.Generate(ctx, a.generation, a.memory.watching(ctx, &a.generation, onPiece))
	if err != nil {
		return false, err
	}
	a.noteResult(result)
	ranked, contents := contenders(result.Candidates, contentOf)
	if !a.request.PromptOnly {
		if err := a.ranking.Finish(ctx, ranked, a.request.Order != AsSampled); err != nil {
			return false, err
		}
	}
	if a.request.Order == BestFirst {
		a.ranking.Sort(ranked)
	}
	a.noteRanking(ranked, result.Candidates, contents)
	survived = slices.ContainsFunc(ranked, func(c rank.Candidate) bool { return !c.Vetoed && !c.Pruned })
	// The next turn of a chat will hold the reply that the client takes.
	if !survived {
		a.Lane.KeepReply(result, engine.NoReply)
	} else if a.request.Order == BestFirst && a.request.Choices <= 1 {
		a.Lane.KeepReply(result, ranked[0].Index)
	}
	return survived, nil
}

// judge is the engine.Judge.
func (a *answer) judge(ctx context.Context, pieces []engine.Piece) error {
	ranked, _ := contenders(pieces, a.rules.ContentOf)
	err := a.ranking.Cut(ctx, ranked)
	place := func(p engine.Piece) int {
		return slices.IndexFunc(ranked, func(c rank.Candidate) bool { return c.Index == p.Candidate })
	}
	slices.SortFunc(pieces, func(x, y engine.Piece) int { return place(x) - place(y) })
	return err
}

func contenders(pieces []engine.Piece, contentOf func(engine.Piece) reply.Content) ([]rank.Candidate, []reply.Content) {
	candidates, contents := make([]rank.Candidate, len(pieces)), make([]reply.Content, len(pieces))
	for i, piece := range pieces {
		c, growing := contentOf(piece), piece.Finish == engine.Unfinished
		candidates[i], contents[i] = rank.Candidate{
			Index: piece.Candidate, Text: c.Text, Reasoning: c.Reasoning, ToolCalls: c.ToolCalls, Logprob: piece.MeanLogprob(),
			Growing: growing, Pruned: piece.Finish == engine.Pruned, Broken: c.Broken && !growing,
		}, c
	}
	return candidates, contents
}

// completed adds what a Delta repeats of the reply.
func (a *answer) completed(d Delta) Delta {
	r := &a.reply
	d.RankingFallback, d.Echo, d.Prompt = a.ranking.Fallback(), r.Echo, r.Prompt
	d.PromptTokens, d.DroppedMessages, d.Truncated = r.PromptTokens, r.DroppedMessages, r.Truncated
	return d
}

// notePrompt takes the prompt's logprobs, which each candidate's first piece has.
func (a *answer) notePrompt(samples []device.Sample) {
	if a.request.PromptLogprobs != nil && a.reply.Prompt == nil {
		// Nothing predicts the first token.
		a.reply.Prompt = append([]Token{{ID: a.input.IDs[0]}}, tokensOf(samples)...)
	}
}

func (a *answer) noteResult(result *engine.Result) {
	r, since := &a.reply, func(t time.Time) float64 { return t.Sub(a.arrived).Seconds() }
	a.notePrompt(result.Prompt)
	if r.Candidates == nil {
		r.CachedTokens, r.Timing.Queued, r.Timing.FirstToken = result.CachedTokens, since(result.Started), since(result.FirstToken)
	}
	r.TokenGaps, r.Timing.Generated = append(r.TokenGaps, result.TokenGaps...), since(result.Finished)
}

// noteRanking is the one place where candidates enter the reply, and so where a veto takes effect.
func (a *answer) noteRanking(ranked []rank.Candidate, pieces []engine.Piece, contents []reply.Content) {
	r := &a.reply
	r.RankedBy, r.RankingFallback, r.RewardInput, r.RewardSuffix = a.ranking.RankedBy, a.ranking.Fallback(), a.ranking.Context, a.ranking.Suffix
	r.Candidates = make([]Candidate, len(ranked))
	for i, c := range ranked {
		shown, piece := Candidate{Index: c.Index, Score: c.Score, Scores: c.Values}, pieces[c.Index]
		if c.Vetoed {
			shown.FinishReason = FinishFiltered
		} else {
			content := contents[c.Index]
			shown.FinishReason, shown.Tokens, shown.ReasoningTokens = finishReason(piece, content), tokensOf(content.Tokens), content.ReasoningTokens
			shown.Text, shown.Reasoning, shown.ToolCalls = content.Text, a.shown(content.Reasoning), content.ToolCalls
		}
		r.WithheldTokens += len(piece.Tokens) - len(shown.Tokens)
		r.Candidates[i] = shown
	}
}

var finishReasons = map[engine.Finish]string{engine.Stopped: FinishStop, engine.Length: FinishLength, engine.Pruned: FinishPruned}

func finishReason(piece engine.Piece, content reply.Content) string {
	if piece.Finish == engine.Stopped && len(content.ToolCalls) > 0 {
		return FinishToolCalls
	}
	return finishReasons[piece.Finish]
}

func (a *answer) shown(reasoning string) string {
	if a.request.HideReasoning {
		return ""
	}
	return reasoning
}

func tokensOf(samples []device.Sample) []Token {
	tokens := make([]Token, len(samples))
	for i, sample := range samples {
		tokens[i] = Token{ID: sample.Token, Logprob: sample.Logprob}
		for _, top := range sample.Top {
			tokens[i].Top = append(tokens[i].Top, Alternative{ID: top.Token, Logprob: top.Logprob})
		}
	}
	return tokens
}
