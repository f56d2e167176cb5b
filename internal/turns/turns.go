// Package turns keeps what requests compile, such as schemas and DRY's breakers, from taking all
// the cores. It is safe for concurrent use.
package turns

import (
	"context"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"

	"bora/internal/budget"
	"bora/internal/grammar/quota"
)

// queue is where compilations of about one length take turns.
type queue struct {
	slots *semaphore.Weighted
	// patience is how long one may keep its slot. The last queue's has no end.
	patience time.Duration
	// scratchBytes are charged to its request meanwhile.
	scratchBytes int
}

// queues are in the order in which a compilation goes through them. Its cost shows only in the
// doing, so one that outlasts a queue's patience moves to the next, and starts again if it has to
// wait there. A burst of slow schemas then takes few cores and little memory, and a usual schema
// does not wait for them to finish.
type queues []queue

func newQueues(slots int64) queues {
	return queues{
		{semaphore.NewWeighted(slots), 2 * time.Millisecond, 0},
		{semaphore.NewWeighted(slots), 30 * time.Millisecond, 0},
		{semaphore.NewWeighted(slots), 0, 2 * quota.MaxBytes},
	}
}

// compilers serves all models, since they share the cores.
var compilers = newQueues(int64(min(1+runtime.GOMAXPROCS(0)/8, 4)))

// Take calls work when it is its turn, and again if it had to give way. work must poll its context's
// Err from its own goroutine, and return any error that it gets.
func Take(ctx context.Context, work func(context.Context) error) error {
	return compilers.run(ctx, work)
}

var errNoSlot = errors.New("the next queue has no free slot")

func (all queues) run(ctx context.Context, work func(context.Context) error) error {
	for t := (&turn{Context: ctx, queues: all}); ; t.queues = t.queues[1:] {
		if err := t.queues[0].slots.Acquire(ctx, 1); err != nil {
			return err
		}
		if err := t.run(work); !errors.Is(err, errNoSlot) {
			return err
		}
	}
}

// turn is the context of work that holds a slot in the first of queues. It reads the clock when it
// is polled, since a timer would wait some 10 ms for the very core that the work keeps busy.
type turn struct {
	context.Context
	queues  queues
	began   time.Time
	scratch budget.Share
}

func (t *turn) run(work func(context.Context) error) error {
	defer func() {
		t.scratch.Release(t.Context)
		t.queues[0].slots.Release(1)
	}()
	if err := t.begin(); err != nil {
		return err
	}
	return work(t)
}

func (t *turn) begin() error {
	t.began = time.Now()
	return t.scratch.Resize(t.Context, t.queues[0].scratchBytes)
}

func (t *turn) Err() error {
	if err := t.Context.Err(); err != nil || len(t.queues) == 1 || time.Since(t.began) < t.queues[0].patience {
		return err
	}
	if !t.queues[1].slots.TryAcquire(1) {
		return errNoSlot
	}
	t.queues[0].slots.Release(1)
	t.queues = t.queues[1:]
	return t.begin()
}
