package engine

import "bora/internal/device"

const pageTokens = device.PageTokens

// step is a planned batch and who its outputs are for. Its buffers are reused.
type step struct {
	batch device.Batch
	// targets has an element per output.
	targets []target
	// rulings has one too once a held step has been resumed, and is otherwise empty.
	rulings []ruling
	// advancesLarge says that a large job has rows.
	advancesLarge bool
	// spans backs the groups' Spans, and never outgrows its capacity.
	spans []device.Span
}

// target is who an output is for: a sequence or, if that is nil, the job's prompt logprobs.
type target struct {
	job      *job
	sequence *sequence
	rewinds  int
	// ruling is nil unless the step was held.
	ruling *ruling
}

// current says that the output is still wanted. Its job may have ended after the step was
// planned, or its sequence gone back.
func (t *target) current() bool {
	return t.job.live > 0 && (t.sequence == nil || !t.sequence.finished && t.sequence.rewinds == t.rewinds)
}

// budget is what a step has left: outputs, and rows beyond one for each running sequence.
type budget struct{ rows, outputs int }

func newStep(limits Limits) *step {
	return &step{spans: make([]device.Span, 0, limits.Rows)}
}

func (p *step) reset() {
	b := &p.batch
	// Stale pointers would keep finished requests alive.
	clear(b.Outputs)
	clear(p.targets)
	clear(p.rulings)
	b.Copies, b.Tokens, b.Groups, b.Outputs = b.Copies[:0], b.Tokens[:0], b.Groups[:0], b.Outputs[:0]
	p.targets, p.rulings, p.spans = p.targets[:0], p.rulings[:0], p.spans[:0]
	b.Held, p.advancesLarge = false, false
}

// addOutput asks for the next token of seq, from the batch's last row so far.
func (p *step) addOutput(seq *sequence) {
	seq.pendingOutput = int32(len(p.targets))
	seq.length++
	p.targets = append(p.targets, target{job: seq.job, sequence: seq, rewinds: seq.rewinds})
	p.batch.Held = p.batch.Held || seq.needsGuide()
	p.batch.Outputs = append(p.batch.Outputs, device.Output{
		Row:          int32(len(p.batch.Tokens) - 1),
		PromptTokens: int32(len(seq.job.prompt)),
	})
}

// closeGroup makes a group of the spans from first on, if there are any.
func (p *step) closeGroup(j *job, shared []int32, first int) {
	if first < len(p.spans) {
		p.batch.Groups = append(p.batch.Groups, device.Group{Shared: shared, Spans: p.spans[first:], Adapter: j.slot})
		p.advancesLarge = p.advancesLarge || j.large
	}
}

// plan fills p with the next step, and reports whether it has any rows. At most
// one earlier step may be in flight, and p must be submitted before anything else
// changes the scheduler, since it refers to the jobs' page tables. The host tier's next
// transfer must be started before that, even if there are no rows.
//
// Every running sequence gets a row, as far as the outputs go. Prompts, and sequences
// that are catching up after preemption, share the rows left over, so they never
// stall a reply.
func (s *scheduler) plan(p *step) bool {
	p.reset()
	level := s.level(s.decoding())
	s.admit(level - s.decoding())
	spare := budget{rows: level - s.decoding(), outputs: s.limits.Outputs}
	// Preemption shortens s.running from its end.
	for i := 0; i < len(s.running); i++ {
		switch j := s.running[i]; {
		case j.awaitsGuides:
		case j.promptDone():
			s.planSequences(p, j, &spare)
		case spare.rows > 0 && !j.inTransit:
			s.planPrompt(p, j, &spare)
		}
	}
	s.pool.saveAhead()
	// Only now, so that no prompt finds a page that this same step writes.
	for _, j := range s.running {
		s.publish(j)
	}
	if len(p.batch.Tokens) == 0 {
		return false
	}
	s.age(p)
	return true
}

// decoding is the number of rows that the running sequences are sure of.
func (s *scheduler) decoding() (rows int) {
	for _, j := range s.running {
		rows += j.wantingStep()
	}
	return min(rows, s.limits.Outputs)
}

// planPrompt adds the next chunk of a prompt. Every sequence draws its first token
// from the prompt's last row, which is computed again if the outputs do not suffice.
func (s *scheduler) planPrompt(p *step, j *job, spare *budget) {
	end := min(j.computed+spare.rows, len(j.prompt))
	if j.unscored > 0 {
		// Replies that come later in the step keep their outputs.
		end = planPromptLogprobs(p, j, end, min(spare.outputs, max(s.limits.Outputs-s.decoding(), 1)), spare)
	}
	if end == j.computed {
		return
	}
	chunk := j.prompt[j.computed:end]
	spare.rows -= len(chunk)
	p.batch.Tokens = append(p.batch.Tokens, chunk...)
	p.spans = append(p.spans, device.Span{
		Position: int32(j.computed),
		Rows:     int32(len(chunk)),
		Pages:    j.pages[:device.PagesFor(end)],
	})
	p.closeGroup(j, nil, len(p.spans)-1)
	j.computed = end
	for i := 0; i < len(j.sequences) && j.promptDone(); i++ {
		switch seq := &j.sequences[i]; {
		case !seq.wantsStep() || seq.length > 0:
		case spare.outputs == 0:
			j.computed--
		default:
			spare.outputs--
			p.addOutput(seq)
		}
	}
}

// planPromptLogprobs asks each row of a chunk for the logprob of the token after it,
// and returns the end to which so many outputs cut the chunk. So no more logits exist
// at once than in any other step.
func planPromptLogprobs(p *step, j *job, end, outputs int, spare *budget) int {
	first := len(j.reusable())
	if j.unscored > outputs {
		end = min(end, first+outputs)
	}
	for position := first; position < min(end, len(j.prompt)-1); position++ {
		p.targets = append(p.targets, target{job: j})
		p.batch.Outputs = append(p.batch.Outputs, device.Output{
			Row: int32(len(p.batch.Tokens) + position - j.computed), Want: device.WantLogprob, Token: j.prompt[position+1],
		})
		j.unscored--
		spare.outputs--
	}
	return end
}

// planSequences adds a job's sequences as one group that shares the prompt's full pages.
// Those of a large job start only as the pool has room for them to grow, so in waves.
func (s *scheduler) planSequences(p *step, j *job, spare *budget) {
	first, promised := len(p.spans), 0
	for i := 0; i < len(j.sequences) && spare.outputs > 0; i++ {
		seq := &j.sequences[i]
		if !seq.wantsStep() || s.restartIsPremature(p, seq) {
			continue
		}
		if j.large && len(seq.pages) == 0 && len(p.spans) > first && promised+seq.growth(lookahead) > s.pool.available() {
			continue
		}
		if !s.reserve(seq) {
			continue
		}
		rows := min(seq.length-seq.computed, 1+spare.rows)
		spare.rows, spare.outputs, promised = spare.rows-(rows-1), spare.outputs-1, promised+seq.growth(lookahead)
		planSequence(p, seq, rows)
	}
	p.closeGroup(j, j.pages[:j.fullPages()], first)
}

// restartIsPremature keeps a sequence without pages waiting while the older ones
// in this step would take its pages back within a page's worth of tokens.
func (s *scheduler) restartIsPremature(p *step, seq *sequence) bool {
	older := len(p.targets)
	preempted := len(seq.pages) == 0 && seq.length > 1
	return preempted && older > 0 && seq.job.ownPages(seq.length)+older > s.pool.available()
}

func planSequence(p *step, seq *sequence, rows int) {
	j := seq.job
	if seq.computed == 0 && len(j.prompt)%pageTokens != 0 {
		p.batch.Copies = append(p.batch.Copies, device.PageCopy{From: j.pages[j.fullPages()], To: seq.pages[0]})
	}
	end := seq.computed + rows
	p.batch.Tokens = append(p.batch.Tokens, seq.tokens[seq.computed:min(end, len(seq.tokens))]...)
	if end > len(seq.tokens) {
		p.batch.Tokens = append(p.batch.Tokens, device.Sampled(seq.pendingOutput))
	}
	p.spans = append(p.spans, device.Span{
		Position: int32(len(j.prompt) + seq.computed),
		Rows:     int32(rows),
		Pages:    seq.pages[:j.ownPages(end)],
	})
	if seq.computed = end; end == seq.length {
		p.addOutput(seq)
	}
}
