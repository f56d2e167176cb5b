package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// Cut keeps the Keep best candidates once each has AfterTokens tokens or has ended,
// and drops the others that are still running. One that has ended competes as it
// is, and is never dropped.
//
// The candidates wait for the verdict, so it depends on their tokens alone.
type Cut struct{ AfterTokens, Keep int }

// Judge sorts the candidates that a cut chooses among, best first. Its error ends the request.
// It runs in a goroutine of its own, so that a slow reader holds no pages.
type Judge func(ctx context.Context, candidates []Piece) error

// MeanLogprob is the mean of a candidate's tokens' logprobs.
func (p Piece) MeanLogprob() float64 {
	var sum float64
	for _, sample := range p.Tokens {
		sum += float64(sample.Logprob)
	}
	return sum / float64(max(len(p.Tokens), 1))
}

// cuts leaves out those of a request that could drop nothing.
func (r *Request) cuts() (cuts []Cut) {
	last := Cut{Keep: r.Candidates}
	for _, cut := range r.Prune {
		if cut.AfterTokens > last.AfterTokens && cut.AfterTokens < r.MaxTokens && cut.Keep < last.Keep {
			cuts, last = append(cuts, cut), cut
		}
	}
	return cuts
}

func pauseFor(cuts []Cut) int {
	if len(cuts) == 0 {
		return math.MaxInt
	}
	return cuts[0].AfterTokens
}

// awaitsVerdict says that every running sequence has its last token before a cut.
func (j *job) awaitsVerdict() bool {
	return j.live > 0 && !slices.ContainsFunc(j.sequences, func(s sequence) bool { return !s.finished && len(s.tokens) < j.pause })
}

// prune makes the cuts in turn, until ctx ends.
func (g *generation) prune(ctx context.Context, l *Lane, cuts []Cut) {
	defer func() {
		if fault := recover(); fault != nil {
			g.fail(fmt.Errorf("pruning panicked: %v", fault))
		}
	}()
	for i, cut := range cuts {
		select {
		case <-g.atCut:
		case <-ctx.Done():
			return
		}
		candidates := slices.DeleteFunc(g.whole(), func(p Piece) bool { return p.Finish == Pruned })
		if err := g.request.Judge(ctx, candidates); err != nil {
			g.fail(err)
			return
		}
		l.order(func() {
			g.job.pause = pauseFor(cuts[i+1:])
			for _, loser := range candidates[cut.Keep:] {
				g.drop(l, loser.Candidate)
			}
		})
	}
}
