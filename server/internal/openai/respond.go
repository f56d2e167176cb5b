package openai

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"bora/internal/predict"
	"bora/server/internal/gate"
	"bora/server/internal/outcome"
	"bora/server/internal/web"
)

// piece is a whole choice, or what it has gained in a stream.
type piece struct {
	index           int
	text, reasoning string
	calls           []predict.ToolCallDelta
	tokens          []predict.Token
	finishReason    string
	// scored is set on a choice's last piece, if scores were asked for.
	scored
	// echo and prompt are the reply's Echo and Prompt, which open a choice.
	echo   string
	prompt []predict.Token
	// more says that another piece is streamed right after this one.
	more bool
}

// scored is a candidate's weighted sum, and each scorer's own value.
type scored struct {
	Score  *float64           `json:"score,omitempty"`
	Scores map[string]float64 `json:"scores,omitempty"`
}

// dialect is how completions and chat differ in their responses.
type dialect struct {
	idPrefix, object, chunkObject string
	// choice gives a piece its JSON. It is called with each choice's pieces in order,
	// and never concurrently.
	choice func(piece, choiceBase) any
	// chunks, unless nil, splits a streamed piece.
	chunks func(piece) []piece
	// opening, unless nil, gives a chunk that comes before a streamed choice's first piece.
	opening func(choiceBase) any
	// promptLogprobs, unless nil, gives the response's own field of that name.
	promptLogprobs func([]predict.Token) web.List
}

// choiceBase is what every kind of choice has.
type choiceBase struct {
	Index        int     `json:"index"`
	FinishReason *string `json:"finish_reason"`
	TokenIDs     []int32 `json:"token_ids,omitzero"`
	scored
}

type usage struct {
	PromptTokens int `json:"prompt_tokens"`
	// CompletionTokens counts every candidate, returned or not.
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Details          struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	// CompletionDetails is known only once a prompt is answered.
	CompletionDetails *completionDetails `json:"completion_tokens_details,omitempty"`
}

type completionDetails struct {
	ReasoningTokens int `json:"reasoning_tokens"`
}

// response has the fields that stand before the choices.
type response struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Model       string `json:"model"`
	Fingerprint string `json:"system_fingerprint"`
	Usage       *usage `json:"usage,omitempty"`
	RankedBy    string `json:"ranked_by,omitempty"`
	outcome.Caveats
}

func (r response) with(choices web.List) web.Object {
	return web.Object{Head: r, Rest: map[string]any{"choices": choices}}
}

// responder gathers the results of a request's prompts, which run concurrently.
type responder struct {
	*request
	dialect
	exchange *web.Exchange
	model    gate.Model

	mu sync.Mutex
	// head has what every chunk repeats.
	head  response
	usage usage
	// choices holds the finished ones of each prompt, unless they are streamed.
	choices [][]piece
	// prompt is the Prompt of the latest reply.
	prompt []predict.Token
	// opened counts the choices whose stream has begun.
	opened int
}

// respond runs a request and writes its response or stream.
func respond(x *web.Exchange, model gate.Model, r *request, d dialect) error {
	if err := r.settle(model.DefaultBestOf(), model.Info()); err != nil {
		return err
	}
	out := &responder{
		request: r, dialect: d, exchange: x, model: model,
		head: response{
			ID: d.idPrefix + cmp.Or(r.id, x.Call.ID), Object: d.object, Created: time.Now().Unix(),
			Model: model.Name, Fingerprint: model.Info().Fingerprint,
		},
		choices: make([][]piece, len(r.inputs)),
	}
	if r.stream {
		out.head.Object = d.chunkObject
	}
	if err := gate.EachPrompt(x.Context(), len(r.inputs), out.run); err != nil {
		return r.spelling.Apply(err)
	}
	return out.finish()
}

// run answers one prompt.
func (out *responder) run(ctx context.Context, prompt int) error {
	request := out.template
	request.Input, request.BatchSize = out.inputs[prompt], len(out.inputs)
	first := prompt * out.n

	var onDelta func(predict.Delta) error
	var counted usage
	// The best of several candidates is known only at the end, so a ranked choice is
	// streamed as one piece.
	if out.stream && request.Order != predict.BestFirst {
		onDelta = func(delta predict.Delta) error {
			out.mu.Lock()
			defer out.mu.Unlock()
			out.count(&counted, delta.PromptTokens, counted.CompletionTokens+len(delta.Tokens))
			out.head.Add(outcome.OfDelta(delta))
			// Clients stop reading a choice at its finish_reason, so that waits for the score.
			if out.withScores {
				delta.FinishReason = ""
			}
			return out.emit(prompt, piece{
				index: first + delta.Candidate, text: delta.Text, reasoning: delta.Reasoning, calls: delta.ToolCalls, tokens: delta.Tokens,
				finishReason: delta.FinishReason, echo: delta.Echo, prompt: delta.Prompt, more: delta.More,
			})
		}
	}
	reply, err := out.model.Predict(ctx, &request, onDelta)
	if err != nil {
		return err
	}

	out.mu.Lock()
	defer out.mu.Unlock()
	out.note(&counted, reply)
	if onDelta != nil && !out.withScores {
		return nil
	}
	for rank, candidate := range reply.Candidates[:out.n] {
		last := piece{index: first + rank, finishReason: candidate.FinishReason, more: rank < out.n-1}
		if onDelta == nil {
			last.text, last.tokens, last.echo, last.prompt = candidate.Text, candidate.Tokens, reply.Echo, reply.Prompt
			last.reasoning, last.calls = candidate.Reasoning, wholeCalls(candidate.ToolCalls)
		}
		if out.withScores {
			last.scored = scored{&candidate.Score, candidate.Scores}
		}
		if err := out.emit(prompt, last); err != nil {
			return err
		}
	}
	return nil
}

// note adds one prompt's reply to what the response says of them all.
func (out *responder) note(counted *usage, reply *predict.Reply) {
	out.count(counted, reply.PromptTokens, reply.GeneratedTokens())
	out.usage.Details.CachedTokens += reply.CachedTokens
	out.usage.CompletionDetails = cmp.Or(out.usage.CompletionDetails, &completionDetails{})
	for _, candidate := range reply.Candidates {
		out.usage.CompletionDetails.ReasoningTokens += candidate.ReasoningTokens
	}
	head := &out.head
	// One prompt that fell back speaks for all.
	if out.withScores && (head.RankedBy == "" || reply.RankingFallback != "") {
		head.RankedBy = reply.RankedBy
	}
	head.Add(outcome.OfReply(reply))
	out.prompt = reply.Prompt
}

// count raises one prompt's share of the usage from counted to the given figures.
func (out *responder) count(counted *usage, promptTokens, completionTokens int) {
	out.usage.PromptTokens += promptTokens - counted.PromptTokens
	out.usage.CompletionTokens += completionTokens - counted.CompletionTokens
	out.usage.TotalTokens = out.usage.PromptTokens + out.usage.CompletionTokens
	counted.PromptTokens, counted.CompletionTokens = promptTokens, completionTokens
}

func (out *responder) describe(p piece) any {
	base := choiceBase{Index: p.index, scored: p.scored}
	if p.finishReason != "" {
		base.FinishReason = &p.finishReason
	}
	if out.withTokenIDs {
		base.TokenIDs = make([]int32, len(p.tokens))
		for i, token := range p.tokens {
			base.TokenIDs[i] = token.ID
		}
	}
	return out.choice(p, base)
}

// emit streams a piece, or keeps it for the response.
func (out *responder) emit(prompt int, p piece) error {
	if !out.stream {
		out.choices[prompt] = append(out.choices[prompt], p)
		return nil
	}
	// The openai package needs the choices to begin in order.
	for ; out.opening != nil && out.opened <= p.index; out.opened++ {
		if err := out.send(out.opening(choiceBase{Index: out.opened}), true); err != nil {
			return err
		}
	}
	parts := []piece{p}
	if out.chunks != nil {
		parts = out.chunks(p)
	}
	for i, part := range parts {
		if err := out.send(out.describe(part), p.more || i < len(parts)-1); err != nil {
			return err
		}
	}
	return nil
}

func (out *responder) send(choice any, more bool) error {
	if more {
		web.MoreFollows(out.exchange.Context())
	}
	chunk := out.head
	if out.continuousUsage {
		chunk.Usage = &out.usage
	}
	return out.exchange.Event(chunk.with(web.List(slices.Values([]any{choice}))))
}

func (out *responder) finish() error {
	last := out.head
	last.Usage = &out.usage
	if !out.stream {
		whole := last.with(web.ListOf(slices.Concat(out.choices...), func(_ int, p piece) any { return out.describe(p) }))
		if out.promptLogprobs != nil && out.promptTop != nil {
			whole.Rest["prompt_logprobs"] = out.promptLogprobs(out.prompt)
		}
		return out.exchange.JSON(whole)
	}
	if out.includeUsage {
		web.MoreFollows(out.exchange.Context())
		if err := out.exchange.Event(last.with(func(func(any) bool) {})); err != nil {
			return err
		}
	}
	return out.exchange.RawEvent([]byte("[DONE]"))
}
