package jinja

import (
	"errors"
	"fmt"
	"time"

	"github.com/nikolalohinski/gonja/v2/exec"
)

const (
	maxSourceBytes = 128 << 10
	// maxValueBytes bounds the output, and each value on the way to it.
	maxValueBytes = 32 << 20
	// maxWorkBytes bounds all the values of a run together.
	maxWorkBytes = 512 << 20
	// maxRange is that of Jinja's sandbox.
	maxRange = 100_000
	// maxDepth bounds the nesting of brackets, blocks, macro calls and values.
	maxDepth = 200
	// itemBytes is what one item of a list or dict counts for.
	itemBytes = 32
)

// ErrLimit is wrapped by the error of a template that goes too far.
var ErrLimit = errors.New("the chat template exceeds a limit")

var (
	errTooLarge = fmt.Errorf("%w: it makes too much text", ErrLimit)
	errTooDeep  = fmt.Errorf("%w: it nests deeper than %d", ErrLimit, maxDepth)
	errTooSlow  = fmt.Errorf("%w: it runs too long", ErrLimit)
)

// runKey names the variable that holds the *run. No template can spell it.
const runKey = "#run"

// run is the state of one Render.
type run struct {
	Options
	workBytes, depth int
}

func runOf(environment *exec.Environment) *run {
	value, _ := environment.Context.Get(runKey)
	return value.(*run)
}

// charge accounts for a value of the given size, and checks the clock.
func (r *run) charge(bytes int) {
	if r.workBytes += bytes; bytes > maxValueBytes || r.workBytes > maxWorkBytes {
		panic(abort{errTooLarge})
	}
	if time.Until(r.Deadline) < 0 {
		panic(abort{errTooSlow})
	}
}

func (r *run) charged(value *exec.Value) *exec.Value {
	r.charge(sizeOf(value, 0))
	return value
}

// checkProduct refuses a value of count pieces before it is made.
func checkProduct(count, bytesEach int) {
	if bytesEach > 0 && count > maxValueBytes/bytesEach {
		panic(abort{errTooLarge})
	}
}

// sizeOf counts a shared item as often as printing would write it.
func sizeOf(value *exec.Value, depth int) int {
	switch {
	case value == nil:
		return 0
	case depth > maxDepth:
		panic(abort{errTooDeep})
	case value.IsString():
		return len(value.String())
	case !value.IsList() && !value.IsDict():
		return 0
	}
	total := 0
	value.Iterate(func(_, _ int, key, item *exec.Value) bool {
		if total += itemBytes + sizeOf(key, depth+1) + sizeOf(item, depth+1); total > maxValueBytes {
			panic(abort{errTooLarge})
		}
		return true
	}, func() {})
	return total
}
