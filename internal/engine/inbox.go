package engine

import (
	"context"
	"errors"
	"fmt"
)

// Client says whose a request is.
type Client struct {
	// Tenant and CacheSalt keep its pages from requests that differ in either.
	Tenant, CacheSalt string
	// Siblings, if above 1, is the number of requests like it that one call has made.
	// They get the share of one.
	Siblings int
	// Admitted says that this is further work for a request that the engine has taken, such as
	// scoring its candidates. A full queue refuses new requests, and never this.
	Admitted bool
}

// shared is what a lane and its callers exchange, under the engine's lock.
type shared struct {
	arrivals []*job
	orders   []func()
	// stats are as of the last step, and excluded holds the totals that Stats leaves out.
	stats, excluded Stats
}

func (l *Lane) backlog() int { return l.shared.stats.Waiting + len(l.shared.arrivals) }

func (l *Lane) readInbox() {
	for _, j := range l.shared.arrivals {
		l.scheduler.add(j)
	}
	for _, order := range l.shared.orders {
		order()
	}
	l.shared.arrivals, l.shared.orders = nil, nil
	l.shared.stats.Waiting = len(l.scheduler.waiting)
}

// enqueue queues all of the jobs or none.
func (l *Lane) enqueue(client Client, jobs ...*job) error {
	for _, j := range jobs {
		if err := l.checkFits(j); err != nil {
			return err
		}
	}
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	if !client.Admitted {
		if err := l.engine.checkRoom(); err != nil {
			return err
		}
	}
	l.shared.arrivals = append(l.shared.arrivals, jobs...)
	signal(l.engine.wake)
	return nil
}

// checkFits refuses a job that could not run even alone, and so would wait for ever.
func (l *Lane) checkFits(j *job) error {
	limits := l.model.Limits
	if len(j.prompt) == 0 || j.live == 0 || j.live > limits.Outputs {
		return fmt.Errorf("a request needs a prompt and 1 to %d sequences, but has %d tokens and %d sequences", limits.Outputs, len(j.prompt), j.live)
	}
	if j.adapter != nil && limits.Adapters == 0 {
		return errors.New("the model has no room for adapters")
	}
	for i := range j.sequences {
		seq := &j.sequences[i]
		if stored := len(j.prompt) + seq.limit - 1; !seq.wantsStep() || PagesForContext(stored) > limits.Pages {
			return fmt.Errorf("a prompt of %d tokens with %d more cannot run in %d KV pages", len(j.prompt), seq.limit, limits.Pages)
		}
	}
	return nil
}

// withdraw frees what the jobs hold before the next step. A finished job holds nothing.
func (l *Lane) withdraw(jobs ...*job) {
	l.order(func() {
		for _, j := range jobs {
			l.scheduler.cancel(j)
		}
	})
}

// order has the loop do something before it plans the lane's next step.
func (l *Lane) order(do func()) {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	l.shared.orders = append(l.shared.orders, do)
	signal(l.engine.wake)
}

// await blocks until the loop has news of a job.
func (l *Lane) await(ctx context.Context, j *job) error {
	select {
	case <-j.news:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.engine.life.Done():
		return l.engine.Err()
	}
}
