package engine

import "bora/internal/device"

const pageTokens = device.PageTokens

// step is a planned batch and who its outputs are for. Its buffers are reused.
type step struct {
	batch device.Batch
	// sequences has an element per output.
	sequences []*sequence
	// spans backs the groups' Spans, and never outgrows its capacity.
	spans []device.Span
}

func newStep(limits Limits) *step {
	return &step{spans: make([]device.Span, 0, limits.Rows)}
}

func (p *step) reset() {
	b := &p.batch
	// Stale pointers would keep finished requests alive.
	clear(b.Outputs)
	clear(p.sequences)
	b.Copies, b.Tokens, b.Groups, b.Outputs = b.Copies[:0], b.Tokens[:0], b.Groups[:0], b.Outputs[:0]
	p.sequences, p.spans = p.sequences[:0], p.spans[:0]
}

// addOutput asks for the next token of seq, from the batch's last row so far.
func (p *step) addOutput(seq *sequence) {
	seq.pendingOutput = int32(len(p.sequences))
	seq.length++
	p.sequences = append(p.sequences, seq)
	p.batch.Outputs = append(p.batch.Outputs, device.Output{
		Row:          int32(len(p.batch.Tokens) - 1),
		PromptTokens: int32(len(seq.job.prompt)),
	})
}

// closeGroup makes a group of the spans from first on, if there are any.
func (p *step) closeGroup(shared []int32, first int) {
	if first < len(p.spans) {
		p.batch.Groups = append(p.batch.Groups, device.Group{Shared: shared, Spans: p.spans[first:]})
	}
}

// plan fills p with the next step, and reports whether it has any rows. At most
// one earlier step may be in flight, and p must be submitted before anything else
// changes the scheduler, since it refers to the jobs' page tables.
//
// Every running sequence gets a row. Prompts, and sequences that are catching up
// after preemption, share the rows left over, so they never stall a reply.
func (s *scheduler) plan(p *step) bool {
	p.reset()
	spare := s.limits.Rows
	for _, j := range s.running {
		if j.promptDone() {
			spare -= j.live
		}
	}
	// Preemption shortens s.running from its end, and admission lengthens it.
	for i := 0; i < len(s.running) || spare > 0 && s.admit(); i++ {
		if j := s.running[i]; j.promptDone() {
			spare -= s.planSequences(p, j, spare)
		} else if spare > 0 {
			spare -= planPrompt(p, j, spare)
		}
	}
	// Only now, so that no prompt finds a page that this same step writes.
	for _, j := range s.running {
		s.publish(j)
	}
	return len(p.batch.Tokens) > 0
}

// planPrompt adds the next chunk of a prompt, and returns its rows. Every
// sequence draws its first token from the prompt's last row.
func planPrompt(p *step, j *job, budget int) int {
	chunk := j.prompt[j.computed:min(j.computed+budget, len(j.prompt))]
	p.batch.Tokens = append(p.batch.Tokens, chunk...)
	p.spans = append(p.spans, device.Span{
		Position: int32(j.computed),
		Rows:     int32(len(chunk)),
		Pages:    j.pages[:pagesFor(j.computed+len(chunk))],
	})
	p.closeGroup(nil, len(p.spans)-1)
	j.computed += len(chunk)
	for i := range j.sequences {
		if seq := &j.sequences[i]; j.promptDone() && seq.wantsStep() && seq.length == 0 {
			p.addOutput(seq)
		}
	}
	return len(chunk)
}

// planSequences adds a job's sequences as one group that shares the prompt's full
// pages, and returns how many spare rows they took.
func (s *scheduler) planSequences(p *step, j *job, spare int) (taken int) {
	first := len(p.spans)
	for i := range j.sequences {
		seq := &j.sequences[i]
		if !seq.wantsStep() || s.restartIsPremature(p, seq) || !s.reserve(seq) {
			continue
		}
		rows := min(seq.length-seq.computed, 1+spare-taken)
		taken += rows - 1
		planSequence(p, seq, rows)
	}
	p.closeGroup(j.pages[:j.fullPages()], first)
	return taken
}

// restartIsPremature keeps a sequence without pages waiting while the older ones
// in this step would take its pages back within a page's worth of tokens.
func (s *scheduler) restartIsPremature(p *step, seq *sequence) bool {
	older := len(p.sequences)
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
