package dfa

import (
	"slices"
	"unicode"
	"unicode/utf8"

	"bora/internal/grammar/quota"
)

// noCharacter is the class of surrogates and of numbers past Unicode. It never has a transition.
const noCharacter = 0

// alphabet divides the characters into classes that an automaton does not tell apart.
type alphabet struct {
	starts  []rune  // ascending: span i runs from starts[i] to just before starts[i+1]
	classOf []int32 // by span
	classes int
	// ascii fits a byte, as classes are numbered in the order of their first characters.
	ascii [utf8.RuneSelf]uint8
}

func (a *alphabet) span(r rune) int {
	low, high := 0, len(a.starts)
	for high-low > 1 {
		if middle := (low + high) / 2; a.starts[middle] <= r {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

func (a *alphabet) class(r rune) int32 {
	if r < utf8.RuneSelf {
		return int32(a.ascii[r])
	}
	return a.classOf[a.span(r)]
}

// Classes gives the classes of the characters from low to high, perhaps with repeats.
func (a *alphabet) Classes(low, high rune) []int32 {
	return a.classOf[a.span(low) : a.span(high)+1]
}

// ClassesIn gives each class that has a character in set, which holds pairs of first and last.
func (a *alphabet) ClassesIn(set []rune) []int32 {
	var classes []int32
	for i := 0; i < len(set); i += 2 {
		classes = append(classes, a.Classes(set[i], set[i+1])...)
	}
	slices.Sort(classes)
	return slices.DeleteFunc(slices.Compact(classes), func(class int32) bool { return class == noCharacter })
}

// partition returns the coarsest alphabet in which each set is a union of classes.
func partition(m *quota.Meter, sets [][]rune) alphabet {
	a := alphabet{starts: []rune{0, 0xD800, 0xE000, unicode.MaxRune + 1}}
	for _, set := range sets {
		m.Spend(10 * len(set))
		for i := 0; i < len(set); i += 2 {
			a.starts = append(a.starts, set[i], set[i+1]+1)
		}
	}
	slices.Sort(a.starts)
	a.starts = slices.Clone(slices.Compact(a.starts))

	// Each set gives a new colour to its part of each old colour.
	colours, used := make([]int, len(a.starts)), 0
	for _, set := range sets {
		split := map[int]int{}
		for i := 0; i < len(set); i += 2 {
			first, last := a.span(set[i]), a.span(set[i+1])
			m.Spend(5 * (1 + last - first))
			for span := first; span <= last; span++ {
				if split[colours[span]] == 0 {
					used++
					split[colours[span]] = used
				}
				colours[span] = split[colours[span]]
			}
		}
	}
	classify(&a, colours)
	return a
}

// overlay returns the alphabet that tells apart what a or b does, and for each of its classes the
// classes of a and b that it lies in.
func overlay(m *quota.Meter, a, b *alphabet) (alphabet, [][2]int32) {
	m.Spend(20 * (len(a.starts) + len(b.starts)))
	both := alphabet{starts: slices.Concat(a.starts, b.starts)}
	slices.Sort(both.starts)
	both.starts = slices.Compact(both.starts)
	pairs := make([][2]int32, len(both.starts))
	for span, r := range both.starts {
		pairs[span] = [2]int32{a.class(r), b.class(r)}
	}
	colours := classify(&both, pairs)
	return both, colours
}

// classify makes a class of the spans of each colour, and returns each class's colour.
func classify[C comparable](a *alphabet, colours []C) []C {
	a.classOf = make([]int32, len(a.starts))
	byClass, classes := make([]C, noCharacter+1), map[C]int32{}
	for span, colour := range colours {
		if !utf8.ValidRune(a.starts[span]) {
			continue
		}
		if classes[colour] == noCharacter {
			classes[colour] = int32(len(byClass))
			byClass = append(byClass, colour)
		}
		a.classOf[span] = classes[colour]
		for r := a.starts[span]; r < min(a.starts[span+1], utf8.RuneSelf); r++ {
			a.ascii[r] = uint8(a.classOf[span])
		}
	}
	a.classes = len(byClass)
	return byClass
}
