package engine

import "slices"

// ownTokens are those of a sequence's own pages, with at most so many of the reply's.
func (s *sequence) ownTokens(count int) []int32 {
	return slices.Concat(s.job.prompt[s.job.fullPages()*pageTokens:], s.tokens[:min(count, len(s.tokens))])
}

// publishReply offers the prefix cache the full pages of a sequence that is about to lose
// them. It may resume from them, or the chat's next turn may begin with them.
func (s *scheduler) publishReply(seq *sequence) {
	j := seq.job
	if !s.prefixCache || seq.computed == 0 {
		return
	}
	tokens, prefix := seq.ownTokens(seq.computed), j.prefix
	seq.cached = seq.cached[:0]
	for i, id := range seq.pages[:len(tokens)/pageTokens] {
		c := s.pool.publish(id, j.scope, prefix, tokens[i*pageTokens:])
		seq.cached, prefix = append(seq.cached, c), c.prefix
	}
}

// resume gives a sequence without pages those of its tokens that are cached. Its last token
// is computed in any case, for the logits.
func (s *scheduler) resume(seq *sequence) {
	j := seq.job
	if seq.length <= 1 {
		return
	}
	if seq.cached = s.pool.index.match(j.scope, j.prefix, seq.ownTokens(seq.length-1)); len(seq.cached) > 0 {
		seq.pages, _ = s.pool.acquire(seq.pages, seq.cached)
		seq.computed = (j.fullPages()+len(seq.cached))*pageTokens - len(j.prompt)
	}
}

// NoReply stands for a candidate in KeepReply, if the chat goes on from none.
const NoReply = -1

// KeepReply says which candidate of a result the chat will go on from. The prefix
// cache holds every candidate until then, and now frees the others.
func (l *Lane) KeepReply(result *Result, candidate int) {
	l.order(func() { l.scheduler.keepOnly(result.job, candidate) })
}

func (s *scheduler) keepOnly(j *job, candidate int) {
	var wanted []*cachedPage
	if candidate != NoReply {
		wanted = j.sequences[candidate].cached
	}
	for _, seq := range j.sequences {
		for i, c := range seq.cached {
			// Candidates that begin alike share the pages of the first to finish.
			if i >= len(wanted) || wanted[i] != c {
				s.pool.forget(c)
			}
		}
	}
}
