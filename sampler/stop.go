package sampler

import "slices"

// StopMatcher finds stop strings in a reply that arrives piece by piece, and
// holds back the text that could still turn out to begin one. A byte costs the
// same however long the strings are, and however much of them has matched.
type StopMatcher struct {
	stops []stopString
	// matched is, for each stop string, the length of its longest beginning with
	// which the reply ends.
	matched []int
	held    string
}

type stopString struct {
	text string
	// fallback[n] is the longest shorter beginning of text with which text[:n]
	// ends: the table of Knuth, Morris and Pratt.
	fallback []int32
}

// advance returns how much of the string has matched after one more byte.
func (s *stopString) advance(matched int, next byte) int {
	for matched > 0 && s.text[matched] != next {
		matched = int(s.fallback[matched])
	}
	if s.text[matched] == next {
		matched++
	}
	return matched
}

// NewStopMatcher returns a matcher for the given strings, ignoring empty ones.
func NewStopMatcher(stops []string) *StopMatcher {
	m := &StopMatcher{}
	for _, text := range stops {
		if text == "" {
			continue
		}
		stop := stopString{text, make([]int32, len(text)+1)}
		for n := 1; n < len(text); n++ {
			stop.fallback[n+1] = int32(stop.advance(int(stop.fallback[n]), text[n]))
		}
		m.stops, m.matched = append(m.stops, stop), append(m.matched, 0)
	}
	return m
}

// Clone returns an independent matcher in the same state, which shares the
// tables of the strings: one for each candidate of a request, say.
func (m *StopMatcher) Clone() *StopMatcher {
	return &StopMatcher{stops: m.stops, matched: slices.Clone(m.matched), held: m.held}
}

// Feed adds a piece and returns the text that is now safe to show. If a stop
// string ends within the piece, text runs up to its start and stop is that
// string; of several, the one that starts first wins, and then the shortest.
func (m *StopMatcher) Feed(piece string) (text, stop string) {
	start, stop := m.scan(piece)
	if stop == "" {
		return m.release(piece), ""
	}
	return (m.Flush() + piece)[:start], stop
}

// Skip is Feed for a piece in which the reply may not end yet. A stop string can
// still begin in it.
func (m *StopMatcher) Skip(piece string) string {
	m.scan(piece)
	return m.release(piece)
}

// Flush returns the text held back, for a reply that ends in another way.
func (m *StopMatcher) Flush() string {
	held := m.held
	m.held = ""
	clear(m.matched)
	return held
}

// scan returns the winning match that ends in piece, if any. start counts from
// the beginning of the held text.
func (m *StopMatcher) scan(piece string) (start int, stop string) {
	for i := range m.stops {
		candidate, matched := &m.stops[i], m.matched[i]
		for at := range len(piece) {
			if matched = candidate.advance(matched, piece[at]); matched < len(candidate.text) {
				continue
			}
			begins := len(m.held) + at + 1 - matched
			if stop == "" || begins < start || begins == start && matched < len(stop) {
				start, stop = begins, candidate.text
			}
			matched = int(candidate.fallback[matched])
		}
		m.matched[i] = matched
	}
	return start, stop
}

// release holds the longest end of the reply that is an unfinished stop string.
func (m *StopMatcher) release(piece string) string {
	window := m.held + piece
	safe := len(window)
	if len(m.matched) > 0 {
		safe -= slices.Max(m.matched)
	}
	m.held = window[safe:]
	return window[:safe]
}
