package engine

import (
	"cmp"
	"slices"

	"bora/internal/device"
)

const (
	// lookahead bounds the steps that admission plans for. A longer reply is admitted
	// on the bet that most end well before their limit.
	lookahead = 256
	// A job is large if it and its siblings want more than these parts of the pool or of the outputs.
	largePartOfPages, largePartOfOutputs = 8, 4
	// patience is how many steps large jobs go without before they stop yielding.
	patience = 256
	// A job whose pages come from the host misses the step in flight and the next, and so is
	// admitted that many steps before there are rows for it.
	transitSteps = device.MaxInFlight
)

// add makes a job due after the steps that its prompt could take, so shorter prompts
// pass it, but only for that long.
func (s *scheduler) add(j *job) {
	j.due = s.steps + len(j.prompt)*j.siblings/MinPromptRows
	s.enqueue(j)
}

func (s *scheduler) enqueue(j *job) {
	s.weigh(j)
	place := len(s.waiting)
	// A job that has run goes back ahead of its equals.
	for place > 0 && (s.waiting[place-1].due > j.due || j.everAdmitted && s.waiting[place-1].due == j.due) {
		place--
	}
	s.waiting = slices.Insert(s.waiting, place, j)
}

// weigh decides whether a job is large, as it stands now.
func (s *scheduler) weigh(j *job) {
	pages := j.footprint(lookahead)
	j.large = pages*j.siblings > s.limits.Pages/largePartOfPages || j.live*j.siblings > s.limits.Outputs/largePartOfOutputs
}

// yields says that a job gets only what the others leave.
func (s *scheduler) yields(j *job) bool { return j.large && !s.repaying }

func (s *scheduler) precedes(a, b *job) int {
	switch {
	case s.yields(a) == s.yields(b):
		return cmp.Compare(a.due, b.due)
	case s.yields(a):
		return 1
	}
	return -1
}

// age keeps the large jobs' account after a step has been planned.
func (s *scheduler) age(p *step) {
	s.steps++
	isLarge := func(j *job) bool { return j.large }
	switch {
	case slices.ContainsFunc(p.targets, func(t target) bool { return t.job.large }):
		s.owed = max(s.owed-1, 0)
	case !slices.ContainsFunc(s.running, isLarge) && !slices.ContainsFunc(s.waiting, isLarge):
		s.owed = 0
	case !p.advancesLarge:
		s.owed = min(s.owed+1, patience)
	}
	s.repaying = s.owed == patience || s.repaying && s.owed > 0
}

// admit starts waiting jobs for as long as a step of so many prompt rows has any left for them.
func (s *scheduler) admit(promptRows int) {
	for _, j := range s.running {
		s.weigh(j)
		j.inTransit = j.inTransit && !s.pool.usable(j.pages)
	}
	slices.SortStableFunc(s.running, s.precedes)
	for {
		first := s.nextWaiting(func(*job) bool { return true })
		if first < 0 {
			return
		}
		if s.tryToStart(first, promptRows, true) {
			continue
		}
		// What passes a large job must leave it room, unless it waits for another large one.
		next := s.nextWaiting(func(j *job) bool { return !s.yields(j) })
		if next <= first || !s.tryToStart(next, promptRows, slices.ContainsFunc(s.running, s.yields)) {
			return
		}
	}
}

// nextWaiting returns the place of the first waiting job that is wanted and has a slot to run
// in, or -1. Behind one that is overdue for want of a slot only the base runs, so that the
// slots drain.
func (s *scheduler) nextWaiting(wanted func(*job) bool) int {
	draining := false
	return slices.IndexFunc(s.waiting, func(j *job) bool {
		if s.slotFor(j) < 0 {
			draining = draining || s.steps >= j.due+longestSpread
			return false
		}
		return wanted(j) && (j.adapter == nil || !draining)
	})
}

// demand is what some jobs may want of the pool, beyond what they hold, and of the outputs.
type demand struct{ pages, outputs int }

// tryToStart admits a waiting job, if it fits beside what the running ones may need until
// it ends. So a short request need not wait for a long one. Unless mayFill, it may not
// take the jobs that do not yield past half of the pool or of the outputs.
func (s *scheduler) tryToStart(index, promptRows int, mayFill bool) bool {
	j := s.waiting[index]
	place, rowsNow, rowsSoon := 0, promptRows, (1+transitSteps)*promptRows
	for ; place < len(s.running) && s.precedes(s.running[place], j) <= 0; place++ {
		ahead := s.running[place]
		if ahead.awaitsGuides {
			continue
		}
		if rowsSoon -= len(ahead.prompt) - ahead.computed; !ahead.inTransit {
			rowsNow -= len(ahead.prompt) - ahead.computed
		}
	}
	if rowsSoon <= 0 || rowsNow <= 0 && s.limits.HostPages == 0 {
		return false
	}
	matched := s.pool.index.match(j.scope, 0, j.reusable())
	if rowsNow <= 0 && (len(matched) == 0 || matched[len(matched)-1].page != noPage) {
		return false
	}
	steps := min(len(j.prompt)/(s.limits.Rows-s.limits.Outputs)+j.remainingTokens(), lookahead)
	all, firm := demand{j.growth(steps), j.live}, demand{j.footprint(steps), j.live}
	largeRuns := false
	for _, other := range s.running {
		all = demand{all.pages + other.growth(steps), all.outputs + other.live}
		if largeRuns = largeRuns || other.large; !s.yields(other) {
			firm = demand{firm.pages + other.footprint(steps), firm.outputs + other.live}
		}
	}
	lacking := func() int { return device.PagesFor(len(j.prompt)) - s.pool.held(matched) }
	free := s.pool.available() - lacking()
	switch {
	case len(s.running) == 0:
	case mayFill && all.pages <= free && all.outputs <= s.limits.Outputs:
	case j.large && !largeRuns && all.pages-j.growth(steps) < free && all.outputs-j.live < s.limits.Outputs:
		// Its candidates will run in waves.
	case !j.large && firm.pages <= s.limits.Pages/2 && firm.outputs <= s.limits.Outputs/2:
		// The jobs that yield hold whatever it lacks.
	default:
		return false
	}

	s.waiting = slices.Delete(s.waiting, index, index+1)
	s.running = slices.Insert(s.running, place, j)
	s.takeSlot(j)
	for lacking() > s.pool.available() {
		s.preemptBehind(nil)
	}
	pages, restored := s.pool.acquire(j.pages, matched)
	j.pages = s.pool.extend(pages, device.PagesFor(len(j.prompt)))
	j.computed, j.published, j.prefix, j.inTransit = len(matched)*pageTokens, len(matched), 0, !s.pool.usable(j.pages)
	if len(matched) > 0 {
		j.prefix = matched[len(matched)-1].prefix
	}
	if !j.everAdmitted {
		j.everAdmitted, j.cachedTokens = true, j.computed
		s.promptTokens += int64(len(j.prompt))
		s.cachedTokens += int64(j.cachedTokens)
		s.restoredTokens += int64(restored * pageTokens)
	}
	return true
}
