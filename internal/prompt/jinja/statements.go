package jinja

import (
	"errors"
	"strings"

	builtin "github.com/nikolalohinski/gonja/v2/builtins/control_structures"
	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/nodes"
	"github.com/nikolalohinski/gonja/v2/parser"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

// statements are the tags that exist. Those of gonja's that hide their
// expressions from the rewrite are replaced or left out.
var statements = exec.NewControlStructureSet(pick(builtin.All.Get, "if for break continue macro raw",
	map[string]parser.ControlStructureParser{"set": parseSet, "generation": parseGeneration}))

// pick adds to own the named entries of one of gonja's sets.
func pick[T any](get func(string) (T, bool), names string, own map[string]T) map[string]T {
	for name := range strings.FieldsSeq(names) {
		entry, ok := get(name)
		if !ok {
			panic("gonja lacks " + name)
		}
		own[name] = entry
	}
	return own
}

type located struct{ token *tokens.Token }

func (l located) Position() *tokens.Token { return l.token }
func (l located) String() string          { return "block" }

// guardedBody stands for the nodes of a block's body, and charges each run of it.
type guardedBody struct {
	located
	nodes     []nodes.Node
	textBytes int
}

func (g *guardedBody) Execute(r *exec.Renderer, _ *nodes.ControlStructureBlock) error {
	run := runOf(r.Environment)
	run.charge(g.textBytes)
	if run.depth++; run.depth > maxDepth {
		panic(abort{errTooDeep})
	}
	defer func() { run.depth-- }()
	for _, node := range g.nodes {
		if err := nodes.Walk(r, node); err != nil {
			return err
		}
	}
	return nil
}

// generation marks the assistant's words for training, and changes no output.
type generation struct {
	located
	Body *nodes.Wrapper
}

func parseGeneration(p, _ *parser.Parser) (nodes.ControlStructure, error) {
	at := located{p.Current()}
	body, _, err := p.WrapUntil("endgeneration")
	return &generation{at, body}, err
}

func (g *generation) Execute(r *exec.Renderer, _ *nodes.ControlStructureBlock) error {
	return r.ExecuteWrapper(g.Body)
}

// assignment is `set name = value`, `set namespace.name = value` or `set name` with a body.
type assignment struct {
	located
	namespace, name string
	Value           nodes.Expression
	Body            *nodes.Wrapper
}

func parseSet(p, args *parser.Parser) (nodes.ControlStructure, error) {
	a := &assignment{located: located{args.Current()}}
	name := args.Match(tokens.Name)
	if name != nil && args.Match(tokens.Dot) != nil {
		a.namespace, name = name.Val, args.Match(tokens.Name)
	}
	if name == nil {
		return nil, args.Error("expected a name", args.Current())
	}
	a.name = name.Val
	var err error
	if args.Match(tokens.Assign) != nil {
		a.Value, err = args.ParseExpression()
	} else {
		a.Body, _, err = p.WrapUntil("endset")
	}
	if err == nil && !args.End() {
		err = args.Error("expected the end of the tag", args.Current())
	}
	return a, err
}

func (a *assignment) Execute(r *exec.Renderer, _ *nodes.ControlStructureBlock) error {
	var value *exec.Value
	if a.Body == nil {
		if value = r.Eval(a.Value); value.IsError() {
			return value
		}
	} else {
		var text strings.Builder
		inner := r.Inherit()
		inner.Output = &text
		if err := inner.ExecuteWrapper(a.Body); err != nil {
			return err
		}
		value = runOf(r.Environment).charged(exec.AsValue(text.String()))
	}
	if a.namespace == "" {
		r.Environment.Context.Set(a.name, value.Interface())
		return nil
	}
	target, _ := r.Environment.Context.Get(a.namespace)
	namespace, ok := exec.ToValue(target).Interface().(map[string]any)
	if !ok {
		return errors.New(a.namespace + " is not a namespace")
	}
	namespace[a.name] = value.Interface()
	if !value.IsString() {
		sizeOf(value, 0) // a namespace inside itself would print for ever
	}
	return nil
}
