package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
)

// fake is a scripted model. Candidate i is " reply i", in two tokens, and the higher
// index ranks better.
type fake struct {
	predict.Renderer
	mu       sync.Mutex
	requests []predict.Request
	stats    predict.Stats
	defaults settings.Params
	// hook, unless nil, runs first in each Predict, and its error is the result.
	hook func(ctx context.Context, request *predict.Request, onDelta func(predict.Delta) error) error
	// fallback becomes each reply's RankingFallback.
	fallback string
	// script, unless nil, has the deltas of every candidate. Each is one token.
	script []predict.Delta
}

const (
	fakePromptTokens = 5
	fakeCachedTokens = 2
	// wordToken is " reply", and partialToken the first byte of an emoji.
	wordToken, partialToken = 1000, 1001
)

// set changes the fake while a server uses it.
func (f *fake) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fake) failWith(err error) {
	f.set(func() {
		f.hook = func(context.Context, *predict.Request, func(predict.Delta) error) error { return err }
	})
}

// seen returns the requests since it was last called.
func (f *fake) seen() (requests []predict.Request) {
	f.set(func() { requests, f.requests = f.requests, nil })
	return requests
}

func (f *fake) Predict(ctx context.Context, request *predict.Request, onDelta func(predict.Delta) error) (*predict.Reply, error) {
	f.mu.Lock()
	f.requests = append(f.requests, *request)
	hook, fallback, script, bestOf := f.hook, f.fallback, f.script, 1
	for _, setting := range []*int{f.defaults.BestOf, request.Params.BestOf} {
		if setting != nil {
			bestOf = *setting
		}
	}
	f.mu.Unlock()
	if bestOf < 1 || bestOf > 128 {
		return nil, &invalid.Error{Field: "best_of", Reason: "must be from 1 to 128"}
	}
	if onDelta == nil {
		onDelta = func(predict.Delta) error { return nil }
	}
	if hook != nil {
		if err := hook(ctx, request, onDelta); err != nil {
			return nil, err
		}
	}

	reply := &predict.Reply{
		PromptTokens: fakePromptTokens, CachedTokens: fakeCachedTokens,
		ModelInput: "model input", RewardInput: "reward input", RankedBy: "logprob", RankingFallback: fallback,
		Timing: predict.Timing{Queued: 0.002, FirstToken: 0.03, Total: 0.4},
	}
	for index := range bestOf {
		reply.Candidates = append(reply.Candidates, predict.Candidate{Index: index, Score: float64(index)})
	}
	for step := range cmp.Or(len(script), 2) {
		for index := range reply.Candidates {
			delta := predict.Delta{Candidate: index, Text: " reply", PromptTokens: fakePromptTokens}
			token := predict.Token{ID: wordToken, Logprob: -0.5}
			if step == 1 {
				token.ID, delta.Text, delta.FinishReason = int32(index), fmt.Sprint(" ", index), predict.FinishStop
			}
			if script != nil {
				delta = script[step]
				delta.Candidate = index
			}
			if top := request.Params.Logprobs; top != nil && *top > 0 {
				token.Top = []predict.Alternative{{ID: partialToken, Logprob: float32(math.Inf(-1))}}
			}
			delta.Tokens = []predict.Token{token}
			if err := onDelta(delta); err != nil {
				return nil, err
			}
			grow(&reply.Candidates[index], delta)
		}
	}
	if request.Order == predict.BestFirst {
		slices.Reverse(reply.Candidates)
	}
	return reply, nil
}

func grow(candidate *predict.Candidate, delta predict.Delta) {
	candidate.Text, candidate.Tokens, candidate.FinishReason = candidate.Text+delta.Text, append(candidate.Tokens, delta.Tokens...), delta.FinishReason
	if delta.Reasoning != "" {
		candidate.Reasoning += delta.Reasoning
		candidate.ReasoningTokens++
	}
	for _, call := range delta.ToolCalls {
		if call.Name != "" {
			candidate.ToolCalls = append(candidate.ToolCalls, prompt.ToolCall{ID: call.ID, Name: call.Name})
		}
		candidate.ToolCalls[call.Index].Arguments += call.Arguments
	}
}

// Classify gives class 1 the length of the text or the chat, and has no classifier
// for an empty list.
func (f *fake) Classify(_ context.Context, request *predict.ClassifyRequest) (classes []predict.Classification, _ error) {
	if len(request.Inputs) == 0 {
		return nil, predict.ErrNoClassifier
	}
	for _, input := range request.Inputs {
		length := len(input.Tokens)
		if input.Text != nil {
			length = len(*input.Text)
		} else if input.Chat != nil {
			length = len(input.Chat.Messages)
		}
		classes = append(classes, predict.Classification{Label: "good", Logits: []float64{-1, float64(length)}, Probs: []float64{0.25, 0.75}, Score: float64(length + 1), Tokens: length})
	}
	return classes, nil
}

// Tokenize gives BOS, if asked, and the length of the text or the chat.
func (f *fake) Tokenize(_ context.Context, input predict.Input, addSpecial bool) ([]int32, error) {
	var ids []int32
	if addSpecial {
		ids = append(ids, 1)
	}
	if input.Chat != nil {
		return append(ids, int32(len(input.Chat.Messages))), nil
	}
	return append(ids, int32(len(*input.Text))), nil
}

func (f *fake) Detokenize(ids []int32) (text string, _ error) {
	for _, id := range ids {
		if id < 0 {
			return "", &invalid.Error{Field: "tokens", Reason: "has an id outside the vocabulary"}
		}
		text += string(f.TokenBytes(id))
	}
	return text, nil
}

func (f *fake) TokenBytes(id int32) []byte {
	switch id {
	case wordToken:
		return []byte(" reply")
	case partialToken:
		return []byte{0xf0}
	}
	return fmt.Append(nil, " ", id)
}

func (f *fake) Info() (info predict.Info) {
	f.set(func() {
		info = predict.Info{
			Architecture: "MistralForCausalLM", Profile: "s0", DeviceKind: "cuda", DeviceName: "NVIDIA L40S",
			MaxContext: 100, Vocabulary: 2000, HasTokenizer: true, Defaults: f.defaults,
		}
	})
	return info
}

func (f *fake) Stats() (stats predict.Stats) {
	f.set(func() { stats = f.stats })
	return stats
}
