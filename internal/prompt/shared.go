package prompt

import (
	"slices"
	"strings"
)

// sharedStart tokenizes texts that begin alike, such as one chat with several
// replies. No token reaches across a control token, so what stands before the
// last one that a text shares with the first keeps the first's ids.
type sharedStart struct {
	*encoder
	addSpecial bool
	first      text
	firstIDs   []int32
}

func (s *sharedStart) ids(t text) []int32 {
	if ids, ok := s.fromFirst(t); ok {
		return ids
	}
	var ids []int32
	if s.addSpecial {
		ids = s.input(t).IDs
	} else {
		ids = s.encode(t, false)
	}
	if s.first == nil {
		s.first, s.firstIDs = t, ids
	}
	return ids
}

func (s *sharedStart) fromFirst(t text) ([]int32, bool) {
	shared := 0
	for shared < min(len(t), len(s.first)) && t[shared] == s.first[shared] {
		shared++
	}
	// This pairs the first's control tokens with their places in it, from the end.
	segment, end := len(s.first), 0
	for i, id := range slices.Backward(s.firstIDs) {
		if !s.tokenizer.IsControl(id) {
			continue
		}
		spelling := s.tokenizer.TokenText(id)
		for end == 0 || !s.first[segment].Trusted || !strings.Contains(s.first[segment].Text[:end], spelling) {
			if segment--; segment < 0 {
				return nil, false
			}
			end = len(s.first[segment].Text)
		}
		if end = strings.LastIndex(s.first[segment].Text[:end], spelling); segment < shared {
			// A normalizer or a token's own rules could make the pairing wrong.
			rest, firstRest := s.encode(t[segment:].from(end), false), s.encode(s.first[segment:].from(end), false)
			if len(rest) == 0 || rest[0] != id || !slices.Equal(firstRest, s.firstIDs[i:]) {
				return nil, false
			}
			return slices.Concat(s.firstIDs[:i], rest), true
		}
	}
	return nil, false
}
