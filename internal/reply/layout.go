package reply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"bora/internal/grammar"
	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/toolcall"
)

// layout is what the replies to one request consist of: a thought, an answer and calls, in that
// order, of which any may be missing.
type layout struct {
	*Language
	start place

	// isChat says that a thought is separated from the answer, which happens only in a chat.
	isChat bool
	// mayThink lets a constrained reply begin with a thought.
	mayThink bool
	// budget is the most tokens in a thought, or negative.
	budget int

	// value is the answer's grammar, and calls that of the calls. Either may be nil.
	value, calls *grammar.Grammar
	// constrained says that the reply has no free answer: it is a value or calls.
	constrained bool
	// keepsSpace says that white space at the start belongs to the value.
	keepsSpace bool
	// valueEndsItself is for JSON, in which a stopping word could only break the value.
	valueEndsItself bool

	// These begin calls in a free answer: openings anywhere, and firstOpenings at its start.
	openings, firstOpenings []mark
	// forbidden tokens would open a call that the request does not want.
	forbidden []int32
}

// Tools says what a chat's reply does with the chat's tools.
type Tools struct {
	toolcall.Offer
	// Forbidden lets it call none, and Required makes it call.
	Forbidden, Required bool
}

const (
	spaces = " \t\r\n"
	// maxGap bounds the white space before an answer or a call, which is not shown.
	maxGap = 8
)

var gap = grammar.Regex("", fmt.Sprintf(`[ \n]{0,%d}`, maxGap/2))

func newLayout(ctx context.Context, language *Language, params settings.Params, o Options) (l *layout, err error) {
	l = &layout{Language: language, isChat: o.Chat != nil, budget: -1}
	if s := params.StructuredOutputs; s.Constrains() {
		if err := l.compileValue(ctx, s, o.Raw); err != nil {
			return nil, err
		}
	}
	if len(o.Tools.Tools) > 0 {
		if err := l.offer(ctx, o.Tools); err != nil {
			return nil, err
		}
	}
	l.constrained = l.value != nil || o.Tools.Required
	l.start.reopen(l)
	if l.isChat {
		l.beginChat(o.Chat, o.Input, params)
	} else if !l.constrained {
		l.start.part = answering
	}
	return l, nil
}

func (l *layout) beginChat(chat *prompt.Chat, input prompt.Input, params settings.Params) {
	if params.ThinkingTokenBudget != nil {
		l.budget = *params.ThinkingTokenBudget
	}
	prefilled := chat.ContinueFinalMessage && !isBlank(chat.Messages[len(chat.Messages)-1].Content)
	switch {
	case input.InThought:
		l.start.part, l.start.tags = thinking, l.lastOpened(input.Text)
	case l.endsInClosedThought(input.Text):
		l.start.afterThought = true
	case prefilled && !l.constrained:
		l.start.part = answering
	default:
		l.mayThink = !prefilled
	}
}

// compileValue lets a gap come first where it can be told from the value, since many models
// begin a turn with a space. A raw prompt may end inside a word, so its regex gets none.
func (l *layout) compileValue(ctx context.Context, s *settings.Structured, raw bool) (err error) {
	var value grammar.Expr
	switch {
	case s.JSON != nil:
		value, l.valueEndsItself = grammar.Schema(s.Name(), s.JSON), true
	case s.JSONObject:
		value, l.valueEndsItself = grammar.Schema(s.Name(), []byte(`{"type": "object"}`)), true
	case s.Regex != nil:
		value = grammar.Regex(s.Name(), *s.Regex)
	default:
		choices := make([]grammar.Expr, len(s.Choice))
		for i, text := range s.Choice {
			choices[i] = grammar.Literal(text)
		}
		value = grammar.OneOf(choices...)
	}
	if l.value, err = l.compile(ctx, s.Name(), value); err != nil {
		return err
	}
	l.keepsSpace = !l.valueEndsItself && (raw || slices.ContainsFunc([]byte(spaces), func(space byte) bool {
		_, allowed := l.value.NextText(l.value.Start(), []byte{space})
		return allowed
	}))
	if !l.keepsSpace {
		l.value, err = l.value.After(ctx, gap)
	}
	return err
}

func (l *layout) offer(ctx context.Context, tools Tools) (err error) {
	format := l.format()
	switch {
	case format == nil && tools.Forbidden:
		return nil
	case format == nil:
		return invalid.Field("tools", "this model's chat template writes calls in a format that the server cannot read; it knows %s", strings.Join(toolcall.Names(), ", "))
	}
	for _, text := range format.Openings {
		if opening := l.mark(text); !tools.Forbidden {
			l.openings = append(l.openings, opening)
		} else if opening.token != noToken {
			l.forbidden = append(l.forbidden, opening.token)
		}
	}
	if tools.Forbidden {
		return nil
	}
	for _, text := range format.FirstOpenings {
		l.firstOpenings = append(l.firstOpenings, mark{text, noToken})
	}
	if tools.Required {
		l.value, l.keepsSpace = nil, false
	}
	l.calls, err = l.compile(ctx, "tools", grammar.Sequence(gap, format.Grammar(tools.Offer, l.token)))
	return err
}

// guides says whether any token of a reply may be forbidden.
func (l *layout) guides() bool {
	return l.constrained || l.calls != nil || len(l.forbidden) > 0 || l.budget >= 0
}
