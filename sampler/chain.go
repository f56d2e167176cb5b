package sampler

import (
	"math"
	"slices"
)

// Chain is the reference sampler. It is written to be read, and the back ends
// are tested against it. The zero value is ready, and reuses its buffers.
type Chain struct {
	logits  []float32
	sorted  []float32
	weights []float64
	counts  map[int32]int
}

// Sample returns the first token, in order of id, at which the cumulative
// probability of the tokens that survive params exceeds uniform, a draw from
// [0, 1). Drawing in order of id is what spares the back ends a sort. A logit
// that is NaN counts as negative infinity.
func (c *Chain) Sample(logits []float32, params *Params, prompt, reply []int32, uniform float32) int32 {
	c.logits = append(c.logits[:0], logits...)
	c.addBias(params.Bias)
	c.penalize(params, prompt, reply)

	best := argmax(c.logits)
	if params.Temperature == 0 || math.IsInf(float64(c.logits[best]), 0) {
		return best
	}
	c.weigh(c.logits[best], params.Temperature)
	c.cut(params)
	return c.draw(uniform, best)
}

func (c *Chain) addBias(biases []TokenBias) {
	for _, bias := range biases {
		if int(bias.Token) < len(c.logits) {
			c.logits[bias.Token] += bias.Bias
		}
	}
}

func (c *Chain) penalize(params *Params, prompt, reply []int32) {
	if c.counts == nil {
		c.counts = map[int32]int{}
	}
	clear(c.counts)
	for _, token := range prompt {
		c.counts[token] = 0
	}
	for _, token := range reply {
		c.counts[token]++
	}
	for token, inReply := range c.counts {
		if int(token) >= len(c.logits) {
			continue
		}
		logit := &c.logits[token]
		if *logit > 0 {
			*logit /= params.RepetitionPenalty
		} else {
			*logit *= params.RepetitionPenalty
		}
		if inReply > 0 {
			*logit -= params.PresencePenalty + params.FrequencyPenalty*float32(inReply)
		}
	}
}

// argmax also replaces each NaN by negative infinity.
func argmax(logits []float32) int32 {
	best := 0
	for i, logit := range logits {
		if math.IsNaN(float64(logit)) {
			logits[i] = float32(math.Inf(-1))
		}
		if logits[i] > logits[best] {
			best = i
		}
	}
	return int32(best)
}

// weigh sets each token's probability relative to the likeliest's. Subtracting
// before dividing keeps a tiny temperature from overflowing.
func (c *Chain) weigh(largest, temperature float32) {
	c.weights = c.weights[:0]
	for _, logit := range c.logits {
		c.weights = append(c.weights, relativeWeight(logit, largest, temperature))
	}
}

func relativeWeight(logit, largest, temperature float32) float64 {
	return math.Exp((float64(logit) - float64(largest)) / float64(temperature))
}

// cut zeroes the weights of the tokens that top-k, top-p or min-p remove.
func (c *Chain) cut(params *Params) {
	c.sorted = append(c.sorted[:0], c.logits...)
	slices.Sort(c.sorted)
	slices.Reverse(c.sorted)
	kept := topP(topK(c.sorted, params.TopK), params.TopP, params.Temperature)
	for i, logit := range c.logits {
		if logit < kept[len(kept)-1] || c.weights[i] < float64(params.MinP) {
			c.weights[i] = 0
		}
	}
}

func topK(descending []float32, k int) []float32 {
	if k <= 0 || k >= len(descending) {
		return descending
	}
	for k < len(descending) && descending[k] == descending[k-1] {
		k++
	}
	return descending[:k]
}

func topP(descending []float32, p, temperature float32) []float32 {
	if p >= 1 {
		return descending
	}
	var total, sum float64
	for _, logit := range descending {
		total += relativeWeight(logit, descending[0], temperature)
	}
	for i, logit := range descending {
		sum += relativeWeight(logit, descending[0], temperature)
		if sum >= float64(p)*total {
			return descending[:i+1]
		}
	}
	return descending
}

func (c *Chain) draw(uniform float32, best int32) int32 {
	var total, sum float64
	for _, weight := range c.weights {
		total += weight
	}
	for i, weight := range c.weights {
		sum += weight
		if sum > float64(uniform)*total {
			return int32(i)
		}
	}
	return best
}

// Logprobs sets dst to the log-softmax of logits. The two may be the same slice.
func Logprobs(dst, logits []float32) {
	largest := slices.Max(logits)
	var total float64
	for _, logit := range logits {
		total += relativeWeight(logit, largest, 1)
	}
	normalizer := float64(largest) + math.Log(total)
	for i, logit := range logits {
		dst[i] = float32(float64(logit) - normalizer)
	}
}
