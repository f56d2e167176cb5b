// Package predict is the one path of every request: it formats and generates, and has packages reply and rank
// write and order the candidates. The protocols in package server only translate to and from its types.
// A Service is safe for concurrent use, and works in its caller's goroutine.
package predict

import (
	"context"
	"errors"
	"time"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/toolcall"
)

// Service is a loaded model, as the protocols see it.
type Service interface {
	// Predict answers a request. Unless onDelta is nil it is called, in this
	// goroutine, as candidates grow; it may block without holding up anyone
	// else, and its error ends the request. It is not called before the request
	// has been accepted, nor under a floor before all candidates are scored.
	Predict(ctx context.Context, request *Request, onDelta func(Delta) error) (*Reply, error)
	// Classify runs the classifier on each input.
	Classify(ctx context.Context, request *ClassifyRequest) ([]Classification, error)
	Renderer
	// Tokenize returns the ids that Predict would give the model for input.
	// addSpecial false leaves out what the post-processor adds to a Text.
	Tokenize(ctx context.Context, input Input, addSpecial bool) ([]int32, error)
	// Detokenize returns the text of ids, special tokens included.
	Detokenize(ids []int32) (string, error)
	// TokenBytes is a token's own text, which may be part of a character. It is
	// nil for a model without a tokenizer.
	TokenBytes(id int32) []byte
	Info() Info
	Stats() Stats
}

// Errors that a Service wraps, besides the context's and *invalid.Error.
var (
	// ErrOverloaded means that the queue is full, and that a retry may succeed.
	ErrOverloaded = errors.New("the request queue is full")
	// ErrUnavailable means that the engine has stopped, or that its device or a scorer has failed.
	ErrUnavailable = errors.New("the engine is not running")
	// ErrNoClassifier means that Classify was called on a server without one.
	ErrNoClassifier = errors.New("no reward classifier is loaded: start the server with --reward-model")
	// ErrNoGenerator means that Predict was called on a classifier that is served alone.
	ErrNoGenerator = errors.New("this model is a classifier, which generates no text: call /classify or Score, or serve it as another model's --reward-model")
)

// Input is what the model continues. Exactly one field is not nil.
type Input struct {
	Text         *string
	Tokens       []int32
	Conversation *prompt.Conversation
	Chat         *prompt.Chat
}

// Request is one call of Predict.
type Request struct {
	Input
	Params settings.Params
	// Formatter overrides the server's, field by field.
	Formatter prompt.FormatterSettings
	// BatchSize, if above 1, is the number of requests like this one whose replies
	// make up one answer, and so share MaxReplyEntries.
	BatchSize int
	// CacheSalt keeps the request from sharing cached tokens with those that have another.
	CacheSalt string
	// Tenant separates caches as CacheSalt does, but the server sets it, from the name of the API key.
	Tenant string
	// Choices, if above 1, is how many of the candidates that answer will hold.
	Choices int
	// Order says how the reply's candidates are arranged.
	Order Order
	// FillContext lets the reply run to the end of the context, instead of the
	// default 64 tokens, when neither request nor server sets max_output_tokens.
	FillContext bool
	// FallbackOutputTokens, unless 0, replaces those 64 tokens in the same case.
	FallbackOutputTokens int
	// ShowSpecialTokens keeps special tokens in the candidates' text.
	ShowSpecialTokens bool
	// OmitSpecialTokens leaves out what the post-processor adds to a Text.
	OmitSpecialTokens bool
	// KeepStopText keeps a matched stopping word at the end of the text.
	KeepStopText bool
	// ToolChoice says which of a Chat's tools may be called.
	ToolChoice ToolChoice
	// HideReasoning leaves a thought's text and tokens out of the reply.
	HideReasoning bool

	// Echo asks for Reply.Echo.
	Echo bool
	// PromptLogprobs, if set, asks for Reply.Prompt with this many alternatives per token.
	PromptLogprobs *int
	// PromptOnly generates nothing: every candidate is empty.
	PromptOnly bool
}

// ToolChoice is OpenAI's tool_choice and parallel_tool_calls.
type ToolChoice struct {
	Mode ToolMode
	// Name, with ToolsRequired, asks for exactly one call, of that tool.
	Name string
	// Single allows at most one call.
	Single bool
}

// ToolMode says whether a reply calls tools.
type ToolMode int

const (
	// ToolsAuto leaves it to the model.
	ToolsAuto ToolMode = iota
	// ToolsNone shows the tools to the model, but lets it call none.
	ToolsNone
	// ToolsRequired makes the answer one or more calls.
	ToolsRequired
)

// Order is an arrangement of candidates.
type Order int

const (
	// BestFirst ranks them by the server's scorers.
	BestFirst Order = iota
	// AsSampled leaves them in order of index, scored by mean log-probability. Floors still apply.
	AsSampled
	// AsSampledAndScored leaves them in order of index, scored as for BestFirst.
	AsSampledAndScored
)

// The reasons for which a candidate ends.
const (
	FinishStop   = "stop"
	FinishLength = "length"
	FinishPruned = "pruned"
	// FinishToolCalls stands for FinishStop in a candidate that has calls.
	FinishToolCalls = "tool_calls"
	// FinishFiltered is for a candidate under a scorer's floor. It has no text and no tokens.
	FinishFiltered = "content_filter"
)

// Token is a generated token. Logprobs are the model's own.
type Token struct {
	ID      int32
	Logprob float32
	// Top has Params.Logprobs entries, likeliest first.
	Top []Alternative
}

// Alternative is a token that could have been chosen.
type Alternative struct {
	ID      int32
	Logprob float32
}

// Delta is what one candidate has gained since its last Delta. A candidate's
// deltas add up to its final text and tokens.
type Delta struct {
	Candidate int
	// Text is valid UTF-8, and empty while it could still become a stopping word.
	Text string
	// Reasoning comes before any Text, and ToolCalls after all of it.
	Reasoning string
	ToolCalls []ToolCallDelta
	Tokens    []Token
	// FinishReason is set on a candidate's last Delta.
	FinishReason string
	// More says that another Delta follows at once, so that a stream can send both in one write.
	More bool
	// These are the Reply's, as far as they are known yet.
	RankingFallback               string
	Truncated                     bool
	PromptTokens, DroppedMessages int
	Echo                          string
	Prompt                        []Token
}

// ToolCallDelta is what one of a candidate's calls has gained.
type ToolCallDelta = toolcall.Delta

// Candidate is one finished reply.
type Candidate struct {
	// Index is the Delta.Candidate that it streamed under.
	Index int
	// Text is the answer. In a chat, it leaves out the thought and the calls.
	Text      string
	Reasoning string
	// ToolCalls are whole, unless FinishReason is FinishLength or FinishPruned.
	ToolCalls []prompt.ToolCall
	// Tokens includes the token that ended the reply, which Text leaves out.
	Tokens []Token
	// ReasoningTokens counts the thought's, with its tags, even if HideReasoning leaves them out.
	ReasoningTokens int
	FinishReason    string
	// Score is the scorers' weighted sum, or else the mean log-probability. A pruned candidate keeps that of its last cut.
	Score float64
	// Scores has each scorer's value by name, or is nil if none was asked.
	Scores map[string]float64
}

// Reply is the answer to a Request.
type Reply struct {
	Candidates   []Candidate
	PromptTokens int
	CachedTokens int
	// WithheldTokens were generated, but a floor or HideReasoning kept them out of the reply.
	WithheldTokens int
	// ModelInput is the prompt's text after truncation, without BOS.
	ModelInput string
	// Echo is the text of the request that the candidates continue.
	Echo string
	// Prompt has every token of the prompt. The first has no log-probability.
	Prompt []Token
	// DroppedMessages counts those that truncation left out of ModelInput, whole or in part.
	DroppedMessages int
	// Truncated says that the input was cut. DroppedMessages is 0 if it was a raw prompt, or lost only some memory.
	Truncated bool
	// RewardInput and RewardSuffix are what the first scorer saw before and after each candidate.
	RewardInput, RewardSuffix string
	// RankedBy is "logprob", "classifier", "service" or "blend".
	RankedBy string
	// RankingFallback, unless empty, says why log-probability stood in for a scorer, at the end or at a pruning cut.
	RankingFallback string
	Timing          Timing
	// TokenGaps are the times between the steps that gave the request tokens.
	TokenGaps []time.Duration
}

// GeneratedTokens counts those of all candidates, shown or not.
func (r *Reply) GeneratedTokens() int {
	tokens := r.WithheldTokens
	for _, candidate := range r.Candidates {
		tokens += len(candidate.Tokens)
	}
	return tokens
}

// Timing is in seconds since the request arrived.
type Timing struct {
	// Queued is when the engine first worked on the request.
	Queued     float64
	FirstToken float64
	// Generated is when the last candidate ended, and ranking began.
	Generated float64
	Total     float64
}

// Info describes the loaded model.
type Info struct {
	// Fingerprint changes with any model file or server setting that affects replies. A restart keeps it.
	Fingerprint  string
	Architecture string
	Profile      string
	// DeviceKind is "cpu" or "cuda", and DeviceName the product name.
	DeviceKind, DeviceName string
	MaxContext             int
	// Vocabulary is the number of token ids that a prompt may use.
	Vocabulary   int
	HasTokenizer bool
	// ClassifierOnly says that the model is a classifier, served alone.
	ClassifierOnly bool
	// Defaults and Formatter are what a request gets where it sets nothing.
	Defaults  settings.Params
	Formatter prompt.FormatterSettings
	// Configured names those of Defaults that the operator or the checkpoint set.
	Configured []string
	Scorers    []ScorerInfo
}

// ScorerInfo describes a scorer, without its model's path or address.
type ScorerInfo struct {
	Name   string
	Weight float64
	// Min is nil without a floor.
	Min *float64
}

// Stats are the engine's gauges and running totals.
type Stats struct {
	// The embedded Stats are for the model's own lane, and Scorers has those of the classifiers' lanes.
	engine.Stats
	Scorers []engine.Stats
	// Stopped says that the engine serves no more requests.
	Stopped bool
	// GPU is nil unless the device reports on itself.
	GPU *GPUStats
}

// GPUStats are a card's own readings.
type GPUStats struct {
	// MemoryUsed and MemoryTotal are in bytes.
	MemoryUsed, MemoryTotal int64
	PowerWatts              float64
	// Utilization is from 0 to 1.
	Utilization float64
}
