package dfa

import (
	"regexp/syntax"
	"slices"
	"unicode"

	"bora/internal/grammar/quota"
)

// Whole accepts the texts that pattern matches from their start to their end.
func Whole(m *quota.Meter, pattern string) *DFA {
	var n nfa
	end := n.start(m, true)
	return determinize(&n, n.compile(parse(m, pattern), end))
}

// Search accepts the texts that hold a match of pattern.
func Search(m *quota.Meter, pattern string) *DFA {
	var n nfa
	end := n.start(m, false)
	match := n.compile(parse(m, pattern), end)
	skip := n.add(node{kind: fork})
	n.nodes[skip].branches = []int32{match, n.add(node{kind: read, set: anyCharacter, next: skip})}
	return determinize(&n, skip)
}

type nodeKind uint8

const (
	read     nodeKind = iota // takes a character of set
	fork                     // goes on at each of branches
	anchor                   // goes on where context holds
	ahead                    // goes on if the rest of the text matches from branches[0]
	notAhead                 // goes on if it does not
)

const (
	// matched is the node that takes the rest of the text, once a pattern has matched.
	matched = 0
	// anyCharacter is the set that it reads.
	anyCharacter = 0
)

type node struct {
	kind      nodeKind
	context   syntax.EmptyOp
	set, next int32
	branches  []int32
}

// nfa is a nondeterministic automaton, built from its end backwards.
type nfa struct {
	meter      *quota.Meter
	nodes      []node
	sets       [][]rune // pairs of first and last
	setNumbers map[any]int32
	// looksAround is whether an anchor asks for the kind of a neighbouring character.
	looksAround bool
}

var anchors = map[syntax.Op]syntax.EmptyOp{
	syntax.OpBeginText:      syntax.EmptyBeginText,
	syntax.OpEndText:        syntax.EmptyEndText,
	syntax.OpBeginLine:      syntax.EmptyBeginLine,
	syntax.OpEndLine:        syntax.EmptyEndLine,
	syntax.OpWordBoundary:   syntax.EmptyWordBoundary,
	syntax.OpNoWordBoundary: syntax.EmptyNoWordBoundary,
}

// start returns the node that a pattern ends in. With whole, the text must end there too.
func (n *nfa) start(m *quota.Meter, whole bool) int32 {
	n.meter, n.setNumbers, n.sets = m, map[any]int32{}, [][]rune{anyCharacter: {0, unicode.MaxRune}}
	n.add(node{kind: read, set: anyCharacter, next: matched})
	if whole {
		return n.add(node{kind: anchor, context: syntax.EmptyEndText, next: matched})
	}
	return matched
}

func (n *nfa) add(added node) int32 {
	n.meter.Spend(40)
	n.nodes = append(n.nodes, added)
	return int32(len(n.nodes) - 1)
}

// set numbers a set once for each key, however often a repeat copies it.
func (n *nfa) set(key any, ranges []rune) int32 {
	number, known := n.setNumbers[key]
	if !known {
		number = int32(len(n.sets))
		n.sets, n.setNumbers[key] = append(n.sets, ranges), number
	}
	return number
}

func (n *nfa) literal(r rune, anyCase bool) int32 {
	ranges := []rune{r, r}
	if !anyCase {
		return n.set(r, ranges)
	}
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		ranges = append(ranges, other, other)
	}
	return n.set(^r, ranges)
}

// compile returns a node that matches re and goes on at next.
func (n *nfa) compile(re *syntax.Regexp, next int32) int32 {
	n.meter.Spend(1)
	switch re.Op {
	case syntax.OpNoMatch:
		return n.add(node{kind: fork})
	case syntax.OpEmptyMatch:
		return next
	case syntax.OpLiteral:
		for _, r := range slices.Backward(re.Rune) {
			next = n.add(node{kind: read, set: n.literal(r, re.Flags&syntax.FoldCase != 0), next: next})
		}
		return next
	case syntax.OpCharClass:
		return n.add(node{kind: read, set: n.set(re, re.Rune), next: next})
	case syntax.OpAnyCharNotNL:
		return n.add(node{kind: read, set: n.set(re.Op, []rune{0, '\n' - 1, '\n' + 1, unicode.MaxRune}), next: next})
	case syntax.OpAnyChar:
		return n.add(node{kind: read, set: anyCharacter, next: next})
	case syntax.OpCapture:
		if re.Name == "" {
			return n.compile(re.Sub[0], next)
		}
		look := node{kind: ahead, branches: []int32{n.compile(re.Sub[0], matched)}, next: next}
		if re.Name == notAheadGroup {
			look.kind = notAhead
		}
		return n.add(look)
	case syntax.OpStar:
		return n.repeat(re.Sub[0], 0, -1, next)
	case syntax.OpPlus:
		return n.repeat(re.Sub[0], 1, -1, next)
	case syntax.OpQuest:
		return n.repeat(re.Sub[0], 0, 1, next)
	case syntax.OpRepeat:
		return n.repeat(re.Sub[0], re.Min, re.Max, next)
	case syntax.OpConcat:
		for _, part := range slices.Backward(re.Sub) {
			next = n.compile(part, next)
		}
		return next
	case syntax.OpAlternate:
		choice := node{kind: fork}
		for _, option := range re.Sub {
			choice.branches = append(choice.branches, n.compile(option, next))
		}
		return n.add(choice)
	default:
		n.looksAround = n.looksAround || re.Op != syntax.OpBeginText && re.Op != syntax.OpEndText
		return n.add(node{kind: anchor, context: anchors[re.Op], next: next})
	}
}

func (n *nfa) repeat(part *syntax.Regexp, least, most int, next int32) int32 {
	first := next
	if most < 0 {
		first = n.add(node{kind: fork})
		body := n.compile(part, first)
		n.nodes[first].branches = []int32{body, next}
		if least > 0 {
			first, least = body, least-1
		}
	}
	for range most - least {
		first = n.add(node{kind: fork, branches: []int32{n.compile(part, first), next}})
	}
	for range least {
		first = n.compile(part, first)
	}
	return first
}
