// Package shape is what a schema compiles to: a graph that says which JSON values may be written
// at each place, and the rules that read strings and numbers byte by byte. No rule takes a byte
// after which its value cannot be finished. Once compiled, shapes never change, and any goroutine
// may read them.
package shape

import (
	"math"

	"bora/internal/grammar/quota"
)

// Unbounded stands for a count without a limit.
const Unbounded = math.MaxInt32

// Value is a union of alternatives, which may overlap. Each of them can be written.
type Value struct {
	Words   Words // the scalars that are listed: null, true, false, and those of enum and const
	Strings []*Text
	Numbers []*Number
	Arrays  []*Array
	Objects []*Object
}

// Forks counts the alternatives that begin as another one of v does, and so are read beside it.
func (v *Value) Forks() (forks int) {
	for _, alike := range []int{len(v.Strings), len(v.Numbers), len(v.Arrays), len(v.Objects)} {
		forks += max(alike-1, 0)
	}
	for _, array := range v.Arrays {
		forks += int(array.MinWanted)
	}
	for _, object := range v.Objects {
		forks += max(len(object.Extras)-1, 0)
	}
	return forks
}

// Array is one kind of array.
type Array struct {
	Prefix   []*Value
	Rest     *Value // of the items after Prefix
	Min, Max int32
	// Wanted is the part of Rest that at least MinWanted items must be in. Prefix is then empty.
	Wanted    *Value
	MinWanted int32
	// Unique forbids equal items. Prefix is then empty, and Rest has only scalars.
	Unique bool
}

// Item is the shape of the item at index.
func (a *Array) Item(index int32) *Value {
	if int(index) < len(a.Prefix) {
		return a.Prefix[index]
	}
	return a.Rest
}

// Object is one kind of object. Its members are some of Fields, in their order, and then Extras.
type Object struct {
	Fields []Field
	Names  Words // of Fields, with their indexes as ids
	Extras []Extra
	// Taken holds the ids of the names that no extra member may have.
	Taken *Set
	// Distinct is whether all of Extras' names are endless, so that a repeat can be refused at its
	// closing quote. If not, all extra members together count as one towards Min.
	Distinct bool
	Min, Max int32
}

// Field is a member that the schema names.
type Field struct {
	Value    *Value
	Required bool
	// Of the required fields from this one on: how many there are, and the first one's index.
	due, firstDue int32
}

// Extra is a kind of member that the schema allows without naming it.
type Extra struct {
	Name  *Text
	Value *Value
}

// Index prepares o for reading, once its Fields are final and have these names.
func (o *Object) Index(m *quota.Meter, names []string) {
	words := make([]Word, len(o.Fields))
	due, firstDue := int32(0), int32(len(o.Fields)-1)
	for i := len(o.Fields) - 1; i >= 0; i-- {
		field := &o.Fields[i]
		if field.Required {
			due, firstDue = due+1, int32(i)
		}
		field.due, field.firstDue = due, firstDue
		words[i] = NewWord(m, Quote(names[i]), uint64(i))
	}
	o.Names = NewWords(words)
}

// The methods below are asked after count members, when the fields before next are past.

func (o *Object) due(next int32) int32 {
	if int(next) == len(o.Fields) {
		return 0
	}
	return o.Fields[next].due
}

// NextFields gives the first and last index of the fields that may come now, if first <= last.
func (o *Object) NextFields(next, count int32) (first, last int32) {
	if int(next) == len(o.Fields) || count == o.Max {
		return 0, -1
	}
	first, last = next, o.Fields[next].firstDue
	if count+o.due(next) == o.Max {
		first = last
	}
	if missing := o.Min - count - o.ExtraRoom(); missing > 0 {
		last = min(last, int32(len(o.Fields))-missing)
	}
	return first, last
}

// ExtraRoom is how many members the extra ones can add towards Min.
func (o *Object) ExtraRoom() int32 {
	switch {
	case len(o.Extras) == 0:
		return 0
	case o.Distinct:
		return o.Min
	}
	return 1
}

// TakesExtra reports whether an extra member may come now.
func (o *Object) TakesExtra(next, count int32) bool {
	return len(o.Extras) > 0 && o.due(next) == 0 && count < o.Max && o.Min-count <= o.ExtraRoom()
}

// Closes reports whether the object may end now.
func (o *Object) Closes(next, count int32) bool { return o.due(next) == 0 && count >= o.Min }
