// Package jinja runs chat templates as transformers does, and tells which bytes
// of the output were a user's. It bounds a run's time, depth and memory. A
// template reaches nothing but its variables: no tag that loads a file exists.
// A Template is safe for concurrent use.
package jinja

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Exception is a template's call of raise_exception.
type Exception struct{ Message string }

func (e *Exception) Error() string { return e.Message }

// Template is a parsed template.
type Template struct {
	body     statement
	literals []string
}

// Literals returns the template's strings and the text outside its tags.
func (t *Template) Literals() []string { return slices.Clone(t.literals) }

// Parse compiles source.
func Parse(source string) (_ *Template, err error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("%w: it is longer than %d KiB", ErrLimit, maxSourceBytes>>10)
	}
	p := &parser{}
	defer recoverInto(&err, &p.line)
	p.tokens = lex(source, &p.line)
	t := &Template{}
	for _, token := range p.tokens {
		if value, ok := token.value.(Text); ok {
			t.literals = append(t.literals, value.s)
		} else if token.kind == dataToken {
			t.literals = append(t.literals, token.spelling)
		}
	}
	t.body, _ = p.body()
	return t, nil
}

// Options are the surroundings of one run.
type Options struct {
	// Variables hold Text, int, float64, bool, nil, []any and *Dict.
	Variables map[string]any
	// Now is the time that strftime_now formats.
	Now      time.Time
	Deadline time.Time
	// Done, once closed, ends the run with context.Canceled.
	Done <-chan struct{}
}

// Render runs the template. Its error may be an *Exception, or wrap ErrLimit.
func (t *Template) Render(options Options) (_ Text, err error) {
	r := &run{Options: options}
	defer recoverInto(&err, &r.line)
	return r.capture(t.body, &scope{run: r}), nil
}

// failure unwinds a parse or a run. No template can catch an error, so none is
// passed from hand to hand.
type failure struct{ error }

func fail(format string, arguments ...any) failure {
	return failure{fmt.Errorf(format, arguments...)}
}

func recoverInto(err *error, line *int) {
	switch cause := recover().(type) {
	case nil:
	case *Exception:
		*err = cause
	case failure:
		*err = fmt.Errorf("line %d: %w", *line, cause.error)
	default:
		*err = fmt.Errorf("line %d: %w: %v", *line, errInternal, cause)
	}
}

var errInternal = errors.New("internal error")

// scope holds the names that a block has set.
type scope struct {
	*run
	outer *scope
	names []binding
}

type binding struct {
	name  string
	value any
}

func (s *scope) inner() *scope { return &scope{run: s.run, outer: s} }

func (s *scope) set(name string, value any) {
	s.tick(0)
	for i := range s.names {
		if s.names[i].name == name {
			s.names[i].value = value
			return
		}
	}
	s.names = append(s.names, binding{name, value})
}

func (s *scope) get(name string) (any, bool) {
	s.tick(0)
	for at := s; at != nil; at = at.outer {
		for i := range at.names {
			if at.names[i].name == name {
				return at.names[i].value, true
			}
		}
	}
	if value, ok := s.Variables[name]; ok {
		return value, true
	}
	value, ok := functions[name]
	return value, ok
}
