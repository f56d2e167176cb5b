// Package dfa builds deterministic automata over Unicode characters from regular expressions, and
// intersects and complements them. They are built whole, so that an expression that is too costly
// is refused at once. A DFA never changes, and any goroutine may read it.
package dfa

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"
	"sync"

	"bora/internal/grammar/quota"
)

const (
	// Dead is where a character leads if no accepted text goes on with it.
	Dead = -1
	// MaxStates bounds each automaton.
	MaxStates = 50_000
)

// DFA starts in state 0. Each of its states leads to an accepting one, so it has no states if it
// accepts nothing.
type DFA struct {
	alphabet
	next    []int32 // [state][class]
	accepts []bool
	endless bool

	digestOnce sync.Once
	digest     [sha256.Size]byte
}

// Any accepts every text.
var Any = Must(func(m *quota.Meter) *DFA { return Search(m, "") })

// Must builds an automaton that is part of the program.
func Must(build func(*quota.Meter) *DFA) (d *DFA) {
	if err := quota.Catch(func() { d = build(quota.NewMeter(context.Background())) }); err != nil {
		panic(err)
	}
	return d
}

// States counts the states.
func (d *DFA) States() int { return len(d.accepts) }

// Accepts reports whether a text may end in state.
func (d *DFA) Accepts(state int32) bool { return d.accepts[state] }

// Row gives the state that each class of characters leads to.
func (d *DFA) Row(state int32) []int32 { return d.next[int(state)*d.classes:][:d.classes] }

// Step gives the state that r leads to.
func (d *DFA) Step(state int32, r rune) int32 { return d.next[int(state)*d.classes+int(d.class(r))] }

// Span is a stretch of characters that lead to one state.
type Span struct {
	First, Last rune
	Next        int32
}

// Spans yields all characters that may follow in state.
func (d *DFA) Spans(state int32) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		row := d.Row(state)
		for i, class := range d.classOf {
			if row[class] != Dead && !yield(Span{d.starts[i], d.starts[i+1] - 1, row[class]}) {
				return
			}
		}
	}
}

// Endless reports whether every state has infinitely many ways to an end.
func (d *DFA) Endless() bool { return d.endless }

// Matches reports whether d accepts text.
func (d *DFA) Matches(text string) bool {
	if d.States() == 0 {
		return false
	}
	state := int32(0)
	for _, r := range text {
		if state = d.Step(state, r); state == Dead {
			return false
		}
	}
	return d.accepts[state]
}

// Bytes is the memory that d holds.
func (d *DFA) Bytes() int {
	return 512 + 4*(cap(d.next)+cap(d.starts)+cap(d.classOf)) + cap(d.accepts)
}

// Digest is the same for automata that were built alike, so that requests can share their masks.
func (d *DFA) Digest() [sha256.Size]byte {
	d.digestOnce.Do(func() {
		var data []byte
		for _, table := range []any{[]int32{int32(len(d.starts)), int32(d.classes)}, d.starts, d.classOf, d.next, d.accepts} {
			data, _ = binary.Append(data, binary.LittleEndian, table) // fails only for other types
		}
		d.digest = sha256.Sum256(data)
	})
	return d.digest
}

// Intersect accepts what both a and b accept.
func Intersect(m *quota.Meter, a, b *DFA) *DFA {
	switch {
	case a == Any || b.States() == 0:
		return b
	case b == Any || a == b || a.States() == 0:
		return a
	}
	letters, pairs := overlay(m, &a.alphabet, &b.alphabet)
	return explore(m, letters, [2]int32{}, func(state [2]int32, to func(int, [2]int32)) bool {
		rowA, rowB := a.Row(state[0]), b.Row(state[1])
		for class, pair := range pairs {
			if next := [2]int32{rowA[pair[0]], rowB[pair[1]]}; next[0] != Dead && next[1] != Dead {
				to(class, next)
			}
		}
		return a.accepts[state[0]] && b.accepts[state[1]]
	})
}

// Complement accepts what d does not.
func Complement(m *quota.Meter, d *DFA) *DFA {
	if d.States() == 0 {
		return Any
	}
	return explore(m, d.alphabet, 0, func(state int32, to func(int, int32)) bool {
		for class := range d.classes {
			if state == Dead {
				to(class, Dead)
			} else {
				to(class, d.Row(state)[class])
			}
		}
		return state == Dead || !d.accepts[state]
	})
}

// Except accepts every text but those given.
func Except(m *quota.Meter, texts []string) *DFA {
	var n nfa
	end := n.start(m, true)
	first := n.add(node{kind: fork})
	for _, text := range texts {
		next := end
		for _, r := range slices.Backward([]rune(text)) {
			next = n.add(node{kind: read, set: n.literal(r, false), next: next})
		}
		n.nodes[first].branches = append(n.nodes[first].branches, next)
	}
	return Complement(m, determinize(&n, first))
}

// explore numbers the states that start leads to. visit reports a state's transitions through to,
// and returns whether the state accepts.
func explore[S comparable](m *quota.Meter, letters alphabet, start S, visit func(state S, to func(class int, next S)) bool) *DFA {
	d := &DFA{alphabet: letters}
	states, numbers := []S{start}, map[S]int32{start: 0}
	var row []int32
	last, lastNumber := start, int32(0) // neighbouring classes often lead to one state
	to := func(class int, next S) {
		if class == noCharacter {
			return
		}
		if next != last {
			number, known := numbers[next]
			if !known {
				number = int32(len(states))
				states, numbers[next] = append(states, next), number
			}
			last, lastNumber = next, number
		}
		row[class] = lastNumber
	}
	for i := 0; i < len(states); i++ {
		if i == MaxStates {
			quota.Refuse("is too complex: its automaton passes the limit of %d states", MaxStates)
		}
		m.Spend(10 + 3*d.classes)
		for range d.classes {
			d.next = append(d.next, Dead)
		}
		row = d.Row(int32(i))
		d.accepts = append(d.accepts, visit(states[i], to))
	}
	d.trim()
	return d
}

// trim drops the states that lead to no accepting one, and finds out whether d is endless.
func (d *DFA) trim() {
	sources := make([][]int32, d.States())
	var queue []int32
	live := slices.Clone(d.accepts)
	for state := range int32(d.States()) {
		for _, next := range d.Row(state) {
			if next != Dead && (len(sources[next]) == 0 || sources[next][len(sources[next])-1] != state) {
				sources[next] = append(sources[next], state)
			}
		}
		if live[state] {
			queue = append(queue, state)
		}
	}
	for i := 0; i < len(queue); i++ {
		for _, source := range sources[queue[i]] {
			if !live[source] {
				live[source], queue = true, append(queue, source)
			}
		}
	}
	slices.Sort(queue)
	numbers := slices.Repeat([]int32{Dead}, 1+d.States()) // by state + 1, so that Dead stays Dead
	for number, state := range queue {
		numbers[state+1] = int32(number)
	}
	next, accepts := make([]int32, 0, len(queue)*d.classes), make([]bool, 0, len(queue))
	d.endless = true
	for _, state := range queue {
		for _, target := range d.Row(state) {
			next = append(next, numbers[target+1])
		}
		accepts = append(accepts, d.accepts[state])
		d.endless = d.endless && slices.Max(next[len(next)-d.classes:]) != Dead
	}
	d.next, d.accepts = next, accepts
}
