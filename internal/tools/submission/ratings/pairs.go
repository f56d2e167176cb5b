package ratings

import (
	"math"
	"slices"
)

// Worths returns, for each pair of contestants, the information that their battle is expected to give:
// log(1 + v·p·(1 − p)), where v is the variance of the difference between their strengths, and p the
// chance that the first wins.
func (f *Fitter) Worths(results Results, contestants []string) [][]float32 {
	// Each is given one tie with an imagined player. That links newcomers and
	// islands, and keeps a short run of wins from looking like a certainty.
	const imagined = ""
	linked := Results{append(slices.Clone(results.players), imagined), make([]pairing, 0, len(results.pairings)+len(contestants))}
	linked.pairings = append(linked.pairings, results.pairings...)
	for _, contestant := range contestants {
		number := slices.Index(results.players, contestant)
		if number < 0 {
			number, linked.players = len(linked.players), append(linked.players, contestant)
		}
		linked.pairings = append(linked.pairings, pairing{int32(number), int32(len(results.players)), 0.5, 0.5})
	}
	p := linked.linkedTo(imagined)
	strengths, curvature := f.solve(p)
	roots := curvature.inverseRoots(f.yield)

	numbers, variances, worths := make([]int, len(contestants)), make([]float64, len(contestants)), make([][]float32, len(contestants))
	for i, contestant := range contestants {
		f.yield()
		one := slices.Index(p.players, contestant)
		numbers[i], variances[i], worths[i] = one, roots.inverse(one, one), make([]float32, len(contestants))
		for j, other := range numbers[:i] {
			variance := variances[i] + variances[j] - 2*roots.inverse(one, other)
			chance := 1 / (1 + math.Exp(strengths[other]-strengths[one]))
			worths[i][j] = float32(math.Log1p(variance * chance * (1 - chance)))
			worths[j][i] = worths[i][j]
		}
	}
	return worths
}
