// Package quota bounds the time and memory of one compilation, and lets deeply recursive code
// refuse its input without passing an error up through every call. A Meter belongs to one
// goroutine.
package quota

import (
	"context"
	"fmt"
)

const (
	// MaxWork is in units of some 10 ns, or of some 10 bytes that are allocated for a while.
	MaxWork = 20_000_000
	// MaxBytes bounds what the compiled result keeps.
	MaxBytes = 16 << 20

	workBetweenPolls = 1 << 16
)

// Refusal says why the input is refused.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// abort is the only panic that Catch recovers.
type abort struct{ err error }

// Refuse ends the nearest Catch with a Refusal.
func Refuse(format string, args ...any) {
	Abort(Refusal(fmt.Sprintf(format, args...)))
}

// Abort ends the nearest Catch with err.
func Abort(err error) { panic(abort{err}) }

// Catch runs compile, and returns the Refusal or the context's error that ended it.
func Catch(compile func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abort:
			err = cause.err
		default:
			panic(cause)
		}
	}()
	compile()
	return nil
}

// Meter counts work and memory. Its methods may only be called under Catch.
type Meter struct {
	ctx                   context.Context
	work, nextPoll, bytes int
}

// NewMeter returns a Meter that also ends the compilation when ctx is done.
func NewMeter(ctx context.Context) *Meter { return &Meter{ctx: ctx} }

// Spend counts work that is about to be done.
func (m *Meter) Spend(units int) {
	if m.work += units; m.work >= m.nextPoll {
		m.poll()
	}
}

func (m *Meter) poll() {
	if err := m.ctx.Err(); err != nil {
		Abort(err)
	}
	if m.work > MaxWork {
		Refuse("is too complex: compiling it passes the limit of work")
	}
	m.nextPoll = m.work + workBetweenPolls
}

// Hold counts memory that the result is about to keep.
func (m *Meter) Hold(bytes int) {
	if m.bytes += bytes; m.bytes > MaxBytes {
		Refuse("is too complex: compiled, it passes the limit of %d MiB", MaxBytes>>20)
	}
	m.Spend(bytes / 8)
}

// Bytes is the sum of what Hold has counted.
func (m *Meter) Bytes() int { return m.bytes }
