package schema

import (
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"bora/internal/grammar/quota"
)

const (
	// MaxBytes bounds a schema's text, and MaxDepth the nesting of its arrays and objects.
	MaxBytes = 1 << 20
	MaxDepth = 128

	maxNumberLength, maxExponent = 400, 400
)

// kinds is a set of JSON's types.
type kinds uint8

const (
	nulls kinds = 1 << iota
	booleans
	numbers
	texts
	arrays
	objects

	scalars  = nulls | booleans | numbers | texts
	anything = scalars | arrays | objects
)

// value is a JSON value in the schema's document, whose objects keep their order.
type value struct {
	kind     kinds
	id       int32
	weight   int      // the work of looking at each child, and at its name and text
	text     string   // a string's content, or another scalar as it is written
	children []*value // items or members
	parent   *value
	name     string // of a member
	byName   map[string]*value
	exact    *big.Rat
}

// never is the schema false.
var never = &value{kind: booleans, text: "false"}

func (v *value) isTrue() bool { return v != nil && v.kind == booleans && v.text == "true" }

// get returns a member, or nil. v may be nil.
func (v *value) get(name string) *value {
	if v == nil || v.kind != objects {
		return nil
	}
	if v.byName != nil {
		return v.byName[name]
	}
	for _, member := range v.children {
		if member.name == name {
			return member
		}
	}
	return nil
}

// members returns an object's members. v may be nil.
func (v *value) members() []*value {
	if v == nil || v.kind != objects {
		return nil
	}
	return v.children
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// path is v's JSON pointer.
func (v *value) path() string {
	switch {
	case v.parent == nil:
		return "#"
	case v.parent.kind == arrays:
		return v.parent.path() + "/" + strconv.Itoa(slices.Index(v.parent.children, v))
	}
	return v.parent.path() + "/" + pointerEscapes.Replace(v.name)
}

// number is a number's exact value.
func (v *value) number() *big.Rat {
	if v.exact != nil {
		return v.exact
	}
	_, exponent, _ := strings.Cut(strings.ToLower(v.text), "e")
	if power, _ := strconv.Atoi(exponent); len(v.text) > maxNumberLength || power > maxExponent || power < -maxExponent {
		quota.Refuse("has a number of more than %d characters, or with an exponent beyond %d", maxNumberLength, maxExponent)
	}
	v.exact, _ = new(big.Rat).SetString(v.text)
	return v.exact
}

// scalar is equal for scalars that JSON Schema counts as equal.
type scalar struct {
	kind kinds
	text string
}

func (v *value) scalar() scalar {
	if v.kind != numbers {
		return scalar{v.kind, v.text}
	}
	decimals, _ := v.number().FloatPrec()
	return scalar{numbers, v.number().FloatString(decimals)}
}

// parser reads text that encoding/json has found valid. That package's own readers either lose
// the order of members or take longer than all the rest of a compilation.
type parser struct {
	meter *quota.Meter
	rest  string
	count int32
}

func parseDocument(m *quota.Meter, data []byte) *value {
	if len(data) > MaxBytes {
		quota.Refuse("has %d bytes, and the limit is %d", len(data), MaxBytes)
	}
	m.Spend(len(data))
	if !json.Valid(data) {
		quota.Refuse("is not JSON: %v", json.Unmarshal(data, new(json.RawMessage)))
	}
	if !utf8.Valid(data) {
		quota.Refuse("is not valid UTF-8")
	}
	p := parser{meter: m, rest: string(data)}
	return p.value(nil, 0)
}

// peek skips white space and separators.
func (p *parser) peek() byte {
	for p.rest[0] <= ' ' || p.rest[0] == ',' || p.rest[0] == ':' {
		p.rest = p.rest[1:]
	}
	return p.rest[0]
}

func (p *parser) take(length int) (text string) {
	text, p.rest = p.rest[:length], p.rest[length:]
	return text
}

func (p *parser) value(parent *value, depth int) *value {
	p.meter.Spend(20)
	p.count++
	v := &value{id: p.count, parent: parent}
	switch p.peek() {
	case '{':
		v.kind = objects
		p.children(v, depth+1)
	case '[':
		v.kind = arrays
		p.children(v, depth+1)
	case '"':
		v.kind, v.text = texts, p.string()
	case 'n':
		v.kind, v.text = nulls, p.take(len("null"))
	case 't':
		v.kind, v.text = booleans, p.take(len("true"))
	case 'f':
		v.kind, v.text = booleans, p.take(len("false"))
	default:
		v.kind, v.text = numbers, p.take(len(p.rest)-len(strings.TrimLeft(p.rest, "0123456789+-.eE")))
	}
	return v
}

func (p *parser) children(v *value, depth int) {
	if depth > MaxDepth {
		quota.Refuse("is nested more than %d deep", MaxDepth)
	}
	const worthAnIndex = 12
	for p.take(1); p.peek() != '}' && p.peek() != ']'; {
		if v.kind == arrays {
			v.children = append(v.children, p.value(v, depth))
			continue
		}
		name := p.string()
		if v.get(name) != nil {
			quota.Refuse("has the key %.80q twice in one object", name)
		}
		member := p.value(v, depth)
		member.name, v.children = name, append(v.children, member)
		if v.byName != nil {
			v.byName[name] = member
		} else if len(v.children) == worthAnIndex {
			v.byName = map[string]*value{}
			for _, member := range v.children {
				v.byName[member.name] = member
			}
		}
	}
	p.take(1)
	for _, child := range v.children {
		v.weight += 3 + (len(child.name)+len(child.text))/64
	}
}

func (p *parser) string() (text string) {
	end, escaped := 1, false
	for ; p.rest[end] != '"'; end++ {
		if p.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := p.take(end + 1)
	if !escaped {
		return quoted[1:end]
	}
	_ = json.Unmarshal([]byte(quoted), &text) // it is valid
	return text
}
