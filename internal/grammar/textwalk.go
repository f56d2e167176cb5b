package grammar

import (
	"bora/internal/grammar/dfa"
	"bora/internal/grammar/shape"
)

// textWalk is a walk of tries that never leaves one text, and so needs no cursors.
type textWalk struct {
	text *shape.Text
	mask bitmap
	work int

	// While a family is walked, and if lengths do not matter: the automaton's classes that its
	// characters are in, and by state what is known of how many of them it is sure to take.
	classes []int32
	sure    []sureLength
}

// sureLength says that a state takes all texts of up to taken characters, and if exact no longer ones.
type sureLength struct {
	taken uint8
	exact bool
}

func (w *textWalk) families(v *Vocabulary, at shape.TextPlace, ignoresLength bool) {
	var classes [groupCount][]int32
	for group, ranges := range groupRanges {
		classes[group] = w.text.DFA.ClassesIn(ranges)
	}
	w.walk(v.others, 0, at)
	for i := range v.families {
		f := &v.families[i]
		length, alike, work := f.reach(w.text, at, &classes)
		if w.work += work; alike {
			if length > 0 {
				w.mask.or(f.upTo[length])
			}
			continue
		}
		if ignoresLength {
			w.classes, w.sure = f.classes(&classes), make([]sureLength, w.text.DFA.States())
		}
		w.walk(f.trie, 0, at)
	}
}

// takesAll reports whether state takes every text of the family that has up to length characters.
func (w *textWalk) takesAll(state int32, length uint8) bool {
	sure := &w.sure[state]
	if length <= sure.taken || sure.exact {
		return length <= sure.taken
	}
	row := w.text.DFA.Row(state)
	for sure.taken < length {
		w.work += len(w.classes)
		for _, class := range w.classes {
			if next := row[class]; next == dfa.Dead || !w.takesAll(next, sure.taken) {
				sure.exact = true
				return false
			}
		}
		sure.taken++
	}
	return true
}

func (w *textWalk) walk(t *trie, node int32, at shape.TextPlace) {
	if w.sure != nil && at.Between() && w.takesAll(at.State, uint8(min(t.subtrees[node].height, familyLength))) {
		for _, id := range t.below(node) {
			w.mask.set(id)
		}
		w.work += len(t.below(node)) / 4
		return
	}
	first, end := t.nodes[node].first, t.nodes[node].end
	w.work += 2 * int(end-first)
	for child := first; child < end; child++ {
		next := at
		if _, ok := w.text.Read(&next, t.labels[child]); !ok {
			continue
		}
		n := &t.nodes[child]
		if n.token != noToken {
			w.mask.set(n.token)
		}
		if n.first < n.end {
			w.walk(t, child, next)
		}
	}
}
