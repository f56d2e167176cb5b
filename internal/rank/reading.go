package rank

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"unicode"

	"bora/internal/budget"
	"bora/internal/prompt"
)

// errTooLong says that a model's context is shorter than the input that it was given.
var errTooLong = errors.New("the input is longer than the model's context")

const (
	// leastInputTokens ends the search for a length that a service takes.
	leastInputTokens = 32
	// leastPartBytes ends the search for parts of a candidate that a floor can read whole.
	leastPartBytes = 8
)

// verdict is what a reading gave.
type verdict struct {
	// values are by the reading's scorer, and then by candidate.
	values [][]float64
	input  prompt.Scoring
	err    error
}

func (r *reading) hasFloor() bool { return slices.ContainsFunc(r.scorers, hasFloor) }

// score gives a service whose context is too short a shorter input. That length is not kept for
// later requests, since one user's odd text would then shorten everyone's.
func (r *reading) score(ctx context.Context, subject *Subject, replies []prompt.Reply) (v verdict) {
	for shape := r.shape; ; shape.MaxInputTokens = min(shape.MaxInputTokens, longest(v.input.IDs)) * 2 / 3 {
		v = r.scoreWithin(ctx, shape, subject, replies)
		if !errors.Is(v.err, errTooLong) || longest(v.input.IDs) <= leastInputTokens {
			return v
		}
	}
}

func longest(texts [][]int32) (tokens int) {
	for _, ids := range texts {
		tokens = max(tokens, len(ids))
	}
	return tokens
}

// scoreWithin has a floor also read, in parts, whatever its input did not hold of a candidate.
// The worst part then counts.
func (r *reading) scoreWithin(ctx context.Context, shape Shape, subject *Subject, replies []prompt.Reply) (v verdict) {
	if v.input, v.err = r.shaped(ctx, shape, subject, replies); v.err != nil {
		return v
	}
	if v.values, v.err = r.values(ctx, subject, v.input); v.err != nil || !r.hasFloor() {
		return v
	}
	unread := make([]string, len(replies))
	for i, reply := range replies {
		unread[i] = prompt.Defuse(leftOut(reply, afterContext(v.input, i)))
	}
	owners, values, err := r.readParts(ctx, shape, subject, unread)
	v.err = err
	for s, ofScorer := range values {
		for part := 0; part < len(ofScorer) && hasFloor(r.scorers[s]); part++ {
			v.values[s][owners[part]] = min(v.values[s][owners[part]], ofScorer[part])
		}
	}
	return v
}

// leftOut returns, as words, those of a reply's thought, answer and calls that an input does not
// hold whole. It may have been cut, and a template may leave something out.
func leftOut(reply prompt.Reply, input string) string {
	var missing []string
	for _, text := range []string{reply.Reasoning, reply.Text} {
		if !strings.Contains(input, strings.TrimSpace(text)) {
			missing = append(missing, text)
		}
	}
	// A template spells arguments in its own way.
	if calls := (prompt.Reply{ToolCalls: reply.ToolCalls}).PlainText(); !hasWordsOf(input, calls) {
		missing = append(missing, calls)
	}
	return strings.Join(missing, "\n")
}

// readParts returns each scorer's values for parts of texts, and the index of each part's text. The parts
// of a text overlap by half, and an empty text has none.
func (r *reading) readParts(ctx context.Context, shape Shape, subject *Subject, texts []string) (owners []int, values [][]float64, err error) {
	// Tokens seldom average more bytes than this, so longer parts would not fit the input.
	const longTokenBytes = 4
	longest := 0
	for _, text := range texts {
		longest = max(longest, len(text))
	}
	if longest == 0 {
		return nil, nil, nil
	}
	for size := min(longest, longTokenBytes*shape.MaxInputTokens); ; size = size * 2 / 3 {
		var parts []string
		owners = nil
		for owner, text := range texts {
			for start := 0; text != "" && (start == 0 || start-max(size/2, 1)+size < len(text)); start += max(size/2, 1) {
				parts, owners = append(parts, strings.ToValidUTF8(text[start:min(start+size, len(text))], "")), append(owners, owner)
			}
		}
		input, err := r.shaped(ctx, shape, subject, prompt.Replies(parts...))
		switch {
		case err != nil:
			return nil, nil, err
		case input.CutReplies && size <= leastPartBytes:
			return nil, nil, errors.New("max_input_tokens leaves no room for a candidate")
		case input.CutReplies:
			continue
		}
		for i, part := range parts {
			if !hasWordsOf(afterContext(input, i), part) {
				return nil, nil, &prompt.Error{Field: "messages", Reason: "its template leaves out some of a candidate, which a floor must read whole"}
			}
		}
		values, err = r.values(ctx, subject, input)
		return owners, values, err
	}
}

// afterContext is where a candidate's input has the candidate. A copy of it in an earlier turn does not count.
func afterContext(input prompt.Scoring, candidate int) string {
	text, same := input.Texts[candidate], 0
	for same < min(len(text), len(input.Context)) && text[same] == input.Context[same] {
		same++
	}
	return text[same:]
}

// hasWordsOf looks for a part's words in order, since a template may escape what stands between them.
func hasWordsOf(input, part string) bool {
	for word := range strings.FieldsFuncSeq(part, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		var found bool
		if _, input, found = strings.Cut(input, word); !found {
			return false
		}
	}
	return true
}

// shaped is never refused memory: the request has been admitted, and its candidates are paid for.
func (r *reading) shaped(ctx context.Context, shape Shape, subject *Subject, replies []prompt.Reply) (prompt.Scoring, error) {
	ctx, done := budget.Insist(ctx)
	defer done()
	return shape.Scoring(ctx, r.model.vocabulary(), subject, replies)
}

func (r *reading) values(ctx context.Context, subject *Subject, input prompt.Scoring) ([][]float64, error) {
	head, logits, err := r.model.outputs(ctx, subject.Client, input, r.hasFloor())
	if err != nil {
		return nil, err
	}
	values := make([][]float64, len(r.scorers))
	for s, scorer := range r.scorers {
		place, err := head.Place(scorer.Output)
		if err != nil {
			return nil, err
		}
		for _, ofText := range logits {
			value := head.Value(ofText, place)
			// Written so that NaN fails.
			if !(math.Abs(value) <= math.MaxFloat32) {
				return nil, errors.New("a score is not finite")
			}
			values[s] = append(values[s], value)
		}
	}
	return values, nil
}
