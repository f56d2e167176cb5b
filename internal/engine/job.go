package engine

import (
	"math"
	"sync/atomic"
	"time"
	"unique"

	"bora/internal/device"
)

// job is a request as the scheduler sees it: a prompt that is computed and
// stored once, and the sequences that continue it.
type job struct {
	// prompt is never empty.
	prompt    []int32
	sequences []sequence
	// live counts the sequences that have not finished.
	live   int
	reader reader
	// news is signalled when the job has ended and, if it is streaming, after each step.
	news      chan struct{}
	streaming bool
	ended     atomic.Bool
	// started is when its first step was submitted.
	started time.Time
	// siblings counts the jobs that one request has made, this one included.
	siblings int
	scope    scope
	// adapter is nil for the base model. While the job runs it is in slot, counted from 1.
	adapter *Adapter
	slot    int32
	// due is a step of the scheduler's, by which jobs are ordered.
	due   int
	large bool
	// pause is the length at which sequences wait for a cut's verdict.
	pause int
	// awaitsGuides says that a Guide was late for a step. The job gets no rows until all have answered.
	awaitsGuides bool
	// slowGuides says that they took longer than a step waits, so that the next step does not wait at all.
	slowGuides bool
	// replySteps is the most steps that the sequences take, as the job arrived.
	replySteps int
	// unscored counts the prompt's last tokens whose logprobs are yet to be planned.
	unscored int

	// pages holds the whole prompt while the job runs, and is empty while it waits.
	pages []int32
	// inTransit says that transfers to or from the host were still using those pages when last asked.
	inTransit bool
	// computed is the number of the prompt's positions that steps have been planned for.
	computed int
	// published of the pages have been offered to the prefix cache, and make up prefix.
	published int
	prefix    prefixID

	// cachedTokens is what the prefix cache saved when the job was first admitted.
	cachedTokens int
	everAdmitted bool
}

// reader is whom a job's outputs are for. The engine's goroutine calls it.
type reader interface {
	// describe says what an output should give. seq is nil for one of the prompt's logprobs.
	describe(output *device.Output, seq *sequence)
	// take gets an output's result, and settles the job.
	take(l *Lane, t target, sample device.Sample, collected time.Time)
}

// sequence is one continuation of a job's prompt.
type sequence struct {
	job   *job
	index int
	// tokens follow the prompt.
	tokens []int32
	// length is len(tokens), plus one while a step that samples another is in flight.
	length int
	// pendingOutput is that token's place among the step's outputs.
	pendingOutput int32
	// limit is the length at which the sequence needs no more steps.
	limit    int
	finished bool
	// rewinds tells a step in flight that its token is stale.
	rewinds int

	// pages follow the prompt's full pages. If the prompt ends within a page, the
	// first of them begins as a copy of that one.
	pages []int32
	// computed is the number of tokens that steps have been planned for.
	computed int
	// censored is nil until a Censor holds a token back.
	censored *censored
	// guided is nil unless it has a Guide.
	guided *guided
	// cached is what the sequence has in the prefix cache. While it runs, those are its first pages.
	cached []*cachedPage
}

// newJob makes a job whose sequences start with the given tokens, and then need
// up to outputs results each.
func newJob(prompt []int32, starts [][]int32, outputs, siblings int, within tenancy) *job {
	j := &job{prompt: prompt, sequences: make([]sequence, len(starts)), live: len(starts), pause: math.MaxInt, replySteps: outputs}
	j.news = make(chan struct{}, 1)
	j.siblings, j.scope = max(siblings, 1), unique.Make(within)
	for i, start := range starts {
		j.sequences[i] = sequence{job: j, index: i, tokens: start, length: len(start), limit: len(start) + outputs}
	}
	return j
}

func (j *job) promptDone() bool { return j.computed == len(j.prompt) }
func (j *job) fullPages() int   { return len(j.prompt) / device.PageTokens }

// ownPages is the number of pages that a sequence needs for the given number of tokens.
func (j *job) ownPages(tokens int) int {
	if tokens == 0 {
		return 0
	}
	return device.PagesFor(len(j.prompt)+tokens) - j.fullPages()
}

// growth is the number of pages that the job's sequences may ask for within the
// given number of steps.
func (j *job) growth(steps int) int {
	pages := 0
	for i := range j.sequences {
		pages += j.sequences[i].growth(steps)
	}
	return pages
}

func (s *sequence) growth(steps int) int {
	if !s.unplanned() {
		return 0
	}
	// The last token is sampled but never stored.
	return s.job.ownPages(min(s.length+steps, s.limit-1)) - len(s.pages)
}

// footprint is all the pages that the job may hold within the given number of steps.
func (j *job) footprint(steps int) int {
	pages := device.PagesFor(len(j.prompt))
	for i := range j.sequences {
		pages += len(j.sequences[i].pages) + j.sequences[i].growth(steps)
	}
	return pages
}

// remainingTokens is the most tokens that any of the job's sequences still wants.
func (j *job) remainingTokens() int {
	most := 0
	for i := range j.sequences {
		if s := &j.sequences[i]; s.unplanned() {
			most = max(most, s.limit-s.length)
		}
	}
	return most
}

// unplanned says that the sequence has tokens to come that no step is planned for.
func (s *sequence) unplanned() bool { return !s.finished && s.length < s.limit }

func (s *sequence) wantsStep() bool { return s.unplanned() && s.length < s.job.pause }

// wantingStep counts the sequences that a step would give a row.
func (j *job) wantingStep() (count int) {
	if !j.promptDone() || j.awaitsGuides {
		return 0
	}
	for i := range j.sequences {
		if j.sequences[i].wantsStep() {
			count++
		}
	}
	return count
}

// reusable is the start of the prompt that the prefix cache may stand in for. A row
// whose logits are needed must be computed, and the last one's always are.
func (j *job) reusable() []int32 { return j.prompt[:len(j.prompt)-1-j.unscored] }
