package jinja

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/nikolalohinski/gonja/v2/builtins"
	"github.com/nikolalohinski/gonja/v2/exec"
)

// Only builtins whose result cannot be much larger than their input are taken
// from gonja as they are.

var filters = func() *exec.FilterSet {
	all := pick(builtins.Filters.Get, "abs capitalize count d default dictsort first float indent int items join last "+
		"length list lower map max min reject rejectattr replace reverse round safe select selectattr sort string "+
		"sum title unique upper", map[string]exec.FilterFunction{
		"trim":   trim,
		"tojson": toJSON,

		chargeFilter:   func(_ *exec.Evaluator, in *exec.Value, _ *exec.VarArgs) *exec.Value { return in },
		multiplyFilter: multiply,
	})
	for name, filter := range all {
		all[name] = func(e *exec.Evaluator, in *exec.Value, arguments *exec.VarArgs) *exec.Value {
			checkGrowth(name, in, arguments)
			return runOf(e.Environment).charged(filter(e, in, arguments))
		}
	}
	// These make nothing new.
	all[itemFilter], all[hasFilter], all[declaredFilter] = item, has, declared
	all[divideFilter], all[notFilter] = divide, not
	return exec.NewFilterSet(all)
}()

// checkGrowth covers the filters that repeat an argument.
func checkGrowth(filter string, in *exec.Value, arguments *exec.VarArgs) {
	if filter != "join" && filter != "replace" && filter != "indent" {
		return
	}
	longest := 0
	measure := func(argument *exec.Value) {
		if filter == "indent" && argument.IsInteger() {
			longest = max(longest, argument.Integer())
		}
		longest = max(longest, sizeOf(argument, 0))
	}
	for _, argument := range arguments.Args {
		measure(argument)
	}
	for _, argument := range arguments.KwArgs {
		measure(argument)
	}
	switch filter {
	case "join":
		checkProduct(in.Len(), longest)
	case "replace":
		checkProduct(strings.Count(in.String(), arguments.First().String()), longest)
	case "indent":
		checkProduct(strings.Count(in.String(), "\n")+1, longest)
	}
}

func multiply(_ *exec.Evaluator, left *exec.Value, arguments *exec.VarArgs) *exec.Value {
	right := arguments.First()
	if right.IsString() {
		left, right = right, left
	}
	switch {
	case left.IsString() && right.IsInteger():
		checkProduct(right.Integer(), len(left.String()))
		return exec.AsValue(strings.Repeat(left.String(), max(0, right.Integer())))
	case left.IsInteger() && right.IsInteger():
		return exec.AsValue(left.Integer() * right.Integer())
	case left.IsNumber() && right.IsNumber():
		return exec.AsValue(left.Float() * right.Float())
	}
	return exec.AsValue(errors.New("only numbers, or a string and an integer, can be multiplied"))
}

// divide is // or, if its second argument is true, %. Python's round down.
func divide(_ *exec.Evaluator, left *exec.Value, arguments *exec.VarArgs) *exec.Value {
	right := arguments.First()
	if !left.IsInteger() || !right.IsInteger() || right.Integer() == 0 {
		return exec.AsValue(errors.New("// and % take two integers, the second not 0"))
	}
	a, b := left.Integer(), right.Integer()
	remainder := (a%b + b) % b
	if arguments.Args[1].Bool() {
		return exec.AsValue(remainder)
	}
	return exec.AsValue((a - remainder) / b)
}

func not(_ *exec.Evaluator, in *exec.Value, _ *exec.VarArgs) *exec.Value {
	if in.IsError() {
		return in
	}
	return exec.AsValue(!in.IsTrue() || in.IsDict() && len(in.Keys()) == 0)
}

// IsSpace is Python's str.isspace.
func IsSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

// stripped is the set that strip takes as its argument, or else whitespace.
func stripped(arguments *exec.VarArgs) func(rune) bool {
	if characters := arguments.First(); characters.IsString() {
		return func(r rune) bool { return strings.ContainsRune(characters.String(), r) }
	}
	return IsSpace
}

func trim(_ *exec.Evaluator, in *exec.Value, arguments *exec.VarArgs) *exec.Value {
	if in.IsError() {
		return in
	}
	return exec.AsValue(strings.TrimFunc(in.String(), stripped(arguments)))
}

func stripMethod(cut func(string, func(rune) bool) string) exec.Method[string] {
	return func(self string, _ *exec.Value, arguments *exec.VarArgs) (any, error) {
		return cut(self, stripped(arguments)), nil
	}
}

// dictMethod lists one value for each entry, in the dict's own order.
func dictMethod(view func(key, value *exec.Value) any) exec.Method[map[string]any] {
	return func(_ map[string]any, self *exec.Value, _ *exec.VarArgs) (any, error) {
		list := []any{}
		self.Iterate(func(_, _ int, key, value *exec.Value) bool {
			list = append(list, view(key, value))
			return true
		}, func() {})
		return list, nil
	}
}

// methods change nothing in place, as in transformers' immutable sandbox.
var methods = exec.Methods{
	Str: exec.NewMethodSet(pick(builtins.Methods.Str.Get, "capitalize count endswith find isalnum isalpha isdigit "+
		"islower isspace isupper lower partition removeprefix removesuffix rfind rpartition rsplit splitlines "+
		"startswith title upper", map[string]exec.Method[string]{
		"strip":  stripMethod(strings.TrimFunc),
		"lstrip": stripMethod(strings.TrimLeftFunc),
		"rstrip": stripMethod(strings.TrimRightFunc),
		"split": func(self string, _ *exec.Value, arguments *exec.VarArgs) (any, error) {
			limit := arguments.GetKeywordArgument("maxsplit", -1)
			if len(arguments.Args) > 1 {
				limit = arguments.Args[1]
			}
			switch separator := arguments.First(); {
			case separator.IsString() && limit.Integer() >= 0:
				return strings.SplitN(self, separator.String(), limit.Integer()+1), nil
			case separator.IsString():
				return strings.Split(self, separator.String()), nil
			case limit.Integer() >= 0:
				return nil, errors.New("maxsplit without a separator is not supported")
			}
			return strings.FieldsFunc(self, IsSpace), nil
		},
		"replace": func(self string, _ *exec.Value, arguments *exec.VarArgs) (any, error) {
			count := -1
			switch len(arguments.Args) {
			case 2:
			case 3:
				count = arguments.Args[2].Integer()
			default:
				return nil, errors.New("replace takes old, new and an optional count")
			}
			old, replacement := arguments.Args[0].String(), arguments.Args[1].String()
			checkProduct(strings.Count(self, old), len(replacement))
			return strings.Replace(self, old, replacement, count), nil
		},
		"join": func(self string, _ *exec.Value, arguments *exec.VarArgs) (any, error) {
			checkProduct(arguments.First().Len(), len(self))
			var items []string
			arguments.First().Iterate(func(_, _ int, item, _ *exec.Value) bool {
				items = append(items, item.String())
				return true
			}, func() {})
			return strings.Join(items, self), nil
		},
	})),
	Dict: exec.NewMethodSet(pick(builtins.Methods.Dict.Get, "get", map[string]exec.Method[map[string]any]{
		"keys":   dictMethod(func(key, _ *exec.Value) any { return key.Interface() }),
		"values": dictMethod(func(_, value *exec.Value) any { return value.Interface() }),
		"items":  dictMethod(func(key, value *exec.Value) any { return []any{key.Interface(), value.Interface()} }),
	})),
	List:  exec.NewMethodSet[[]any](nil),
	Bool:  exec.NewMethodSet[bool](nil),
	Int:   exec.NewMethodSet[int](nil),
	Float: exec.NewMethodSet[float64](nil),
}

func typeTest(holds func(*exec.Value) bool) exec.TestFunction {
	return func(_ *exec.Context, in *exec.Value, _ *exec.VarArgs) (bool, error) { return holds(in), nil }
}

var tests = exec.NewTestSet(map[string]exec.TestFunction{}).Update(builtins.Tests).Update(
	exec.NewTestSet(map[string]exec.TestFunction{
		"true":     typeTest(func(v *exec.Value) bool { return v.IsBool() && v.Bool() }),
		"false":    typeTest(func(v *exec.Value) bool { return v.IsBool() && !v.Bool() }),
		"sequence": typeTest((*exec.Value).IsIterable),
	}))

var functions = pick(builtins.GlobalFunctions.Get, "dict namespace", map[string]any{
	"none":  nil,
	"range": rangeList,
	"raise_exception": func(arguments *exec.VarArgs) *exec.Value {
		panic(abort{&Exception{brief(errors.New(arguments.First().String())).Error()}})
	},
	"strftime_now": func(e *exec.Evaluator, arguments *exec.VarArgs) (string, error) {
		return strftime(runOf(e.Environment).Now, arguments.First().String())
	},
})

// rangeList replaces gonja's range, which leaks a goroutine unless read to its end.
func rangeList(arguments *exec.VarArgs) ([]int, error) {
	bounds := []int{0, 0, 1} // start, stop, step
	given := arguments.Args
	if len(given) == 1 {
		given = []*exec.Value{exec.AsValue(0), given[0]}
	}
	for i, argument := range given {
		if i >= len(bounds) || !argument.IsInteger() {
			return nil, errors.New("range takes one to three integers")
		}
		bounds[i] = argument.Integer()
	}
	stop, step := bounds[1], bounds[2]
	list := []int{}
	for i := bounds[0]; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if list = append(list, i); len(list) > maxRange {
			panic(abort{fmt.Errorf("%w: a range has more than %d items", ErrLimit, maxRange)})
		}
	}
	return list, nil
}
