package predict

import (
	"context"
	"strings"
	"unicode/utf8"

	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/internal/rank"
	"bora/internal/settings"
	"bora/tokenizer"
)

// Renderer shows a request and its replies as a model reads them, which is what that model is
// trained on. It runs no model, so it needs no weights.
type Renderer interface {
	Render(ctx context.Context, rendering *Rendering) (Example, error)
	// TurnEdges says how the generator opens and ends a reply in a conversation, or else in a chat.
	TurnEdges(ctx context.Context, conversation bool) (TurnEdges, error)
}

// Rendering is one call of Render.
type Rendering struct {
	Request *Request
	// Replies are the request's candidates. The generator reads their Tokens. One without any is
	// written between Edges, and gets their Ending unless its FinishReason is FinishLength.
	Replies []Candidate
	Edges   TurnEdges
	// ForScorer asks for the view of a reward model that takes the place of Scorer. If that is
	// empty, it is the first scorer with a weight, or else the --reward-model yet to be given.
	ForScorer bool
	Scorer    string
}

// Example is a model's input for each of some replies: Prompt, and then that reply's completion.
type Example struct {
	Prompt      Span
	Completions []Span
	// Reader says, for people, whose tokenizer gave the ids.
	Reader string
}

// Span is a stretch of a model's input. Only IDs has BOS, and only IDs tells a control token from
// the same characters in a user's text.
type Span struct {
	Text string
	IDs  []int32
}

// RewardReader is how a reward model reads, whether or not it has been trained yet.
type RewardReader struct {
	Name      string
	Tokenizer *tokenizer.Tokenizer
	Shape     rank.Shape
}

func (p *predictor) Render(ctx context.Context, r *Rendering) (Example, error) {
	if p.Info().ClassifierOnly {
		return Example{}, ErrNoGenerator
	}
	example, err := p.render(ctx, r)
	return example, translate(err)
}

func (p *predictor) render(ctx context.Context, r *Rendering) (Example, error) {
	switch {
	case p.Tokenizer == nil:
		return Example{}, errNoTokenizer("candidates")
	case len(r.Replies) == 0 || len(r.Replies) > settings.MaxBestOf:
		return Example{}, invalid.Field("candidates", "must have 1 to %d entries, not %d", settings.MaxBestOf, len(r.Replies))
	}
	request, params := r.Request, r.Request.Params.WithDefaults(p.Info().Defaults)
	if err := p.checkParams(request, params); err != nil {
		return Example{}, err
	}
	lengths := p.lengthsFor(request, params)
	if r.ForScorer {
		return p.asScored(ctx, r, lengths)
	}
	input, err := p.format(ctx, request, lengths)
	if err != nil {
		return Example{}, err
	}
	return p.asGenerated(ctx, r, input)
}

func (p *predictor) asGenerated(ctx context.Context, r *Rendering, input prompt.Input) (_ Example, err error) {
	example := Example{Prompt: Span{input.Text, input.IDs}, Reader: "the chat model"}
	for _, reply := range r.Replies {
		var ids []int32
		for _, token := range reply.Tokens {
			ids = append(ids, token.ID)
		}
		switch {
		case ids != nil:
			err = p.checkIDs("candidates.token_ids", ids)
		case reply.FinishReason == FinishLength:
			ids, err = input.Continuation(ctx, r.Edges.written(reply, input), "")
		default:
			ids, err = input.Continuation(ctx, r.Edges.written(reply, input), r.Edges.Ending)
		}
		if err != nil {
			return Example{}, err
		}
		var text strings.Builder
		decoder := p.Tokenizer.NewDecoder(input.IDs)
		for _, id := range ids {
			text.WriteString(decoder.Next(id))
		}
		example.Completions = append(example.Completions, Span{text.String() + decoder.Flush(), ids})
	}
	return example, nil
}

func (p *predictor) asScored(ctx context.Context, r *Rendering, lengths lengths) (Example, error) {
	reader, err := p.RewardReader(r.Scorer)
	if err != nil {
		return Example{}, err
	}
	// The generator's input is made only if the scorer's depends on it, since that adds half to the time.
	input, err := prompt.Input{}, p.checkInput(r.Request.Input)
	if reader.Shape.NeedsInput(r.Request.Chat, r.Request.Conversation) {
		input, err = p.format(ctx, r.Request, lengths)
	}
	if err != nil {
		return Example{}, err
	}
	subject := p.subject(r.Request, input, lengths)
	replies := make([]prompt.Reply, len(r.Replies))
	for i, reply := range r.Replies {
		replies[i] = prompt.Reply{Text: reply.Text, Reasoning: reply.Reasoning, ToolCalls: reply.ToolCalls}
	}
	scoring, err := reader.Shape.Scoring(ctx, reader.Tokenizer, &subject, replies)
	if err != nil {
		return Example{}, err
	}
	// A token may reach across the end of the context, and a template may trim it.
	text, ids := scoring.Context, scoring.IDs[0]
	for i, whole := range scoring.Texts {
		for text = text[:sharedLength([]byte(text), []byte(whole))]; !utf8.ValidString(text); {
			text = text[:len(text)-1]
		}
		ids = ids[:sharedLength(ids, scoring.IDs[i])]
	}
	example := Example{Prompt: Span{text, ids}, Reader: reader.Name}
	for i, whole := range scoring.Texts {
		example.Completions = append(example.Completions, Span{whole[len(text):], scoring.IDs[i][len(ids):]})
	}
	return example, nil
}

func sharedLength[T comparable](a, b []T) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
