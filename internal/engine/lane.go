package engine

import (
	"cmp"
	"fmt"
	"time"

	"bora/internal/device"
)

// Lane is one model's queue, scheduler and steps.
type Lane struct {
	engine    *Engine
	model     Model
	scheduler *scheduler
	overlap   bool
	shared    shared

	next, previous *step
	// inFlight says that previous has been submitted and not yet waited for.
	inFlight bool
	// notify lists the jobs that the last step had news for.
	notify []*job
	// guideWait is the least time that a step waits for its Guides.
	guideWait time.Duration
	maskings  []device.Masking

	generatedTokens int64
}

func newLane(model Model, prefixCache, overlap bool) *Lane {
	return &Lane{
		model:     model,
		scheduler: newScheduler(model.Limits, prefixCache),
		overlap:   overlap,
		guideWait: leastGuideWait,
		next:      newStep(model.Limits),
		previous:  newStep(model.Limits),
	}
}

// advance submits the next step and collects one: with overlap the step before
// it, and otherwise the same. A step with Guides is held until the tokens before it are
// known. It reports whether there was anything to do.
func (l *Lane) advance() (bool, error) {
	planned, err := l.plan()
	if err != nil {
		return false, err
	}
	if planned {
		if err := l.submit(l.next); err != nil {
			return false, err
		}
	}
	busy := planned || l.inFlight
	if l.inFlight {
		if err := l.collect(l.previous); err != nil {
			return false, err
		}
	}
	if planned && l.next.batch.Held {
		if err := l.applyMasks(l.next, max(l.guideWait, time.Since(l.scheduler.pool.now)/2)); err != nil {
			return false, err
		}
	}
	if planned && !l.overlap {
		return true, l.collect(l.next)
	}
	l.next, l.previous, l.inFlight = l.previous, l.next, planned
	return busy, nil
}

// plan fills the next step, and starts the copies that the scheduler has asked for on the way.
func (l *Lane) plan() (planned bool, err error) {
	pool := l.scheduler.pool
	pool.now = time.Now()
	host, tier := l.model.Host, &pool.host
	if host != nil {
		tier.ready = host.Grow(pool.hostPagesWanted())
		if tier.finished, err = host.Finished(); err != nil {
			return false, err
		}
	}
	planned = l.scheduler.plan(l.next)
	if len(tier.next) > 0 {
		err = host.Start(tier.next)
		tier.next, tier.started = tier.next[:0], tier.started+1
	}
	return planned, err
}

func (l *Lane) submit(p *step) error {
	for _, j := range l.scheduler.running {
		if j.started.IsZero() && !j.inTransit {
			j.started = time.Now()
		}
	}
	for i, t := range p.targets {
		t.job.reader.describe(&p.batch.Outputs[i], t.sequence)
	}
	if err := l.scheduler.loadAdapters(); err != nil {
		return fmt.Errorf("loading an adapter: %w", err)
	}
	return l.model.Runner.Submit(&p.batch)
}

func (l *Lane) collect(p *step) error {
	samples, err := l.model.Runner.Wait()
	if err != nil {
		return err
	}
	if len(samples) != len(p.targets) {
		return fmt.Errorf("the device returned %d samples for %d outputs", len(samples), len(p.targets))
	}
	collected := time.Now()
	for i, t := range p.targets {
		if t.current() {
			t.job.reader.take(l, t, samples[i], collected)
		}
	}
	return nil
}

// settle follows a change to a job's results, which failed unless err is nil.
func (l *Lane) settle(j *job, err error) {
	if err != nil {
		l.scheduler.cancel(j)
	}
	if j.streaming || j.live == 0 {
		l.notify = append(l.notify, j)
	}
}

func (l *Lane) notifyCallers() {
	for _, j := range l.notify {
		j.ended.Store(j.live == 0)
		signal(j.news)
	}
	clear(l.notify)
	l.notify = l.notify[:0]
}

func (l *Lane) stats() Stats {
	s := l.scheduler
	lastUsed := func(c *cachedPage) time.Time {
		if c == nil {
			return time.Time{}
		}
		return c.lastUsed
	}
	return Stats{
		Name: l.model.Name, Running: len(s.running), Waiting: len(s.waiting),
		PagesInUse: s.pool.inUse(), Pages: s.pool.size(),
		PromptTokens: s.promptTokens, CachedTokens: s.cachedTokens, GeneratedTokens: l.generatedTokens,
		Preemptions: s.preemptions, Steps: int64(s.steps),
		HostPagesInUse: s.pool.host.inUse(), HostPages: s.limits.HostPages, RestoredTokens: s.restoredTokens,
		OldestOnDevice: lastUsed(cmp.Or(oldest(&s.pool.saved), oldest(&s.pool.unsaved))), OldestOnHost: lastUsed(oldest(&s.pool.host.idle)),
	}
}
