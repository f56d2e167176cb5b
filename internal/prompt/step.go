package prompt

import (
	"context"
	"math"
	"slices"

	"bora/tokenizer"
)

// A window that slides on every turn never hits the prefix cache. With a step, cuts
// fall on a grid of tokens that is fixed to the history, so that a cut stays where it
// is until the window is full again.

// Step returns truncate_step, which is 0 if unset. name opens the Field of an *Error.
func (s FormatterSettings) Step(name string) (int, error) {
	switch {
	case s.TruncateStep == nil:
		return 0, nil
	case *s.TruncateStep < 0:
		return 0, errorf(name+".truncate_step", "must be 0 or more, not %d", *s.TruncateStep)
	}
	return *s.TruncateStep, nil
}

// leastKept is what a step must leave of a history that has this much room.
func leastKept(room int) int { return max(room, 0) / 4 }

// stepWithin limits a step to the history's room. The room must be the same on every
// turn, or the grid would move: a scorer's is taken without its candidates.
func stepWithin(step, room int) int { return max(1, min(step, room-leastKept(room))) }

// gridOrigin is the byte from which the grid is counted, in a history of the given length.
// It is 0 unless the history is long. Then it moves up about once in 40 steps or more, so that
// there are never many tokens to count. Each move costs one miss of the prefix cache.
func gridOrigin(bytes, step int) int {
	const leastSpan, spanPerStepToken = 64 << 10, 40 * typicalTokenBytes
	span := max(leastSpan, spanPerStepToken*step)
	return max(bytes, 0) / span * span
}

// firstFrom returns the first of items that begins at or after gridOrigin. The origin
// lies at least lookback bytes before their end.
func firstFrom[T any](items []T, bytes func(T) int, lookback, step int) (first int) {
	total := 0
	for _, item := range items {
		total += bytes(item)
	}
	for before := gridOrigin(total-lookback, step); before > 0; first++ {
		before -= bytes(items[first])
	}
	return first
}

func floorMod(a, b int) int { return (a%b + b) % b }

// KeptTokens returns how many of the last tokens stay when a prompt of so many, without
// BOS, has to be cut to room.
func KeptTokens(tokens, room, step int) int {
	return room - floorMod(room-tokens, stepWithin(step, room))
}

// KeptTokensOfText is KeptTokens for a raw text.
func KeptTokensOfText(ctx context.Context, t *tokenizer.Tokenizer, raw string, room, step int) (int, error) {
	if step = stepWithin(step, room); step == 1 {
		return room, nil
	}
	e := &encoder{ctx: ctx, tokenizer: t, field: "text"}
	counted := text{}.with(raw, true).between(gridOrigin(len(raw), step), len(raw))
	return KeptTokens(e.count(counted), room, step), e.err
}

// pieces divides a text that grows at its end into blocks that stay as they are.
func pieces(t text, vocabulary *tokenizer.Tokenizer) (blocks []block) {
	const pieceBytes = 512
	for len(t) > 0 {
		end := t.nextCut(vocabulary, pieceBytes)
		blocks, t = append(blocks, block{text: t.upTo(end)}), t.from(end)
	}
	return blocks
}

// steppedStarts leaves, of the places at which turns may be cut, the first after each
// line of the grid. room is what the turns have of maxTokens, and reserved is what a
// scorer's longest candidate takes of that.
func (e *encoder) steppedStarts(h history, starts []int, step, maxTokens, room, reserved int) []int {
	// A template may drop much of a message, such as its thoughts, so that a window
	// reaches far back.
	const mostTokenBytes = 8 * typicalTokenBytes
	turns := h.turns
	if step = stepWithin(step, room); step == 1 {
		return starts
	}
	first := firstFrom(turns, func(m Message) int { return chatBytes([]Message{m}) }, mostTokenBytes*maxTokens, step)
	positions := make([]int, len(turns)+1)
	for i := first; i < len(turns); i++ {
		positions[i+1] = positions[i] + e.estimate(turns[i:i+1], math.MaxInt32)
	}
	latest, line := starts[len(starts)-1], 0
	return slices.DeleteFunc(slices.Clone(starts), func(start int) bool {
		previous := line
		line = positions[start] / step
		// The last ones are for when a long candidate leaves less room than a step.
		nearEnd := start == latest || start == h.question || positions[len(turns)]-positions[start] <= leastKept(room-reserved)
		return start > first && line == previous && !nearEnd
	})
}
