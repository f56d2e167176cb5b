// Package engine batches requests onto a device: the scheduler, the KV pages,
// the prefix cache and the step loop.
//
// One goroutine, locked to its thread, calls Run and owns the device. It never
// waits for a client. Any goroutine may call the other methods.
package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"bora/internal/device"
)

var (
	// ErrQueueFull is returned at once when Config.MaxQueue requests are waiting.
	ErrQueueFull = errors.New("the request queue is full")
	// ErrStopped is wrapped by the error of every request that the engine did not
	// live to finish.
	ErrStopped = errors.New("the engine has stopped")
)

// Model is a prepared runner with its pages allocated.
type Model struct {
	Runner device.Runner
	// Host is nil unless Limits has HostPages.
	Host   device.HostPool
	Limits Limits
}

// Config describes an Engine.
type Config struct {
	// Generator may be left out, if there is a Classifier.
	Generator Model
	// Classifier may be nil. It takes turns with the generator on the device.
	Classifier *Model
	// MaxQueue bounds the requests that wait for each model.
	MaxQueue int
	// Overlap plans each step while the device runs the one before. A
	// sequence that stops then costs one more token, which is dropped.
	Overlap       bool
	NoPrefixCache bool
	// StepTimeout, unless 0, stops the engine when the device takes longer over a step.
	StepTimeout time.Duration
}

// Stats are the gauges and running totals of the generator, or of a classifier alone.
type Stats struct {
	Running, Waiting int
	// PagesInUse leaves out pages that only the prefix cache holds.
	PagesInUse, Pages                           int
	PromptTokens, CachedTokens, GeneratedTokens int64
	Preemptions, Steps                          int64

	HostPagesInUse, HostPages int
	// RestoredTokens are those of CachedTokens that came from the host.
	RestoredTokens int64
	// These are when each tier's oldest idle page was last used, or zero if it has none.
	OldestOnDevice, OldestOnHost time.Time
}

// Engine runs the requests of many goroutines in shared steps.
type Engine struct {
	config                Config
	generator, classifier *lane
	lanes                 []*lane

	// mu guards each lane's inbox, stats and excluded.
	mu    sync.Mutex
	stats Stats
	// excluded holds the totals that Stats leaves out.
	excluded Stats
	// wake tells an idle loop that an inbox has changed.
	wake chan struct{}

	life context.Context
	stop context.CancelCauseFunc
}

// New returns an engine that accepts requests at once, and serves them in Run.
func New(config Config) *Engine {
	e := &Engine{config: config, wake: make(chan struct{}, 1)}
	e.life, e.stop = context.WithCancelCause(context.Background())
	addLane := func(model Model) *lane {
		e.lanes = append(e.lanes, newLane(model, !config.NoPrefixCache, config.Overlap))
		return e.lanes[len(e.lanes)-1]
	}
	if config.Generator.Runner != nil {
		e.generator = addLane(config.Generator)
	}
	if config.Classifier != nil {
		e.classifier = addLane(*config.Classifier)
	}
	e.stats = e.lanes[0].stats()
	return e
}

// Run serves requests until ctx ends, and then returns nil, or until the device
// fails. If the device hangs Run does too, but Stopped is still closed.
func (e *Engine) Run(ctx context.Context) error {
	defer e.stop(ErrStopped)
	for ctx.Err() == nil {
		busy, err := e.turn()
		if err != nil {
			e.stop(fmt.Errorf("%w: %w", ErrStopped, err))
		}
		if e.life.Err() != nil {
			return e.Err()
		}
		if !busy {
			select {
			case <-e.wake:
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// turn advances each model by a step, and reports whether any had work.
func (e *Engine) turn() (busy bool, err error) {
	if timeout := e.config.StepTimeout; timeout > 0 {
		watchdog := time.AfterFunc(timeout, func() {
			e.stop(fmt.Errorf("%w: the device has not finished a step in %v", ErrStopped, timeout))
		})
		defer watchdog.Stop()
	}
	for _, l := range e.lanes {
		e.mu.Lock()
		l.readInbox()
		e.mu.Unlock()

		advanced, err := l.advance()
		if err != nil {
			return false, err
		}
		busy = busy || advanced

		e.mu.Lock()
		l.inbox.waiting = len(l.scheduler.waiting)
		e.stats = e.lanes[0].stats()
		e.mu.Unlock()
		// After the gauges, so that a caller that has its reply sees its pages freed.
		l.notifyCallers()
	}
	// Only now, so that one model's transfer holds up no step of another's.
	for _, l := range e.lanes {
		if !busy && l.scheduler.pool.host.busy() {
			return true, l.model.Host.Wait()
		}
	}
	return busy, nil
}

// Stopped is closed once the engine serves no more requests.
func (e *Engine) Stopped() <-chan struct{} { return e.life.Done() }

// Err is nil while the engine serves, and afterwards says why it stopped.
func (e *Engine) Err() error { return context.Cause(e.life) }

// Stats returns the figures as of the last step.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := e.stats
	stats.Waiting += len(e.lanes[0].inbox.arrivals)
	stats.PromptTokens -= e.excluded.PromptTokens
	stats.GeneratedTokens -= e.excluded.GeneratedTokens
	return stats
}

// ExcludeWarmUp keeps the tokens so far out of Stats.
func (e *Engine) ExcludeWarmUp() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.excluded = e.stats
}

// submit queues all of the jobs or none.
func (e *Engine) submit(l *lane, jobs ...*job) error {
	for _, j := range jobs {
		if err := l.checkFits(j); err != nil {
			return err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l.inbox.waiting+len(l.inbox.arrivals) >= e.config.MaxQueue {
		return fmt.Errorf("%w: %d requests are waiting", ErrQueueFull, e.config.MaxQueue)
	}
	l.inbox.arrivals = append(l.inbox.arrivals, jobs...)
	signal(e.wake)
	return nil
}

// withdraw frees what the jobs hold before the next step. A finished job holds nothing.
func (e *Engine) withdraw(l *lane, jobs ...*job) {
	e.order(l, func(s *scheduler) {
		for _, j := range jobs {
			s.cancel(j)
		}
	})
}

// order has the loop do something before it plans the lane's next step.
func (e *Engine) order(l *lane, do func(*scheduler)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	l.inbox.orders = append(l.inbox.orders, do)
	signal(e.wake)
}

// await blocks until the loop has news for a call.
func (e *Engine) await(ctx context.Context, c *call) error {
	select {
	case <-c.news:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-e.life.Done():
		return e.Err()
	}
}

// signal leaves a token in a channel of capacity 1, and never blocks.
func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
