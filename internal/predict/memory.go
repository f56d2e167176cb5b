package predict

import (
	"context"
	"math"
	"slices"

	"bora/internal/budget"
	"bora/internal/engine"
	"bora/internal/settings"
)

// What a request holds, in bytes: in the engine, here, and as a protocol's reply.
const (
	// idBytes is for a token of an input, with its share of the text.
	idBytes = 32
	// tokenBytes is for a token with a log-probability, and alternativeBytes for each of its Top.
	tokenBytes, alternativeBytes = 128, 96
	// candidateBytes is for a candidate before it has a token.
	candidateBytes = 2 << 10
	// matcherCopies are made of stopping words and banned strings.
	matcherCopies = 6
)

// expectedTokens are set aside for a candidate that may end by itself, as most do
// long before their limit. Any more are charged as they come.
const expectedTokens = 256

// replyMemory is one prompt's share of the memory budget.
type replyMemory struct {
	share budget.Share
	// The reply keeps inputBytes and bytesPerToken. workBytes come back when it is done.
	inputBytes, workBytes, bytesPerToken int
	// These count the tokens of all candidates.
	expected, generated int
}

// reserve charges for a request that is about to enter the engine.
func (a *answer) reserve(ctx context.Context, params settings.Params) (*replyMemory, error) {
	request, input, g := a.request, a.input, &a.generation
	length := g.MaxTokens
	if !*params.IgnoreEOS {
		length = min(length, max(expectedTokens, g.MinTokens))
	}
	m := &replyMemory{
		inputBytes:    len(input.Text),
		workBytes:     a.rules.Bytes(g.Candidates) + idBytes*len(input.IDs) + g.Candidates*(candidateBytes+len(input.IDs)/2+8*len(params.StoppingWords)),
		bytesPerToken: tokenBytes + alternativeBytes*g.TopLogprobs,
		expected:      g.Candidates * length,
	}
	if g.PromptLogprobs {
		m.inputBytes += len(input.IDs) * (tokenBytes + alternativeBytes*g.PromptTopLogprobs)
	}
	for _, text := range slices.Concat(params.StoppingWords, params.BannedStrings) {
		m.workBytes += matcherCopies * len(text)
	}
	if request.Order != AsSampled || len(g.Prune) > 0 || a.Panel.HasFloor() {
		// A scorer may see turns that the generator does not.
		most := math.MaxInt
		if !input.Cut {
			most = 2 * (len(input.IDs) + g.MaxTokens)
		}
		m.workBytes += g.Candidates * a.Panel.InputTokens(most) * idBytes
	}
	if err := budget.Expect(ctx, request.BatchSize*m.expected*m.bytesPerToken); err != nil {
		return nil, err
	}
	return m, m.share.Resize(ctx, m.inputBytes+m.workBytes+m.expected*m.bytesPerToken)
}

// watching returns onPiece, which may be nil, made to charge for unexpected tokens.
func (m *replyMemory) watching(ctx context.Context, g *engine.Request, onPiece func(engine.Piece) error) func(engine.Piece) error {
	if g.Candidates*g.MaxTokens <= m.expected {
		return onPiece
	}
	m.generated = 0
	return func(piece engine.Piece) error {
		m.generated += len(piece.Tokens)
		if more := m.generated - m.expected; more > 0 {
			m.expected = m.generated
			if err := m.share.Grow(ctx, more*m.bytesPerToken); err != nil {
				return err
			}
		}
		if onPiece == nil {
			return nil
		}
		return onPiece(piece)
	}
}

// settle keeps only what a reply holds until it has been sent. reply is nil after a failure.
func (m *replyMemory) settle(ctx context.Context, reply *Reply) {
	bytes := 0
	if reply != nil {
		bytes = m.inputBytes
		for _, candidate := range reply.Candidates {
			bytes += len(candidate.Tokens) * m.bytesPerToken
		}
	}
	m.share.Shrink(ctx, bytes)
}
