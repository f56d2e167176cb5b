// Package reply turns a candidate's tokens into its thought, answer and calls, holds them to the
// request's constraint and tools, and finds stopping words and banned texts in the answer.
// Text is written in the request's goroutine. The engine runs only what decides the next token,
// and only for a request that has such settings.
package reply

import (
	"context"
	"encoding/binary"
	"hash/fnv"

	"bora/internal/engine"
	"bora/internal/grammar"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/sampler"
	"bora/tokenizer"
)

// Options say what a reply continues, and what it shows.
type Options struct {
	Input prompt.Input
	// Chat is nil for any other input. Raw says that the input is a text or token ids.
	Chat  *prompt.Chat
	Raw   bool
	Tools Tools

	// ShowSpecialTokens keeps special tokens in the text.
	ShowSpecialTokens bool
	// KeepStopText keeps a matched stopping word at its end.
	KeepStopText bool
	// HideReasoning leaves out the thought's tokens. Its text is still read, for the scorers.
	HideReasoning bool
}

// vocabulary does not count the tags of a thought as special. Where a thought stays in the text,
// as it does outside a chat, hiding them would let it pass for the answer.
type vocabulary struct{ *tokenizer.Tokenizer }

func (v vocabulary) IsSpecial(id int32) bool {
	return v.Tokenizer.IsSpecial(id) && !prompt.IsThoughtTag(v.TokenText(id))
}

// Rules are those of one request's candidates. Nil is for a model without a tokenizer.
type Rules struct {
	Options
	*layout
	// request is read for its Seed, which changes if the candidates are sampled again.
	request *engine.Request
	stops   *sampler.StopMatcher
	// bans is nil if there are none.
	bans *censor
}

// Apply gives a request the constraint, stopping words and bans of params, and returns the rules
// for its text. The request has its Prompt, EndTokens and MinTokens. language may be nil.
func Apply(ctx context.Context, request *engine.Request, language *Language, params settings.Params, options Options) (*Rules, error) {
	if language == nil {
		return nil, nil
	}
	l, err := newLayout(ctx, language, params, options)
	if err != nil {
		return nil, err
	}
	if l.valueEndsItself || options.Tools.Required {
		params.StoppingWords = nil
	}
	r := &Rules{options, l, request, sampler.NewStopMatcher(params.StoppingWords), newCensor(vocabulary{l.tokenizer}, params, options.ShowSpecialTokens)}
	if len(params.StoppingWords) > 0 {
		request.NewStopper = r.newStopper
	}
	if r.bans != nil {
		request.NewCensor = r.newCensor
	}
	if l.guides() {
		request.NewGuide = func() engine.Guide { return &guide{layout: l, endTokens: request.EndTokens, trail: newTrail(l.start)} }
	}
	return r, nil
}

// Bytes is the memory that the rules hold for so many candidates.
func (r *Rules) Bytes(candidates int) (bytes int) {
	if r == nil {
		return 0
	}
	const trailBytes = 4 << 10 // its saved states share most of their memory with the latest
	for _, g := range []*grammar.Grammar{r.value, r.calls} {
		if g != nil {
			bytes += g.Bytes() + candidates*(trailBytes+g.StateBytes())
		}
	}
	if r.value != nil && r.calls != nil {
		bytes += candidates * int(r.sampled) / 8 // the guide's spare mask
	}
	return bytes
}

func (r *Rules) newStopper() engine.Stopper {
	reader := r.newReader()
	return func(token int32, mayStop bool) bool {
		if reader.part == calling {
			return false
		}
		_, stopped := reader.next(token, mayStop)
		return stopped
	}
}

// newCensor looks only at the answer, and at what could still become one. So a ban of a
// thought's opening tag keeps a model from thinking.
func (r *Rules) newCensor() engine.Censor {
	places, inAnswer := newTrail(r.start), false
	read := func(p *place, token int32) {
		wasThinking := p.part == thinking
		if p.read(r.layout, token); p.part == opening && p.dropsGap(r.layout) && isBlank(p.held) {
			p.answerFrom = p.tokens
		}
		inAnswer = p.part != calling && (p.part != thinking || !wasThinking) && p.answerFrom < p.tokens
	}
	return func(reply []int32) (tokens int, banned bool) {
		if places.follow(reply, read); !inAnswer {
			return 0, false
		}
		return r.bans.look(reply[places.now.answerFrom:])
	}
}

// callSeed makes the ids of calls repeat with a seeded request, and differ between a chat's turns.
func (r *Rules) callSeed(candidate int) uint64 {
	hash := fnv.New64a()
	_ = binary.Write(hash, binary.LittleEndian, r.request.Prompt) // A hash takes any bytes.
	_ = binary.Write(hash, binary.LittleEndian, []uint64{r.request.Seed, uint64(candidate)})
	return hash.Sum64()
}
