package engine

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/device"
)

// A step waits for its Guides for half as long as it has taken so far, and at least this long.
// With overlap the device is still busy meanwhile.
const leastGuideWait = 5 * time.Millisecond

var errAbandoned = errors.New("nobody waits for the reply any more")

// guided is the state of a sequence that has a Guide.
type guided struct {
	guide Guide
	// freeFrom is the place in the reply from which the Guide is no longer asked, or math.MaxInt.
	freeFrom int
	// late is the answer for the next token, if that came too late for its step.
	late *answer
}

// needsGuide is about the token that the sequence's latest output samples.
func (s *sequence) needsGuide() bool { return s.guided != nil && s.length <= s.guided.freeFrom }

// round collects the answers for a held step. Each request's are found by a goroutine of its own,
// so that a slow Guide is ahead of no other request's.
type round struct {
	masks device.Masks
	wait  time.Duration
	// used counts the masks that have been filled, and waitingFor the awaited inquiries that have not ended.
	used, waitingFor atomic.Int32
	done             chan struct{}

	// mu is held for reading while an answer is delivered. Once closed is set, the
	// step has gone on, and neither masks nor rulings may be written.
	mu      sync.RWMutex
	closed  bool
	rulings []ruling
}

// ruling is an answer whose mask has been given to the runner.
type ruling struct {
	device.Masking
	verdict Verdict
	err     error
}

// deadEnd says that no token is left, so that the output's sample counts for nothing.
func (r *ruling) deadEnd() bool { return r.verdict == Masked && r.Mask == 0 }

// inquiry is one request's part of a round.
type inquiry struct {
	generation *generation
	questions  []question
	// delivered counts the questions that were answered in time.
	delivered int
	// awaited says that the step waits for it.
	awaited bool
}

// scratchMasks keeps the masks that Guides write in the processor's cache.
var scratchMasks = sync.Pool{New: func() any { return new([2][]uint32) }}

// applyMasks resumes a held step. The step before it must have been collected, so that every
// reply is known. A sequence whose Guide is late sits the step out, and computes its row again.
func (l *Lane) applyMasks(p *step, wait time.Duration) error {
	p.rulings = slices.Grow(p.rulings, len(p.targets))[:len(p.targets)]
	r := &round{masks: l.model.Runner.Masks(), wait: wait, done: make(chan struct{}), rulings: p.rulings}
	inquiries := p.inquiries(r)
	if len(inquiries) > 0 {
		r.waitingFor.Store(1)
		for i := range inquiries {
			if in := &inquiries[i]; !in.generation.job.slowGuides {
				in.awaited = true
				r.waitingFor.Add(1)
			}
			go inquiries[i].run(l, r)
		}
		r.answered()
		select {
		case <-r.done:
		case <-time.After(wait):
		}
		r.mu.Lock()
		r.closed = true
		r.mu.Unlock()
	}
	for i := range inquiries {
		inquiries[i].generation.job.slowGuides = false
		for _, q := range inquiries[i].questions[inquiries[i].delivered:] {
			seq := p.targets[q.output].sequence
			seq.job.awaitsGuides = true
			l.scheduler.rewind(seq, len(seq.tokens))
		}
	}
	l.maskings = l.maskings[:0]
	for i, ruled := range p.rulings {
		if seq := p.targets[i].sequence; ruled.verdict == FreeFromNowOn {
			seq.guided.freeFrom = len(seq.tokens)
		}
		p.targets[i].ruling = &p.rulings[i]
		l.maskings = append(l.maskings, ruled.Masking)
	}
	return l.model.Runner.Resume(l.maskings)
}

// inquiries delivers the answers that were late for an earlier step, and returns what is left to ask.
func (p *step) inquiries(r *round) (all []inquiry) {
	questions, first := make([]question, 0, len(p.targets)), 0
	for i, t := range p.targets {
		seq := t.sequence
		if seq == nil || !t.current() || !seq.needsGuide() {
			continue
		}
		if late := seq.guided.late; late != nil {
			seq.guided.late = nil
			r.deliver(i, late, 0)
			continue
		}
		// A job's outputs are next to each other.
		if len(all) == 0 || all[len(all)-1].generation.job != t.job {
			all, first = append(all, inquiry{generation: t.job.reader.(*generation)}), len(questions)
		}
		questions = append(questions, question{i, seq.guided, slices.Clip(seq.tokens), p.batch.Outputs[i].Params.Bias})
		all[len(all)-1].questions = questions[first:]
	}
	return all
}

// deliver rules on an output, and returns its mask's number. That is same, unless same is 0.
func (r *round) deliver(output int, a *answer, same int32) (mask int32) {
	if mask = same; mask == 0 && a.mask != nil {
		mask = r.used.Add(1)
		copy(r.masks.At(mask), a.mask)
	}
	r.rulings[output] = ruling{device.Masking{Mask: mask, Unbiased: a.unbiased}, a.verdict, a.err}
	return mask
}

// run asks a request's Guides in turn.
func (in *inquiry) run(l *Lane, r *round) {
	started := time.Now()
	g, words := in.generation, device.MaskWords(r.masks.Vocabulary)
	scratch := scratchMasks.Get().(*[2][]uint32)
	defer scratchMasks.Put(scratch)
	for i := range scratch {
		scratch[i] = slices.Grow(scratch[i][:0], words)[:words]
	}
	var (
		a        answer
		previous []uint32
		mask     int32
		late     []answer
	)
	for i := range in.questions {
		q := &in.questions[i]
		if a.err == nil && g.abandoned.Load() {
			a = answer{err: errAbandoned}
		} else if a.err == nil {
			a = q.ask(scratch[i%2], r.masks.Vocabulary, g.request.EndTokens)
		}
		// Candidates are often in the same state, such as inside a string, and then share an upload.
		if a.mask == nil || !sameMask(a.mask, previous) {
			mask = 0
		}
		previous = a.mask
		r.mu.RLock()
		if r.closed {
			late = append(late, answer{a.verdict, slices.Clone(a.mask), a.unbiased, a.err})
		} else {
			mask, in.delivered = r.deliver(q.output, &a, mask), i+1
		}
		r.mu.RUnlock()
	}
	if len(late) > 0 {
		slow := time.Since(started) > r.wait
		l.order(func() {
			for i, q := range in.questions[in.delivered:] {
				q.state.late = &late[i]
			}
			g.job.awaitsGuides, g.job.slowGuides = false, slow
		})
	}
	if in.awaited {
		r.answered()
	}
}

func (r *round) answered() {
	if r.waitingFor.Add(-1) == 0 {
		close(r.done)
	}
}
