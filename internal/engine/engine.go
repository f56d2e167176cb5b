// Package engine batches requests onto a device: the scheduler, the KV pages,
// the prefix cache and the step loop. Each model has a Lane, and they take turns.
//
// One goroutine, locked to its thread, calls Run and owns the device. It never
// waits for a client. Any goroutine may call the other methods.
package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	// Name is that of its lane.
	Name   string
	Runner device.Runner
	// Host is nil unless Limits has HostPages.
	Host   device.HostPool
	Limits Limits
}

// Config describes an Engine.
type Config struct {
	Models []Model
	// MaxQueue bounds the requests that wait in all lanes together.
	MaxQueue int
	// Overlap plans each step while the device runs the one before. A
	// sequence that stops then costs one more token, which is dropped.
	Overlap       bool
	NoPrefixCache bool
	// StepTimeout, unless 0, stops the engine when the device takes longer over a step.
	StepTimeout time.Duration
}

// Stats are the gauges and running totals of a lane.
type Stats struct {
	Name             string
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
	config Config
	lanes  []*Lane

	// mu guards what each lane shares with its callers.
	mu sync.Mutex
	// wake tells an idle loop that an inbox has changed.
	wake chan struct{}

	life context.Context
	stop context.CancelCauseFunc
}

// New returns an engine that accepts requests at once, and serves them in Run.
func New(config Config) *Engine {
	e := &Engine{config: config, wake: make(chan struct{}, 1)}
	e.life, e.stop = context.WithCancelCause(context.Background())
	for _, model := range config.Models {
		l := newLane(model, !config.NoPrefixCache, config.Overlap)
		l.engine, l.shared.stats = e, l.stats()
		e.lanes = append(e.lanes, l)
	}
	return e
}

// Lane returns the lane of one of the Config's models.
func (e *Engine) Lane(name string) *Lane {
	return e.lanes[slices.IndexFunc(e.lanes, func(l *Lane) bool { return l.model.Name == name })]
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

// turn advances each lane by a step, and reports whether any had work.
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
		l.shared.stats = l.stats()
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

// Stats returns each lane's figures as of its last step, in the order of the Config's models.
func (e *Engine) Stats() (all []Stats) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range e.lanes {
		stats := l.shared.stats
		stats.Waiting = l.backlog()
		stats.PromptTokens -= l.shared.excluded.PromptTokens
		stats.GeneratedTokens -= l.shared.excluded.GeneratedTokens
		all = append(all, stats)
	}
	return all
}

// ExcludeWarmUp keeps the tokens so far out of Stats.
func (e *Engine) ExcludeWarmUp() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range e.lanes {
		l.shared.excluded = l.shared.stats
	}
}

// checkRoom counts every lane's backlog, since a new request will need them all.
func (e *Engine) checkRoom() error {
	waiting := 0
	for _, l := range e.lanes {
		waiting += l.backlog()
	}
	if waiting >= e.config.MaxQueue {
		return fmt.Errorf("%w: %d requests are waiting", ErrQueueFull, waiting)
	}
	return nil
}

// signal leaves a token in a channel of capacity 1, and never blocks.
func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
