package shape

import (
	"slices"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/quota"
)

// Text is the texts that an automaton accepts and that have from min to max characters.
type Text struct {
	DFA *dfa.DFA
	// Quoted is whether the text is spelled as the inside of a JSON string, or else as it is.
	Quoted   bool
	min, max int32
	// shortest[missing*states+state] is the length of the shortest way from state to an end that
	// has at least missing characters, or Unbounded. It is nil if lengths rule out no state.
	shortest []int32
	longest  int32 // the greatest of shortest that is not Unbounded
}

// NewText returns nil if there is no such text.
func NewText(m *quota.Meter, d *dfa.DFA, quoted bool, least, most int32) *Text {
	if d.States() == 0 || least > most {
		return nil
	}
	t := &Text{DFA: d, Quoted: quoted, min: least, max: most}
	if most != Unbounded || least > 0 && !d.Endless() {
		t.measure(m)
	}
	if !t.Viable(0, 0) {
		return nil
	}
	m.Hold(64 + 4*cap(t.shortest))
	return t
}

func (t *Text) measure(m *quota.Meter) {
	states, classes := t.DFA.States(), len(t.DFA.Row(0))
	m.Spend((int(t.min) + 3) * states * classes)
	t.shortest = slices.Repeat([]int32{Unbounded}, (int(t.min)+1)*states)

	sources := make([][]int32, states)
	var queue []int32
	for state := range int32(states) {
		for _, next := range t.DFA.Row(state) {
			if next != dfa.Dead {
				sources[next] = append(sources[next], state)
			}
		}
		if t.DFA.Accepts(state) {
			t.shortest[state], queue = 0, append(queue, state)
		}
	}
	for i := 0; i < len(queue); i++ {
		for _, source := range sources[queue[i]] {
			if t.shortest[source] == Unbounded {
				t.shortest[source], queue = t.shortest[queue[i]]+1, append(queue, source)
			}
		}
	}
	for i, length := range t.shortest {
		if length == Unbounded {
			continue
		}
		t.longest = max(t.longest, length)
		if nextRow := (i/states + 1) * states; nextRow < len(t.shortest) {
			for _, source := range sources[i%states] {
				t.shortest[nextRow+int(source)] = min(t.shortest[nextRow+int(source)], length+1)
			}
		}
	}
}

// Endless reports whether any start of a text has infinitely many ways to an end.
func (t *Text) Endless() bool { return t.max == Unbounded && t.DFA.Endless() }

// Viable reports whether a text that is in state after length characters can be finished.
func (t *Text) Viable(state, length int32) bool {
	if state == dfa.Dead || t.shortest == nil {
		return state != dfa.Dead
	}
	rest := t.shortest[int(max(t.min-length, 0))*t.DFA.States()+int(state)]
	return rest != Unbounded && rest <= t.max-length
}

// Ends reports whether the text may end at p.
func (t *Text) Ends(p TextPlace) bool {
	return p.Between() && p.Length >= t.min && t.DFA.Accepts(p.State)
}

// Outlook is equal for two places, even of two Texts, only if the same bytes may follow both.
type Outlook struct {
	automaton     [32]byte
	quoted        bool
	place         TextPlace
	missing, room int32
}

// Outlook looks at most horizon characters ahead, and not at whether the text may end.
func (t *Text) Outlook(p TextPlace, horizon int32) Outlook {
	o := Outlook{automaton: t.DFA.Digest(), quoted: t.Quoted, place: p, missing: max(t.min-p.Length, 0), room: t.max - p.Length}
	o.place.Length = 0
	if o.room-horizon >= t.longest {
		o.room = Unbounded
	}
	if t.DFA == dfa.Any || o.room == Unbounded && t.DFA.Endless() {
		o.missing = 0
	}
	return o
}

// IgnoresLength reports whether, within the horizon, the automaton alone says what may follow.
func (o Outlook) IgnoresLength() bool { return o.room == Unbounded && o.missing == 0 }
