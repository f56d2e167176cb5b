package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"bora/internal/device"
)

// lane is one model's queue, scheduler and steps.
type lane struct {
	model     Model
	scheduler *scheduler
	overlap   bool

	// inbox is shared with the callers, under the engine's lock.
	inbox struct {
		arrivals []*job
		orders   []func(*scheduler)
		waiting  int
	}

	next, previous *step
	// inFlight says that previous has been submitted and not yet waited for.
	inFlight bool
	// notify lists the calls that the last step had news for.
	notify []*call

	generatedTokens int64
}

func newLane(model Model, prefixCache, overlap bool) *lane {
	return &lane{
		model:     model,
		scheduler: newScheduler(model.Limits, prefixCache),
		overlap:   overlap,
		next:      newStep(model.Limits),
		previous:  newStep(model.Limits),
	}
}

// checkFits refuses a job that could not run even alone, and so would wait for ever.
func (l *lane) checkFits(j *job) error {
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

func (l *lane) readInbox() {
	for _, j := range l.inbox.arrivals {
		l.scheduler.add(j)
	}
	for _, order := range l.inbox.orders {
		order(l.scheduler)
	}
	l.inbox.arrivals, l.inbox.orders = nil, nil
	l.inbox.waiting = len(l.scheduler.waiting)
}

// advance submits the next step and collects one: with overlap the step before
// it, and otherwise the same. It reports whether there was anything to do.
func (l *lane) advance() (bool, error) {
	planned, err := l.plan()
	if err != nil {
		return false, err
	}
	if planned {
		if err := l.submit(l.next); err != nil {
			return false, err
		}
	}
	if !l.overlap {
		if !planned {
			return false, nil
		}
		return true, l.collect(l.next)
	}
	wasInFlight := l.inFlight
	l.next, l.previous, l.inFlight = l.previous, l.next, planned
	if !wasInFlight {
		return planned, nil
	}
	return true, l.collect(l.next)
}

// plan fills the next step, and starts the copies that the scheduler has asked for on the way.
func (l *lane) plan() (planned bool, err error) {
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

func (l *lane) submit(p *step) error {
	for _, j := range l.scheduler.running {
		if j.call.started.IsZero() && !j.inTransit {
			j.call.started = time.Now()
		}
	}
	for i, t := range p.targets {
		switch output, request := &p.batch.Outputs[i], t.job.call.request; {
		case request == nil:
			output.Want = device.WantScores
		case t.sequence == nil:
			output.TopLogprobs = int32(request.PromptTopLogprobs)
		default:
			request.describeOutput(output, t.sequence)
		}
	}
	if err := l.scheduler.loadAdapters(); err != nil {
		return fmt.Errorf("loading an adapter: %w", err)
	}
	return l.model.Runner.Submit(&p.batch)
}

func (l *lane) collect(p *step) error {
	samples, err := l.model.Runner.Wait()
	if err != nil {
		return err
	}
	if len(samples) != len(p.targets) {
		return fmt.Errorf("the device returned %d samples for %d outputs", len(samples), len(p.targets))
	}
	collected := time.Now()
	for i, t := range p.targets {
		switch seq, c := t.sequence, t.job.call; {
		case t.job.live == 0 || seq != nil && (seq.finished || seq.rewinds != t.rewinds):
			// It ended or went back after this step was planned.
		case seq == nil:
			l.settle(t.job, c.addPromptLogprob(samples[i]))
		case c.request == nil:
			c.scores[seq.index] = slices.Clone(samples[i].Scores)
			l.scheduler.finish(seq)
			l.settle(t.job, nil)
		default:
			c.noteToken(collected)
			l.acceptToken(seq, samples[i])
		}
	}
	return nil
}

func (l *lane) acceptToken(seq *sequence, sample device.Sample) {
	j := seq.job
	seq.tokens = append(seq.tokens, sample.Token)
	if j.call.request.MaxTokens > 0 {
		l.generatedTokens++
	}
	finished, err := j.call.addToken(seq.index, sample, func(sample device.Sample) ([]device.Sample, bool) {
		return l.scheduler.censor(seq, j.call.request, sample)
	})
	if finished {
		l.scheduler.publishReply(seq)
		l.scheduler.finish(seq)
	}
	l.settle(j, err)
	if j.awaitsVerdict() {
		signal(j.call.atCut)
	}
}

// drop prunes a sequence, unless it has ended.
func (l *lane) drop(seq *sequence) {
	if !seq.finished {
		l.scheduler.finish(seq)
		l.settle(seq.job, seq.job.call.prune(seq.index))
	}
}

// settle follows a change to a job's results, which failed unless err is nil.
func (l *lane) settle(j *job, err error) {
	if err != nil {
		l.scheduler.cancel(j)
	}
	if j.call.streaming || j.live == 0 {
		l.notify = append(l.notify, j.call)
	}
}

func (l *lane) notifyCallers() {
	for _, c := range l.notify {
		signal(c.news)
	}
	clear(l.notify)
	l.notify = l.notify[:0]
}

func (l *lane) stats() Stats {
	s := l.scheduler
	lastUsed := func(c *cachedPage) time.Time {
		if c == nil {
			return time.Time{}
		}
		return c.lastUsed
	}
	return Stats{
		Running: len(s.running), Waiting: len(s.waiting),
		PagesInUse: s.pool.inUse(), Pages: s.pool.size(),
		PromptTokens: s.promptTokens, CachedTokens: s.cachedTokens, GeneratedTokens: l.generatedTokens,
		Preemptions: s.preemptions, Steps: int64(s.steps),
		HostPagesInUse: s.pool.host.inUse(), HostPages: s.limits.HostPages, RestoredTokens: s.restoredTokens,
		OldestOnDevice: lastUsed(cmp.Or(oldest(&s.pool.saved), oldest(&s.pool.unsaved))), OldestOnHost: lastUsed(oldest(&s.pool.host.idle)),
	}
}
