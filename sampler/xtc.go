package sampler

import (
	"math"
	"slices"
)

// XTC ("exclude top choices") removes every token whose probability reaches
// Threshold, but for the least likely of them and its equals. The probabilities
// are among what the cuts left and, as in llama.cpp, without the temperature: so
// it acts at temperature 0 too. The zero value is off.
type XTC struct {
	// Probability is the share of steps at which it acts.
	Probability float32
	// Threshold is off above 0.5, which no two tokens reach.
	Threshold float32
	// At a step where one of the Protected tokens would be removed, none is.
	Protected []int32
}

// Acts tosses the coin for the step with this draw from Uniform. The coin is a
// hash of the draw: as repeatable, but unrelated to which token it selects.
func (x *XTC) Acts(uniform float32) bool {
	return x.Threshold <= 0.5 && fraction(mix(uint64(math.Float32bits(uniform)))) < x.Probability
}

// mostKept returns the largest score that survives, given the least that the cuts kept.
func (x *XTC) mostKept(scores []float64, least, slack float64) float64 {
	largest := slices.Max(scores)
	most := largest
	for token, probability := range softmaxBetween(scores, least, largest, 1) {
		if scores[token] >= least && probability >= float64(x.Threshold)*(1+slack) {
			most = min(most, scores[token])
		}
	}
	for token, score := range scores {
		if score > most && slices.Contains(x.Protected, int32(token)) {
			return largest
		}
	}
	return most
}
