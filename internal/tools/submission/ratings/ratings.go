// Package ratings fits Bradley-Terry strengths to the outcomes of battles, gives
// them on the Elo scale, and says which battles would teach the most.
package ratings

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	// eloPerLogit makes 400 points odds of ten to one.
	eloPerLogit = 400 / math.Ln10
	// priorPrecision is that of a normal prior around the anchor, 20,000 points
	// wide. It keeps an unbeaten player's rating finite, and moves an ordinary one
	// by less than a hundredth of a point.
	priorPrecision = (eloPerLogit / 20000) * (eloPerLogit / 20000)
	// z95 standard errors each way hold 95% of a normal distribution.
	z95 = 1.959963984540054

	// Both are the longest move of a Newton step, in logits. Over safeStep the curvature
	// changes by at most a factor of e^0.5, so the step is sure to be a gain. After
	// lastStep, about its square is left.
	safeStep, lastStep = 0.25, 1e-5
)

// Rating is relative to the anchor's, in Elo points.
type Rating struct {
	Elo float64
	// Margin is half the width of its 95% interval.
	Margin float64
}

// Fitter starts each fit where its last one ended, which saves most of the steps.
// Its zero value is ready. It belongs to one goroutine at a time.
type Fitter struct {
	// Yield, unless nil, is called between pieces of work of under a millisecond, and may wait.
	Yield func()
	last  map[string]float64
}

func (f *Fitter) yield() {
	if f.Yield != nil {
		f.Yield()
	}
}

// Fit returns the likeliest ratings. A player whom no chain of battles links to
// the anchor cannot be placed on its scale, and is left out.
func (f *Fitter) Fit(results Results, anchor string) map[string]Rating {
	p := results.linkedTo(anchor)
	strengths, curvature := f.solve(p)
	ratings, roots := map[string]Rating{anchor: {}}, curvature.inverseRoots(f.yield)
	for i := 1; i < len(p.players); i++ {
		ratings[p.players[i]] = Rating{eloPerLogit * strengths[i], z95 * eloPerLogit * math.Sqrt(roots.inverse(i, i))}
	}
	return ratings
}

// problem is results whose players are all linked to player 0, who is held still.
type problem Results

func (r Results) linkedTo(anchor string) problem {
	p, start := problem{players: []string{anchor}}, int32(slices.Index(r.players, anchor))
	if start < 0 {
		return p
	}
	// Linked players lead to the same head.
	leads := make([]int32, len(r.players))
	for i := range leads {
		leads[i] = int32(i)
	}
	head := func(i int32) int32 {
		for ; leads[i] != i; i = leads[i] {
			leads[i] = leads[leads[i]]
		}
		return i
	}
	for _, pair := range r.pairings {
		leads[head(pair.one)] = head(pair.other)
	}
	numbers := make([]int32, len(r.players))
	for i, player := range r.players {
		if head(int32(i)) != head(start) {
			numbers[i] = -1
		} else if player != anchor {
			numbers[i], p.players = int32(len(p.players)), append(p.players, player)
		}
	}
	p.pairings = make([]pairing, 0, len(r.pairings))
	for _, pair := range r.pairings {
		if pair.one, pair.other = numbers[pair.one], numbers[pair.other]; pair.one >= 0 {
			p.pairings = append(p.pairings, pair)
		}
	}
	return p
}

// solve returns the likeliest strengths, in logits, and the factored curvature there.
func (f *Fitter) solve(p problem) (strengths []float64, curvature matrix) {
	strengths, curvature = make([]float64, len(p.players)), newMatrix(len(p.players))
	for i, player := range p.players {
		strengths[i] = f.last[player] - f.last[p.players[0]]
	}
	// Newton's method. The problem is concave, and takes about six steps from nothing.
	for range 200 {
		step := p.derivatives(strengths, curvature, f.yield)
		curvature.factor(f.yield)
		curvature.solve(step)
		if p.climb(strengths, step) < lastStep {
			break
		}
	}
	f.last = make(map[string]float64, len(strengths))
	for i, player := range p.players {
		f.last[player] = strengths[i]
	}
	return strengths, curvature
}

func (p problem) logPosterior(strengths []float64) float64 {
	sum := -priorPrecision / 2 * dot(strengths, strengths)
	for _, pair := range p.pairings {
		lead := strengths[pair.one] - strengths[pair.other]
		sum -= (pair.won+pair.lost)*math.Log1p(math.Exp(-math.Abs(lead))) + pair.lost*max(lead, 0) - pair.won*min(lead, 0)
	}
	return sum
}

// derivatives returns the gradient of logPosterior, and overwrites curvature with minus its Hessian.
func (p problem) derivatives(strengths []float64, curvature matrix, yield func()) (gradient []float64) {
	gradient, diagonal := make([]float64, len(strengths)), make([]float64, len(strengths))
	for _, row := range curvature {
		clear(row)
	}
	for i, pair := range p.pairings {
		if i%4096 == 0 {
			yield()
		}
		chance := 1 / (1 + math.Exp(strengths[pair.other]-strengths[pair.one]))
		surprise, information := pair.won*(1-chance)-pair.lost*chance, (pair.won+pair.lost)*chance*(1-chance)
		gradient[pair.one] += surprise
		gradient[pair.other] -= surprise
		diagonal[pair.one] += information
		diagonal[pair.other] += information
		curvature[max(pair.one, pair.other)][min(pair.one, pair.other)] = -information
	}
	for i, strength := range strengths {
		gradient[i] -= priorPrecision * strength
		curvature[i][i] = diagonal[i] + priorPrecision
		curvature[i][0] = 0
	}
	gradient[0], curvature[0][0] = 0, 1
	return gradient
}

// climb moves strengths along step, halved until that is a gain, and returns the longest move.
func (p problem) climb(strengths, step []float64) float64 {
	share, longest := 1.0, floats.Norm(step, math.Inf(1))
	if longest > safeStep {
		before, trial := p.logPosterior(strengths), make([]float64, len(strengths))
		for share*longest > safeStep && p.logPosterior(floats.AddScaledTo(trial, strengths, share, step)) <= before {
			share /= 2
		}
	}
	floats.AddScaled(strengths, share, step)
	return share * longest
}
