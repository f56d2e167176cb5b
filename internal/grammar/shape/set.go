package shape

// An id is a hash that equal values share, however they are spelled. Ids only serve to refuse a
// repeat, so a collision refuses one more value, and never lets a wrong one through.

// EmptyStringID is the id that ExtendID starts from.
const EmptyStringID = 0xcbf29ce484222325

// ExtendID gives the id of a string that has one more character, or the same for Unfinished.
func ExtendID(id uint64, r rune) uint64 {
	if r == Unfinished {
		return id
	}
	return mix(id ^ uint64(r))
}

// StringID gives a string's id.
func StringID(text string) uint64 {
	id := uint64(EmptyStringID)
	for _, r := range text {
		id = ExtendID(id, r)
	}
	return id
}

func mix(x uint64) uint64 {
	x = (x + 1) * 0x9e3779b97f4a7c15
	return x ^ x>>32
}

// Set is an immutable set of ids: a tree that branches on their bits. nil is the empty set.
type Set struct {
	id       uint64
	branches [2]*Set
}

// Has reports whether id is in s.
func (s *Set) Has(id uint64) bool {
	for path := id; s != nil; s, path = s.branches[path&1], path>>1 {
		if s.id == id {
			return true
		}
	}
	return false
}

// With returns a set that also has id, and shares most of its memory with s.
func (s *Set) With(id uint64) *Set { return s.with(id, id) }

func (s *Set) with(id, path uint64) *Set {
	if s == nil {
		return &Set{id: id}
	}
	if s.id == id {
		return s
	}
	changed := *s
	changed.branches[path&1] = s.branches[path&1].with(id, path>>1)
	return &changed
}
