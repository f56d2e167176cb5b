package jinja

import (
	"reflect"

	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/nodes"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

// gonja's evaluator has no hooks, so the tree is rewritten to call these
// filters, whose names no template can spell.
const (
	chargeFilter   = "#charge"
	multiplyFilter = "#multiply"
	divideFilter   = "#divide"
	notFilter      = "#not"
	itemFilter     = "#item"
	hasFilter      = "#has"
	declaredFilter = "#declared"
)

// rewriteFields applies rewrite to every node below value, innermost first.
func rewriteFields(value reflect.Value) {
	switch value.Kind() {
	case reflect.Interface:
		if node, ok := value.Interface().(nodes.Node); ok {
			value.Set(reflect.ValueOf(rewrite(node)))
		}
	case reflect.Pointer:
		if !value.IsNil() {
			rewriteFields(value.Elem())
		}
		if body, ok := value.Interface().(*nodes.Wrapper); ok && body != nil {
			guard(body)
		}
	case reflect.Slice:
		for i := range value.Len() {
			rewriteFields(value.Index(i))
		}
	case reflect.Map:
		if arguments, ok := value.Interface().(map[string]nodes.Expression); ok {
			for name, argument := range arguments {
				arguments[name] = rewrite(argument)
			}
		}
	case reflect.Struct:
		for field, child := range value.Fields() {
			// A call's Parent is also inside its Func.
			if field.IsExported() && field.Name != "Parent" {
				rewriteFields(child)
			}
		}
	}
}

func guard(body *nodes.Wrapper) {
	guarded := &guardedBody{located: located{body.Location}, nodes: body.Nodes}
	for _, node := range body.Nodes {
		switch n := node.(type) {
		case *nodes.Data:
			guarded.textBytes += len(n.Data.Val)
		case *nodes.ControlStructureBlock:
			if n.Name == "raw" {
				guarded.textBytes += maxSourceBytes // its own length is hidden
			}
		}
	}
	body.Nodes = []nodes.Node{&nodes.ControlStructureBlock{Location: body.Location, ControlStructure: guarded}}
}

func filtered(input nodes.Node, filter string, arguments ...nodes.Expression) nodes.Node {
	call := &nodes.FilterCall{Token: input.Position(), Name: filter, Args: arguments}
	return &nodes.FilteredExpression{Expression: input, Filters: []*nodes.FilterCall{call}}
}

func rewrite(node nodes.Node) nodes.Node {
	if test, ok := node.(*nodes.TestExpression); ok {
		if rewritten := rewritePresenceTest(test); rewritten != nil {
			return rewritten
		}
	}
	rewriteFields(reflect.ValueOf(node))
	switch n := node.(type) {
	case *nodes.Output:
		n.Expression = filtered(n.Expression, chargeFilter)
	case *nodes.Call:
		if method, ok := n.Func.(*nodes.GetAttribute); ok {
			n.Parent = method.Node
		}
		return filtered(n, chargeFilter)
	case *nodes.List, *nodes.Tuple, *nodes.Dict, *nodes.GetSlice:
		return filtered(n, chargeFilter)
	case *nodes.GetItem:
		if _, byName := n.Arg.(*nodes.String); !byName && n.Arg != nil {
			return filtered(n.Node, itemFilter, n.Arg)
		}
	case *nodes.Negation:
		return filtered(n.Term, notFilter)
	case *nodes.BinaryExpression:
		switch n.Operator.Token.Type {
		case tokens.Multiply:
			return filtered(n.Left, multiplyFilter, n.Right)
		case tokens.FloorDivision, tokens.Modulo:
			return filtered(n.Left, divideFilter, n.Right, &nodes.Bool{Location: n.Operator.Token, Val: n.Operator.Token.Type == tokens.Modulo})
		case tokens.Addition, tokens.Tilde:
			return filtered(n, chargeFilter)
		}
	}
	return node
}

// rewritePresenceTest tells none from undefined, which gonja does not. It
// returns nil for other tests.
func rewritePresenceTest(test *nodes.TestExpression) nodes.Node {
	name, at := test.Test.Name, test.Test.Token
	if name != "defined" && name != "undefined" && name != "none" {
		return nil
	}
	question := &nodes.String{Location: at, Val: name}
	switch n := test.Expression.(type) {
	case *nodes.Name:
		return filtered(&nodes.String{Location: at, Val: n.Name.Val}, declaredFilter, question)
	case *nodes.GetAttribute:
		if n.Attribute != "" {
			return filtered(rewrite(n.Node), hasFilter, &nodes.String{Location: at, Val: n.Attribute}, question)
		}
	case *nodes.GetItem:
		if n.Arg != nil {
			return filtered(rewrite(n.Node), hasFilter, rewrite(n.Arg), question)
		}
	}
	return nil
}

func answerPresence(question *exec.Value, present, isNil bool) *exec.Value {
	if question.String() == "none" {
		return exec.AsValue(present && isNil)
	}
	return exec.AsValue(present == (question.String() == "defined"))
}

func declared(e *exec.Evaluator, name *exec.Value, arguments *exec.VarArgs) *exec.Value {
	value, present := e.Environment.Context.Get(name.String())
	return answerPresence(arguments.Args[0], present, exec.ToValue(value).IsNil())
}

func has(_ *exec.Evaluator, container *exec.Value, arguments *exec.VarArgs) *exec.Value {
	value, present := lookUp(container, arguments.Args[0])
	return answerPresence(arguments.Args[1], present, !present || value.IsNil())
}

func item(_ *exec.Evaluator, container *exec.Value, arguments *exec.VarArgs) *exec.Value {
	if container.IsError() {
		return container
	}
	if value, present := lookUp(container, arguments.Args[0]); present {
		return value
	}
	return exec.AsValue(nil)
}

// lookUp indexes as Python does. gonja misses x[-len(x)], and indexes strings by byte.
func lookUp(container, key *exec.Value) (*exec.Value, bool) {
	switch {
	case container.IsNil() || container.IsError():
		return nil, false
	case key.IsInteger() && container.CanSlice():
		index, length := key.Integer(), container.Len()
		if index < 0 {
			index += length
		}
		if index < 0 || index >= length {
			return nil, false
		}
		if container.IsString() {
			return container.Slice(index, index+1), true
		}
		return container.GetItem(index)
	}
	if value, present := container.GetItem(key.String()); present {
		return value, true
	}
	value, present := container.GetAttribute(key.String())
	// Past a loop's ends gonja gives none, where Jinja's neighbours are undefined.
	if name := key.String(); present && (name == "previtem" || name == "nextitem") {
		present = !value.IsNil()
	}
	return value, present
}
