package jinja

import (
	"context"
	"errors"
	"fmt"
	"time"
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

// depth counts the levels of a recursion.
type depth int

func (d *depth) enter() {
	if *d++; *d > maxDepth {
		panic(failure{errTooDeep})
	}
}

func (d *depth) leave() { *d-- }

// run is the state of one Render.
type run struct {
	Options
	depth
	output    *builder
	line      int
	workBytes int
	// unclocked is about how many bytes were read since the last look at the clock.
	unclocked int
}

// tick accounts for a step that reads so many bytes.
func (r *run) tick(bytes int) {
	const stepBytes, bytesPerLook = 256, 1 << 16
	if r.unclocked += stepBytes + bytes; r.unclocked < bytesPerLook {
		return
	}
	if r.unclocked = 0; time.Until(r.Deadline) < 0 {
		panic(failure{errTooSlow})
	}
	select {
	case <-r.Done:
		panic(failure{context.Canceled})
	default:
	}
}

// made accounts for a new value, but not for the values that it holds.
func (r *run) made(value any) any {
	bytes := sizeOf(value)
	if r.workBytes += bytes; r.workBytes > maxWorkBytes {
		panic(failure{errTooLarge})
	}
	r.tick(bytes)
	return value
}

func sizeOf(value any) int {
	switch v := value.(type) {
	case Text:
		return len(v.s) + len(v.marks)
	case longInteger:
		return len(v)
	case *Dict:
		return 2 * itemBytes * len(v.keys)
	}
	items, _ := sequence(value)
	return itemBytes * len(items)
}

// checkSize refuses a value of count pieces before it is made.
func checkSize(count, bytesEach int) {
	if bytesEach > 0 && count > maxValueBytes/bytesEach {
		panic(failure{errTooLarge})
	}
}

// capture returns what body writes.
func (r *run) capture(body statement, s *scope) Text {
	outer := r.output
	r.output = &builder{}
	body(s)
	text := r.output.text()
	r.output = outer
	r.made(text)
	return text
}

func (r *run) write(t Text) {
	r.workBytes += len(t.s) // a macro's unfinished output is no value yet
	r.made(nil)
	r.output.add(t)
}
