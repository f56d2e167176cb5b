package grammar

import "bora/internal/grammar/shape"

type byteSet [4]uint64

func newByteSet(bytes string) (s byteSet) {
	for _, b := range []byte(bytes) {
		s.add(b)
	}
	return s
}

func (s *byteSet) add(b byte)      { s[b/64] |= 1 << (b % 64) }
func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }

func (s *byteSet) addAll(other *byteSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *byteSet) meets(other *byteSet) bool {
	return s[0]&other[0]|s[1]&other[1]|s[2]&other[2]|s[3]&other[3] != 0
}

var (
	allBytes     = byteSet{1<<64 - 1, 1<<64 - 1, 1<<64 - 1, 1<<64 - 1}
	numberStarts = newByteSet("-0123456789")
	numberBytes  = newByteSet("-0123456789+.eE")
	spaceBytes   = newByteSet(" \n\t")
	valueEnds    = newByteSet(" \n\t,]}")
)

// follow adds to s every byte that step may take, and perhaps others. It only saves time.
func (c *cursor) follow(s *byteSet) {
	switch {
	case c.text != nil:
		*s = allBytes
		return
	case c.words != nil:
		s.addWords((*c.words)[c.from:c.to], int(c.offset))
	case c.number != nil:
		s.addAll(&numberBytes)
	}
	if c.inScalar() && !c.mayEnd() {
		return
	}
	switch {
	case c.junction != nil:
		for _, e := range c.junction.edges {
			if e.value != nil {
				s.addStarts(e.value)
			} else if e.text != nil {
				s.addAll(e.firsts)
			}
		}
		return
	case c.phase == afterValue:
		s.addAll(&valueEnds)
	case c.phase == afterName:
		s.add(':')
		return
	case c.phase == afterColon:
		s.addStarts(c.member)
	case c.object != nil:
		s.add('"')
		s.add('}')
	default:
		s.add(']')
		s.addStarts(c.array.Item(c.count))
		if c.array.Wanted != nil {
			s.addStarts(c.array.Wanted)
		}
	}
	s.addAll(&spaceBytes)
}

func (s *byteSet) addWords(words shape.Words, offset int) {
	for len(words) > 0 {
		alike := 1
		if text := words[0].Text; offset < len(text) {
			s.add(text[offset])
			_, alike = words.Narrow(offset, text[offset])
		}
		words = words[alike:]
	}
}

func (s *byteSet) addStarts(v *shape.Value) {
	s.addWords(v.Words, 0)
	if len(v.Strings) > 0 {
		s.add('"')
	}
	if len(v.Numbers) > 0 {
		s.addAll(&numberStarts)
	}
	if len(v.Arrays) > 0 {
		s.add('[')
	}
	if len(v.Objects) > 0 {
		s.add('{')
	}
}

// breadth is about how many alternatives a step of c tries, beside those that it returns.
func (c *cursor) breadth() int {
	switch {
	case c.junction != nil && (!c.inScalar() || c.mayEnd()):
		return c.junction.breadth
	case c.inScalar():
		return 1
	case c.phase == afterColon:
		return 1 + len(c.member.Numbers)
	case c.array != nil && c.array.Wanted != nil:
		return 1 + len(c.array.Rest.Numbers) + len(c.array.Wanted.Numbers)
	case c.array != nil:
		return 1 + len(c.array.Item(c.count).Numbers)
	}
	return 1
}
