package shape

import (
	"slices"

	"bora/internal/grammar/quota"
)

// This file keeps the items of a Unique array apart. An endless string can always go on, so a
// repeat of it is refused at its closing quote. Any other string must turn away from the earlier
// ones while it still can, and so seen also has the PrefixID of each start of those.

// PrefixID stands for the strings that begin with the one that has id.
func PrefixID(id uint64) uint64 { return mix(^id) }

// HasUnseen reports whether v has a scalar that is not in seen.
func (v *Value) HasUnseen(seen *Set) bool {
	return slices.ContainsFunc(v.Strings, func(t *Text) bool { return t.HasUnseen(TextPlace{}, EmptyStringID, seen) }) ||
		slices.ContainsFunc(v.Words, func(word Word) bool { return !seen.Has(word.ID) }) ||
		slices.ContainsFunc(v.Numbers, func(number *Number) bool { return number.Count(1, seen) > 0 })
}

// HasUnseen reports whether the string that has id at p can become one that is not in seen.
func (t *Text) HasUnseen(p TextPlace, id uint64, seen *Set) bool {
	if !seen.Has(PrefixID(id)) || t.Ends(p) && !seen.Has(id) {
		return true
	}
	if !p.Between() {
		for b := range 256 {
			next := p
			if r, ok := t.Read(&next, byte(b)); ok && t.HasUnseen(next, ExtendID(id, r), seen) {
				return true
			}
		}
		return false
	}
	for span := range t.DFA.Spans(p.State) {
		for r := span.First; r <= span.Last && t.Viable(span.Next, p.Length+1); r++ {
			next := p
			if t.take(&next, r); t.HasUnseen(next, ExtendID(id, r), seen) {
				return true
			}
		}
	}
	return false
}

// HasDistinct reports whether v has count scalars that all differ. Only endless strings may overlap
// with another of its alternatives.
func (v *Value) HasDistinct(m *quota.Meter, count int) bool {
	m.Spend(10 * (count + len(v.Words)))
	ids := map[uint64]bool{}
	for _, word := range v.Words {
		ids[word.ID] = true
	}
	count -= len(ids)
	for _, number := range v.Numbers {
		count -= number.Count(count, nil)
	}
	return count <= 0 || slices.ContainsFunc(v.Strings, func(t *Text) bool { return t.Endless() || t.has(m, count) })
}

// has reports whether t has count texts, by counting the ways to each state, length by length.
func (t *Text) has(m *quota.Meter, count int) bool {
	ways := map[int32]int{0: 1}
	for length := int32(0); len(ways) > 0; length++ {
		open, next := 0, map[int32]int{}
		for state, n := range ways {
			if t.Ends(TextPlace{State: state, Length: length}) {
				count -= n
			}
			for span := range t.DFA.Spans(state) {
				if m.Spend(10); t.Viable(span.Next, length+1) {
					more := n * int(1+span.Last-span.First)
					open, next[span.Next] = open+more, next[span.Next]+more
				}
			}
		}
		if open >= count {
			return true // each open way ends in a text of its own
		}
		ways = next
	}
	return false
}
