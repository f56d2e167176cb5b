package grammar

import (
	"slices"
	"unicode"
	"unicode/utf8"

	"bora/internal/grammar/shape"
)

// familyLength is the most characters that a family's token has.
const familyLength = 16

// A family is the tokens that are made of certain characters. Most patterns treat all such texts
// alike, and then take or leave the whole family up to some length, without a walk of its trie.
type family struct {
	traits
	trie  *trie
	bytes byteSet                  // all that its tokens have
	upTo  [familyLength + 1]bitmap // by length in characters
}

// traits is a set of the groups of characters below.
type traits struct {
	allowed groups // a token has only these
	needed  groups // and at least one of these
}

type groups uint8

const (
	lower groups = 1 << iota
	upper
	digitsAndUnderscore
	space
	punctuation // the rest of printable ASCII that a JSON string need not escape
	beyondASCII // but for white space, which \s and . treat apart

	groupCount = iota
)

// groupRanges has the pairs of first and last character of each group.
var groupRanges = [groupCount][]rune{
	{'a', 'z'},
	{'A', 'Z'},
	{'0', '9', '_', '_'},
	{' ', ' '},
	{'!', '!', '#', '/', ':', '@', '[', '[', ']', '^', '`', '`', '{', '~'},
	{0xA1, 0x167F, 0x1681, 0x1FFF, 0x200B, 0x2027, 0x2030, 0x205E, 0x2060, 0x2FFF, 0x3001, 0xFEFE, 0xFF00, unicode.MaxRune},
}

// A token is in the first family that it fits.
var familyTraits = []traits{
	{lower, lower},
	{lower | upper, upper},
	{lower | upper | digitsAndUnderscore, digitsAndUnderscore},
	{lower | upper | space, space},
	{lower | upper | beyondASCII, beyondASCII},
	{lower | upper | space | beyondASCII, beyondASCII},
	{lower | upper | digitsAndUnderscore | punctuation, punctuation},
	{lower | upper | digitsAndUnderscore | punctuation | space | beyondASCII, punctuation},
}

// groupsOf returns the groups that text's characters are in. ok is false if one is in none.
func groupsOf(text []byte) (found groups, ok bool) {
characters:
	for _, r := range string(text) {
		for group, ranges := range groupRanges {
			for i := 0; i < len(ranges) && ranges[i] <= r; i += 2 {
				if r <= ranges[i+1] {
					found |= 1 << group
					continue characters
				}
			}
		}
		return 0, false
	}
	return found, utf8.Valid(text)
}

// groupIntoFamilies takes ids in the order of their texts.
func (v *Vocabulary) groupIntoFamilies(ids []int32) {
	members, others := make([][]int32, len(familyTraits)), []int32(nil)
	for _, id := range ids {
		has, ok := groupsOf(v.tokens[id])
		i := slices.IndexFunc(familyTraits, func(t traits) bool { return has&^t.allowed == 0 && has&t.needed != 0 })
		if ok && i >= 0 && utf8.RuneCount(v.tokens[id]) <= familyLength {
			members[i] = append(members[i], id)
		} else {
			others = append(others, id)
		}
	}
	v.others = newTrie(v.tokens, others)
	for i, ids := range members {
		f := family{traits: familyTraits[i], trie: newTrie(v.tokens, ids)}
		for _, b := range f.trie.labels[1:] {
			f.bytes.add(b)
		}
		for length := range f.upTo {
			f.upTo[length] = make(bitmap, v.words())
		}
		for _, id := range ids {
			f.upTo[utf8.RuneCount(v.tokens[id])].set(id)
		}
		for length := range familyLength {
			f.upTo[length+1].or(f.upTo[length])
		}
		v.families = append(v.families, f)
	}
}

// reach finds how text treats a family at a place between characters. If alike, it takes exactly
// the tokens of at most length characters. classes has the automaton's classes in each group.
func (f *family) reach(text *shape.Text, at shape.TextPlace, classes *[groupCount][]int32) (length int32, alike bool, work int) {
	const tooManyStates = 64
	states, next := []int32{at.State}, []int32(nil)
	alike, takesNeeded := true, false
	for ; length < familyLength; length++ {
		refuses := false
		for group := range groupCount {
			if f.allowed&(1<<group) == 0 {
				continue
			}
			work += len(states) * len(classes[group])
			for _, state := range states {
				row := text.DFA.Row(state)
				for _, class := range classes[group] {
					if !text.Viable(row[class], at.Length+length+1) {
						refuses = true
						continue
					}
					takesNeeded = takesNeeded || f.needed&(1<<group) != 0
					if !slices.Contains(next, row[class]) {
						next = append(next, row[class])
					}
				}
			}
		}
		if len(next) == 0 {
			break
		}
		if alike = alike && !refuses; !alike && takesNeeded || len(next) > tooManyStates {
			return 0, false, work
		}
		states, next = next, states[:0]
	}
	if !takesNeeded {
		return 0, true, work
	}
	return length, alike, work
}

// classes returns the automaton's classes that f's characters are in, from those of each group.
func (f *family) classes(byGroup *[groupCount][]int32) (classes []int32) {
	for group := range groupCount {
		if f.allowed&(1<<group) != 0 {
			classes = append(classes, byGroup[group]...)
		}
	}
	slices.Sort(classes)
	return slices.Compact(classes)
}
