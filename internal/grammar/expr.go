package grammar

import (
	"slices"

	"bora/internal/grammar/schema"
)

// Expr is a language. Building one does no heavy work, and any fault in it is Compile's to report.
// An Expr that is used in several places is compiled once. The zero Expr is the empty text.
type Expr struct{ *expr }

type expr struct {
	kind     exprKind
	field    string
	text     string // a literal or a pattern
	schema   []byte
	want     schema.Want
	token    int32
	parts    []Expr
	min, max int
}

type exprKind uint8

const (
	literal exprKind = iota
	token
	sequence
	oneOf
	repeat
	regex
	jsonSchema
)

// Literal is exactly text.
func Literal(text string) Expr { return Expr{&expr{kind: literal, text: text}} }

// Token is one token, whatever its text, such as [ARGS] or </tool_call>.
func Token(id int32) Expr { return Expr{&expr{kind: token, token: id}} }

// Sequence is each of parts in turn.
func Sequence(parts ...Expr) Expr { return Expr{&expr{kind: sequence, parts: slices.Clone(parts)}} }

// OneOf is any of options, which may overlap. There must be at least one.
func OneOf(options ...Expr) Expr { return Expr{&expr{kind: oneOf, parts: slices.Clone(options)}} }

// Repeat is part from min to max times. A negative max is no bound.
func Repeat(part Expr, min, max int) Expr {
	return Expr{&expr{kind: repeat, parts: []Expr{part}, min: min, max: max}}
}

// Regex is the texts that pattern matches as a whole. field is for errors. Its masks are slower if
// more text may follow it, since tokens may then run on into that.
func Regex(field, pattern string) Expr { return Expr{&expr{kind: regex, field: field, text: pattern}} }

// Schema is a JSON value that satisfies a JSON Schema, with bounded white space inside it and none
// around it. field is for errors.
func Schema(field string, schema []byte) Expr {
	return Expr{&expr{kind: jsonSchema, field: field, schema: schema}}
}

// Arguments is the objects among Schema's values, for a function. Unless the schema allows undeclared
// properties in so many words, there are none beside declared ones, since the function would fail.
func Arguments(field string, parameters []byte) Expr {
	return Expr{&expr{kind: jsonSchema, field: field, schema: parameters, want: schema.Arguments}}
}

// Named is e, and blames field for the faults of e that have no field of their own, such as a
// choice that is too long.
func Named(field string, e Expr) Expr {
	return Expr{&expr{kind: sequence, field: field, parts: []Expr{e}}}
}
