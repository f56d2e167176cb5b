package sampler

import "math"

// DRY ("don't repeat yourself") penalizes the tokens that would prolong a repeat.
// If the last n tokens of the prompt and the reply stood earlier too, the token
// that followed them there loses Multiplier × Base^(n − AllowedLength), for the
// largest such n that is at least AllowedLength. The zero value is off.
type DRY struct {
	// Multiplier is off at 0. Otherwise it is positive, and Base is at least 1.
	Multiplier, Base float32
	AllowedLength    int
	// Range, if above 0, shows it only so many of the latest tokens.
	Range int
	// Breakers may be nil.
	Breakers *Breakers
}

// penalize takes quadratic time, unlike the back ends.
func (d *DRY) penalize(scores []float64, history []int32) {
	if d.Multiplier == 0 {
		return
	}
	history = latest(history, d.Range)
	// A repeat lies within the ending, which follows the breaker that begins last.
	ending := history
	for start := range history {
		if length := d.Breakers.Longest(history[start:]); length > 0 {
			ending = history[start+length:]
		}
	}
	penalties := make([]float64, len(scores))
	for position, next := range history {
		length := 0
		for length < min(position, len(ending)) && history[position-1-length] == ending[len(ending)-1-length] {
			length++
		}
		if position > 0 && length >= d.AllowedLength && int(next) < len(scores) && !d.Breakers.has(next) {
			penalties[next] = max(penalties[next], float64(d.Multiplier)*math.Pow(float64(d.Base), float64(length-d.AllowedLength)))
		}
	}
	for token, penalty := range penalties {
		scores[token] -= min(penalty, math.MaxFloat32)
	}
}
