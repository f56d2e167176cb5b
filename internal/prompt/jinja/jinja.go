// Package jinja runs chat templates on gonja, set up as transformers sets up
// Jinja. It mends gonja where the two differ, and bounds a run's time, depth and
// memory. A template reaches nothing but its variables: no tag that loads a file
// exists. A Template is safe for concurrent use.
package jinja

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/nikolalohinski/gonja/v2/config"
	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/loaders"
	"github.com/nikolalohinski/gonja/v2/nodes"
	"github.com/nikolalohinski/gonja/v2/parser"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

// Exception is a template's call of raise_exception.
type Exception struct{ Message string }

func (e *Exception) Error() string { return e.Message }

// Template is a parsed template.
type Template struct {
	root *nodes.Template
	// host is an empty template: gonja's renderer needs one of its own making.
	host *exec.Template
}

var settings = config.New()

// Parse compiles source.
func Parse(source string) (_ *Template, err error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("%w: it is longer than %d KiB", ErrLimit, maxSourceBytes>>10)
	}
	defer recoverInto(&err)
	const name = "/template"
	host, err := exec.NewTemplate(name, settings, loaders.MustNewMemoryLoader(map[string]string{name: ""}),
		&exec.Environment{ControlStructures: statements})
	if err != nil {
		return nil, err
	}
	list := desugar(tokens.LexAll(respellTags(source), settings))
	trimAroundBlocks(list)
	root, err := parser.NewParser(name, tokens.NewStream(list), settings, nil, statements).Parse()
	if err != nil {
		return nil, brief(err)
	}
	rewriteFields(reflect.ValueOf(root))
	return &Template{root, host}, nil
}

// Options are the surroundings of one run.
type Options struct {
	// Variables hold strings, numbers, bools, nil, []any and results of Object.
	Variables map[string]any
	// Now is the time that strftime_now formats.
	Now      time.Time
	Deadline time.Time
	// Verbatim characters are never escaped by tojson.
	Verbatim string
}

// Object makes a dict that keeps its order, from keys and values in turn.
func Object(keysAndValues ...string) any {
	dict := exec.NewDict()
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		dict.Pairs = append(dict.Pairs, &exec.Pair{Key: exec.AsValue(keysAndValues[i]), Value: exec.AsValue(keysAndValues[i+1])})
	}
	return dict
}

// Render runs the template. Its error may be an *Exception, or wrap ErrLimit.
func (t *Template) Render(options Options) (_ string, err error) {
	defer recoverInto(&err)
	variables := maps.Clone(functions)
	maps.Copy(variables, options.Variables)
	variables[runKey] = &run{Options: options}
	var output strings.Builder
	renderer := exec.NewRenderer(&exec.Environment{
		Context: exec.NewContext(variables), Filters: filters, Tests: tests, Methods: methods,
	}, &output, settings, nil, t.host)
	delete(variables, "self")
	if err := nodes.Walk(renderer, t.root); err != nil {
		return "", brief(err)
	}
	if output.Len() > maxValueBytes {
		return "", errTooLarge
	}
	return output.String(), nil
}

// abort ends a run from inside it. Returning an error would not do, since gonja
// drops errors in lists, in loop conditions and under `is defined`.
type abort struct{ err error }

// recoverInto also catches gonja's own panics.
func recoverInto(err *error) {
	switch cause := recover().(type) {
	case nil:
	case abort:
		*err = cause.err
	default:
		*err = brief(fmt.Errorf("%v", cause))
	}
}

// brief keeps both ends of an error: gonja's may quote whole values.
func brief(err error) error {
	const kept = 200
	message := err.Error()
	if len(message) > 2*kept {
		message = strings.ToValidUTF8(message[:kept]+" … "+message[len(message)-kept:], "")
	}
	return errors.New(message)
}
