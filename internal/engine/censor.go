package engine

import (
	"maps"
	"slices"

	"bora/internal/device"
)

// Censor looks at the end of one candidate's reply, after each token but an end token. If a banned string ends in the last token, it
// returns the number of tokens from the one in which that begins. Otherwise it returns
// the number that could still be the start of one. The engine's goroutine calls it.
type Censor func(reply []int32) (tokens int, banned bool)

const (
	// A candidate ends where it would go back more often than this for each of its tokens.
	rewindsPerToken = 4
	// Under a mask so many more tokens are held. If a choice is "no way" or "yes" and "way" is
	// banned, the candidate has to take back "no", with which no ban begins.
	heldUnderMask = 8
)

// censored is a sequence's last tokens, which its caller has not been given, since it may
// yet take them back.
type censored struct {
	look Censor
	held []device.Sample
	// refused has the tokens that each of those places, and the next, may not take again.
	refused map[int][]int32
	// rewinds leaves out the steps that the sequence sat out, which depend on timing.
	rewinds int
}

// refusedAt returns the tokens that have been taken back from a place in the reply.
func (s *sequence) refusedAt(place int) []int32 {
	if s.censored == nil {
		return nil
	}
	return s.censored.refused[place]
}

// censor takes a sequence's newest token, and returns those that are now final. If the
// sequence has no way left to go on, it is stuck.
func (s *scheduler) censor(seq *sequence, request *Request, sample device.Sample, masked bool) (final []device.Sample, stuck bool) {
	if seq.censored == nil {
		seq.censored = &censored{look: request.NewCensor(), refused: map[int][]int32{}}
	}
	c := seq.censored
	c.held = append(c.held, sample)
	open, banned, ends := 0, false, slices.Contains(request.EndTokens, sample.Token)
	if !ends {
		open, banned = c.look(seq.tokens)
	}
	// A match may begin in tokens that were final before an earlier rewinding.
	open = min(open, len(c.held))
	kept := open
	if ends || !banned && len(seq.tokens) >= min(seq.limit, seq.job.pause) {
		kept = 0
	} else if masked {
		kept = min(open+heldUnderMask, len(c.held))
	}
	final = c.release(seq, kept)
	if banned && !s.refuse(seq, request, open) {
		return append(final, c.held...), true
	}
	return final, false
}

// release returns the held tokens but for the last few, which it keeps.
func (c *censored) release(seq *sequence, kept int) (final []device.Sample) {
	final, c.held = c.held[:len(c.held)-kept], c.held[len(c.held)-kept:]
	maps.DeleteFunc(c.refused, func(place int, _ []int32) bool { return place < len(seq.tokens)-kept })
	return final
}

// refuse drops the last held tokens, and rewinds so that another comes in place of the first of them.
// It reports false if the sequence may not go back any more.
func (s *scheduler) refuse(seq *sequence, request *Request, tokens int) bool {
	c, place := seq.censored, len(seq.tokens)-tokens
	maps.DeleteFunc(c.refused, func(at int, _ []int32) bool { return at > place })
	c.refused[place], c.held = append(c.refused[place], seq.tokens[place]), c.held[:len(c.held)-tokens]
	if len(c.refused[place])+len(request.earlyParams.Bias) > device.MaxBiases || c.rewinds >= rewindsPerToken*(place+16) {
		return false
	}
	c.rewinds++
	s.rewind(seq, place)
	return true
}

// backOut is for a sequence whose mask leaves no next token. If that is because tokens were taken
// back there, it takes back the one before too. Otherwise the sequence is stuck, and all that it
// holds is final.
func (s *scheduler) backOut(seq *sequence, request *Request) (final []device.Sample, stuck bool) {
	c := seq.censored
	switch {
	case c == nil:
		return nil, true
	case len(c.refused[len(seq.tokens)]) > 0 && len(c.held) > 0 && s.refuse(seq, request, 1):
		return nil, false
	}
	return c.held, true
}
