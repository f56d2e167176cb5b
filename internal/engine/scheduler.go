package engine

import (
	"math"
	"slices"

	"bora/internal/device"
)

// Limits are the sizes that a model's runner was prepared for.
type Limits struct {
	// Rows bounds a step. It must exceed Outputs, so that prompts always advance.
	Rows int
	// Outputs bounds a step's outputs, and with them the running sequences.
	Outputs int
	// Pages is the size of the KV pool: at least PagesForContext of the longest sequence.
	Pages int
	// HostPages is the size of the prefix cache's host tier, or 0.
	HostPages int
	// Adapters is the number of adapters that the runner holds at once.
	Adapters int
	// Levels, from the function of that name, are the sizes at which steps are
	// held. Without any, prompts may fill every step.
	Levels []int
}

// PagesForContext is the smallest pool in which a sequence of the given length
// can run. The extra page is its copy of the prompt's last one.
func PagesForContext(tokens int) int { return device.PagesFor(tokens) + 1 }

// scheduler decides who runs. It holds no tensors: it turns jobs, page ids and a
// budget of rows into batches.
//
// Jobs get rows, outputs and pages in the order of precedes, and take pages only from
// those behind them, so the first always advances.
type scheduler struct {
	limits      Limits
	pool        *pagePool
	prefixCache bool
	// running is in the order of precedes, and waiting in order of due.
	running, waiting []*job
	slots            []slot
	// steps counts those planned, and is the scheduler's clock.
	steps int
	// owed counts the steps that large jobs have gone without, less those that they have had
	// since. From when it reaches patience until it is paid off, no job yields.
	owed     int
	repaying bool

	// restoredTokens are those of cachedTokens that came from the host.
	promptTokens, cachedTokens, restoredTokens, preemptions int64
}

func newScheduler(limits Limits, prefixCache bool) *scheduler {
	pool := newPagePool(limits.Pages)
	pool.host.size = limits.HostPages
	return &scheduler{limits: limits, pool: pool, prefixCache: prefixCache, slots: make([]slot, limits.Adapters)}
}

// finish frees a sequence's pages, and after the last sequence its job's. A step
// in flight may still write them, but it runs before any step that reuses them.
func (s *scheduler) finish(seq *sequence) {
	if seq.finished {
		return
	}
	seq.finished = true
	s.dropSequence(seq)
	j := seq.job
	if j.live--; j.live == 0 {
		s.dropPrompt(j)
		isThisJob := func(other *job) bool { return other == j }
		s.running = slices.DeleteFunc(s.running, isThisJob)
		s.waiting = slices.DeleteFunc(s.waiting, isThisJob)
	}
}

func (s *scheduler) cancel(j *job) {
	for i := range j.sequences {
		s.finish(&j.sequences[i])
	}
}

// rewind takes a running sequence back to its first tokens, to sample the next again.
func (s *scheduler) rewind(seq *sequence, tokens int) {
	seq.rewinds++
	seq.tokens, seq.length, seq.computed = seq.tokens[:tokens], tokens, min(seq.computed, max(tokens-1, 0))
	if seq.guided != nil && tokens < seq.guided.freeFrom {
		seq.guided.freeFrom = math.MaxInt
	}
	j := seq.job
	kept := min(len(seq.pages), j.ownPages(tokens))
	// A page from the cache is never written again, so its tokens are computed into another.
	if next := (len(j.prompt)+seq.computed)/pageTokens - j.fullPages(); next < len(seq.cached) {
		kept, seq.cached = min(kept, next), seq.cached[:next]
		seq.computed = max((j.fullPages()+kept)*pageTokens-len(j.prompt), 0)
	}
	s.pool.release(seq.pages[kept:])
	seq.pages = seq.pages[:kept]
	// A first token comes from the prompt's last row. If the cache has that row's page, the job
	// starts again, with the rest of its prompt from the cache.
	if tokens == 0 && j.promptDone() {
		if j.computed--; s.pool.pages[j.pages[len(j.pages)-1]].cached != nil {
			s.requeue(j)
		}
	}
}

// requeue frees all that a running job holds, and has it wait again.
func (s *scheduler) requeue(j *job) {
	for i := range j.sequences {
		s.preempt(&j.sequences[i])
	}
	s.dropPrompt(j)
	s.running = slices.DeleteFunc(s.running, func(other *job) bool { return other == j })
	s.enqueue(j)
}

// preempt takes a sequence's pages, which it may find in the prefix cache when it goes on.
func (s *scheduler) preempt(seq *sequence) {
	s.publishReply(seq)
	s.dropSequence(seq)
}

func (s *scheduler) dropSequence(seq *sequence) {
	s.pool.release(seq.pages)
	seq.pages, seq.computed = seq.pages[:0], 0
}

func (s *scheduler) dropPrompt(j *job) {
	s.pool.release(j.pages)
	s.releaseSlot(j)
	j.pages, j.computed = j.pages[:0], 0
}

// reserve gives a sequence the pages for all its tokens, preempting those behind it
// as far as needed. It reports whether the sequence can run.
func (s *scheduler) reserve(seq *sequence) bool {
	count := seq.job.ownPages(seq.length)
	for count-len(seq.pages) > s.pool.available() {
		if !s.preemptBehind(seq) && !s.preemptPaused(seq.job) {
			return false
		}
	}
	if len(seq.pages) == 0 {
		s.resume(seq)
	}
	seq.pages = s.pool.extend(seq.pages, count)
	return s.pool.usable(seq.pages)
}

// preemptBehind frees the last sequence that holds pages or, if the last job has none,
// that job's prompt, unless seq comes later. Both go on from what the prefix
// cache has kept of them, and recompute the rest from their tokens.
func (s *scheduler) preemptBehind(seq *sequence) bool {
	last := s.running[len(s.running)-1]
	for i := len(last.sequences) - 1; i >= 0; i-- {
		victim := &last.sequences[i]
		if victim == seq {
			return false
		}
		if len(victim.pages) > 0 {
			s.preempt(victim)
			s.preemptions++
			return true
		}
	}
	s.requeue(last)
	s.preemptions++
	return true
}

// preemptPaused frees a sequence that waits at a cut, which the job's others must reach too.
func (s *scheduler) preemptPaused(j *job) bool {
	for i := range j.sequences {
		if victim := &j.sequences[i]; len(victim.tokens) >= j.pause && len(victim.pages) > 0 {
			s.preempt(victim)
			s.preemptions++
			return true
		}
	}
	return false
}

// publish offers the prefix cache the prompt pages that planned steps fill.
func (s *scheduler) publish(j *job) {
	for ; s.prefixCache && j.published < j.computed/pageTokens; j.published++ {
		j.prefix = s.pool.publish(j.pages[j.published], j.scope, j.prefix, j.prompt[j.published*pageTokens:]).prefix
	}
}
