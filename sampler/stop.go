package sampler

import "strings"

// StopMatcher finds stop strings in a reply that arrives piece by piece, and
// holds back the text that could still turn out to begin one.
type StopMatcher struct {
	stops []string
	held  string
}

// NewStopMatcher returns a matcher for the given strings, ignoring empty ones.
func NewStopMatcher(stops []string) *StopMatcher {
	return &StopMatcher{stops: stops}
}

// Feed adds a piece and returns the text that is now safe to show. If a stop
// string ends within the piece, text runs up to its start and stop is that
// string; of several, the one that starts first wins, and then the shortest.
func (m *StopMatcher) Feed(piece string) (text, stop string) {
	window := m.held + piece
	start := len(window)
	for _, candidate := range m.stops {
		if candidate == "" {
			continue
		}
		// A match that ends within the held text was passed over by Skip.
		from := max(0, len(m.held)-len(candidate)+1)
		at := strings.Index(window[from:], candidate)
		if at >= 0 && (from+at < start || from+at == start && len(candidate) < len(stop)) {
			start, stop = from+at, candidate
		}
	}
	if stop != "" {
		m.held = ""
		return window[:start], stop
	}
	return m.release(window), ""
}

// Skip is Feed for a piece in which the reply may not end yet. A stop string can
// still begin in it.
func (m *StopMatcher) Skip(piece string) string {
	return m.release(m.held + piece)
}

// Flush returns the text held back, for a reply that ends in another way.
func (m *StopMatcher) Flush() string {
	held := m.held
	m.held = ""
	return held
}

// release holds the longest end of window that is an unfinished stop string.
func (m *StopMatcher) release(window string) string {
	safe := len(window)
	for _, stop := range m.stops {
		for at := max(0, len(window)-len(stop)+1); at < safe; at++ {
			if window[at] == stop[0] && strings.HasPrefix(stop, window[at:]) {
				safe = at
			}
		}
	}
	m.held = window[safe:]
	return window[:safe]
}
