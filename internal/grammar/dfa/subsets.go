package dfa

import (
	"encoding/binary"
	"regexp/syntax"
	"slices"
)

// A thread is a node of the nfa, with the number of the set of lookaheads that must still hold.
type thread int64

func newThread(node, guards int32) thread { return thread(guards)<<32 | thread(node) }
func (t thread) node() int32              { return int32(t) }
func (t thread) guards() int32            { return int32(t >> 32) }

// A guard is a lookahead under way: twice its subset's number, plus 1 if it must not match.
type guard int32

// A subset is a state of the deterministic automaton. Lookaheads run in subsets too.
type subset struct {
	threads []thread
	before  rune // stands for the kind of the last character
	row     []int32
	accepts bool
}

const (
	// The numbers of two subsets.
	failed    = 0
	succeeded = 1
	// unguarded is the number of the empty set of guards.
	unguarded = 0

	// noNeighbour is how regexp/syntax writes the text's start or end.
	noNeighbour = -1
)

type determinizer struct {
	*nfa
	letters    alphabet
	neighbours []rune    // a character of each kind that the anchors tell apart
	kindOf     []rune    // by class: which of them is like it
	classesOf  [][]int32 // by set

	subsets       []*subset
	subsetNumbers map[string]int32
	guardSets     [][]guard
	guardNumbers  map[string]int32

	key     []byte
	visited []int // by node: the last closure that reached it unguarded
	closure int
}

// determinize is the subset construction.
func determinize(n *nfa, first int32) *DFA {
	d := &determinizer{
		nfa: n, neighbours: []rune{' '}, visited: make([]int, len(n.nodes)),
		subsets:       []*subset{failed: {}, succeeded: {threads: []thread{matched}}},
		subsetNumbers: map[string]int32{},
		guardSets:     [][]guard{unguarded: nil},
		guardNumbers:  map[string]int32{"": unguarded},
	}
	words := []rune{'0', '9', 'A', 'Z', '_', '_', 'a', 'z'}
	if n.looksAround {
		n.sets = append(n.sets, words, []rune{'\n', '\n'})
	}
	d.letters = partition(n.meter, n.sets)
	d.kindOf = slices.Repeat([]rune{' '}, d.letters.classes)
	if n.looksAround {
		d.neighbours = []rune{' ', 'a', '\n'}
		d.kindOf[d.letters.class('\n')] = '\n'
		for _, class := range d.letters.ClassesIn(words) {
			d.kindOf[class] = 'a'
		}
	}
	for _, set := range n.sets {
		d.classesOf = append(d.classesOf, d.letters.ClassesIn(set))
	}
	start := d.subset([]thread{newThread(first, unguarded)}, noNeighbour)
	return explore(n.meter, d.letters, start, func(number int32, to func(int, int32)) bool {
		s := d.expanded(number)
		for class, next := range s.row {
			if next != failed {
				to(class, next)
			}
		}
		return s.accepts
	})
}

// subset numbers a set of threads, which it may reorder.
func (d *determinizer) subset(threads []thread, before rune) int32 {
	if len(threads) == 0 {
		return failed
	}
	d.meter.Spend(4 + 3*len(threads))
	slices.Sort(threads)
	if threads[0] == matched {
		return succeeded
	}
	threads = slices.Compact(threads)
	d.key = append(d.key[:0], byte(before))
	for _, t := range threads {
		d.key = binary.AppendUvarint(d.key, uint64(t))
	}
	number, known := d.subsetNumbers[string(d.key)]
	if !known {
		d.meter.Spend(20)
		number = int32(len(d.subsets))
		d.subsetNumbers[string(d.key)] = number
		d.subsets = append(d.subsets, &subset{threads: slices.Clone(threads), before: before})
	}
	return number
}

// guardSet numbers a set of guards, which it may reorder.
func (d *determinizer) guardSet(guards []guard) int32 {
	d.meter.Spend(10 + 3*len(guards))
	slices.Sort(guards)
	guards = slices.Compact(guards)
	d.key = d.key[:0]
	for _, g := range guards {
		d.key = binary.AppendUvarint(d.key, uint64(g))
	}
	number, known := d.guardNumbers[string(d.key)]
	if !known {
		number = int32(len(d.guardSets))
		d.guardSets, d.guardNumbers[string(d.key)] = append(d.guardSets, guards), number
	}
	return number
}

// expanded returns a subset with its row filled in. It recurs only into the lookaheads within.
func (d *determinizer) expanded(number int32) *subset {
	s := d.subsets[number]
	if s.row != nil {
		return s
	}
	d.meter.Spend(4 * d.letters.classes)
	targets := make([][]thread, d.letters.classes)
	for _, after := range d.neighbours {
		for _, t := range d.readers(s, after) {
			reader := d.nodes[t.node()]
			d.meter.Spend(len(d.classesOf[reader.set]))
			for _, class := range d.classesOf[reader.set] {
				if d.kindOf[class] != after {
					continue
				}
				if guards, hold := d.advance(t.guards(), class); hold {
					targets[class] = append(targets[class], newThread(reader.next, guards))
				}
			}
		}
	}
	s.row = make([]int32, d.letters.classes)
	for class, threads := range targets {
		s.row[class] = d.subset(threads, d.kindOf[class])
	}
	s.accepts = slices.ContainsFunc(d.readers(s, noNeighbour), func(t thread) bool {
		return t.node() == matched && !slices.ContainsFunc(d.guardSets[t.guards()], func(g guard) bool {
			return d.expanded(int32(g/2)).accepts == (g%2 == 1)
		})
	})
	return s
}

// advance moves a set of guards over a character. hold is false if one of them fails.
func (d *determinizer) advance(guards, class int32) (next int32, hold bool) {
	if guards == unguarded {
		return unguarded, true
	}
	var open []guard
	for _, g := range d.guardSets[guards] {
		switch to := d.expanded(int32(g / 2)).row[class]; {
		case to != failed && to != succeeded:
			open = append(open, guard(2*to)+g%2)
		case (to == succeeded) == (g%2 == 1):
			return unguarded, false
		}
	}
	return d.guardSet(open), true
}

// readers returns the threads at read nodes that s reaches before a character like after.
func (d *determinizer) readers(s *subset, after rune) []thread {
	d.closure++
	context := syntax.EmptyOpContext(s.before, after)
	var found []thread
	visitedGuarded := map[thread]bool{}
	for stack := slices.Clone(s.threads); len(stack) > 0; {
		d.meter.Spend(2)
		t := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if d.visited[t.node()] == d.closure || visitedGuarded[t] {
			continue
		}
		if t.guards() == unguarded {
			d.visited[t.node()] = d.closure
		} else {
			d.meter.Spend(8)
			visitedGuarded[t] = true
		}
		switch at := &d.nodes[t.node()]; at.kind {
		case read:
			found = append(found, t)
		case fork:
			for _, branch := range at.branches {
				stack = append(stack, newThread(branch, t.guards()))
			}
		case anchor:
			if at.context&context != 0 {
				stack = append(stack, newThread(at.next, t.guards()))
			}
		case ahead, notAhead:
			g := guard(2 * d.subset([]thread{newThread(at.branches[0], unguarded)}, s.before))
			if at.kind == notAhead {
				g++
			}
			stack = append(stack, newThread(at.next, d.guardSet(append(slices.Clip(d.guardSets[t.guards()]), g))))
		}
	}
	return found
}
