package sampler

import (
	"math"
	"slices"
)

// Sample is the reference sampler, in float64 and written to be read. The conformance suite
// holds every back end to its three steps. history has the prompt's tokens and then the
// reply's, and uniform is a draw from Uniform.
func (p *Params) Sample(logits []float32, history []int32, promptTokens int, uniform float32) int32 {
	return Choose(p.Probabilities(p.Scores(logits, history, promptTokens), uniform, 0), uniform)
}

// Scores returns the logits after the biases, the penalties and DRY.
func (p *Params) Scores(logits []float32, history []int32, promptTokens int) []float64 {
	scores := make([]float64, len(logits))
	for token, logit := range logits {
		scores[token] = float64(logit)
	}
	for _, bias := range p.Bias {
		if int(bias.Token) < len(scores) {
			scores[bias.Token] += float64(bias.Bias)
		}
	}
	p.penalize(scores, latest(history, p.PenaltyRange), max(0, len(history)-promptTokens))
	p.DRY.penalize(scores, history)
	return scores
}

// latest returns the last count tokens, or all unless count is above 0.
func latest(tokens []int32, count int) []int32 {
	if count <= 0 {
		return tokens
	}
	return tokens[max(0, len(tokens)-count):]
}

func (p *Params) penalize(scores []float64, history []int32, replyTokens int) {
	inReply := map[int32]int{}
	for _, token := range history {
		inReply[token] = 0
	}
	for _, token := range history[max(0, len(history)-replyTokens):] {
		inReply[token]++
	}
	for token, count := range inReply {
		if int(token) >= len(scores) {
			continue
		}
		if scores[token] > 0 {
			scores[token] /= float64(p.RepetitionPenalty)
		} else {
			scores[token] *= float64(p.RepetitionPenalty)
		}
		if count > 0 {
			scores[token] -= float64(p.PresencePenalty) + float64(count)*float64(p.FrequencyPenalty)
		}
	}
}

// Probabilities applies the cuts, XTC and the temperature to scores. uniform tosses XTC's coin.
// It returns nil if the scores make no distribution: if one is NaN or +Inf, or all are -Inf.
//
// A back end's rounding can decide a close cut either way. With a small positive slack, every
// such cut keeps its token, and with a negative one it drops it. A slack of 0 is exact.
func (p *Params) Probabilities(scores []float64, uniform float32, slack float64) []float64 {
	most := slices.Max(scores)
	if math.IsNaN(most) || math.IsInf(most, 0) {
		return nil
	}
	least := p.leastKept(scores, slack)
	if p.XTC.Acts(uniform) {
		most = p.XTC.mostKept(scores, least, slack)
	}
	return softmaxBetween(scores, least, most, float64(p.Temperature))
}

// leastKept returns the smallest score that survives top-nσ, top-k, top-p and min-p.
func (p *Params) leastKept(scores []float64, slack float64) float64 {
	largest, least := slices.Max(scores), -math.MaxFloat64
	temperature := max(float64(p.Temperature), math.SmallestNonzeroFloat32)
	if p.TemperatureLast {
		temperature = 1
	}
	if p.TopNSigma > 0 {
		least = largest - float64(p.TopNSigma)*deviation(scores)*(1+slack)
	}
	if hasTopK := p.TopK > 0 && p.TopK < len(scores); hasTopK || p.TopP < 1 {
		descending := slices.Sorted(slices.Values(scores))
		slices.Reverse(descending)
		if hasTopK {
			least = max(least, descending[p.TopK-1])
		}
		if p.TopP < 1 {
			kept := fewestHolding(softmaxBetween(descending, least, largest, temperature), float64(p.TopP)+slack)
			least = max(least, descending[kept-1])
		}
	}
	return max(least, largest+temperature*min(0, math.Log(float64(p.MinP)*(1-slack))))
}

// fewestHolding counts the first probabilities, one at least, that add up to share.
func fewestHolding(probabilities []float64, share float64) int {
	count, missing := 1, share-probabilities[0]
	for ; count < len(probabilities) && missing > 0; count++ {
		missing -= probabilities[count]
	}
	return count
}

// deviation is the standard deviation of the finite scores.
func deviation(scores []float64) float64 {
	finite := slices.DeleteFunc(slices.Clone(scores), func(score float64) bool { return math.IsInf(score, -1) })
	var sum, squares float64
	for _, score := range finite {
		sum += score
	}
	mean := sum / float64(len(finite))
	for _, score := range finite {
		squares += (score - mean) * (score - mean)
	}
	return math.Sqrt(squares / float64(len(finite)))
}

// softmaxBetween returns the probabilities when only the scores from least to most are left.
// most is one of the scores. Subtracting it first keeps a tiny temperature from overflowing.
func softmaxBetween(scores []float64, least, most, temperature float64) []float64 {
	probabilities := make([]float64, len(scores))
	if temperature == 0 {
		probabilities[slices.Index(scores, most)] = 1
		return probabilities
	}
	var total float64
	for token, score := range scores {
		if least <= score && score <= most {
			probabilities[token] = math.Exp((score - most) / temperature)
			total += probabilities[token]
		}
	}
	for token := range probabilities {
		probabilities[token] /= total
	}
	return probabilities
}

// Choose returns the first token, in order of id, at which the cumulative probability exceeds
// uniform. Drawing in that order is what spares the back ends a sort. Without a distribution it
// returns 0, where a back end may return any token.
func Choose(probabilities []float64, uniform float32) (token int32) {
	var cumulative float64
	for candidate, probability := range probabilities {
		if probability > 0 {
			token = int32(candidate)
		}
		if cumulative += probability; cumulative > float64(uniform) {
			break
		}
	}
	return token
}
