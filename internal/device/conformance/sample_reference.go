package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

const (
	// drawSlack is how far float32 sums may move a cumulative probability.
	drawSlack = 2 * singleSlack
	// logprobSlack is the same for a log-probability near zero.
	logprobSlack = 4 * singleSlack
)

// draw is what package sampler expects of one output of Sample.
type draw struct {
	logits []float32
	constraint
	// loose and strict are the probabilities when every cut that rounding could
	// decide either way keeps its token, and when it drops it. They are nil if
	// the logits leave no distribution, and then any allowed token will do.
	loose, strict []float64
}

// newDraw takes the logits of the vocabulary and the sequence's tokens.
func newDraw(logits []float32, limit constraint, output device.Output, tokens []int32) draw {
	d, params := draw{logits: logits, constraint: limit}, new(*output.Params)
	if limit.unbiased {
		params.Bias = nil
	}
	scores := params.Scores(logits, tokens, int(output.PromptTokens))
	for token, allowed := range limit.allowed {
		if !allowed {
			scores[token] = math.Inf(-1)
		}
	}
	d.loose, d.strict = params.Probabilities(scores, output.Uniform, drawSlack), params.Probabilities(scores, output.Uniform, -drawSlack)
	return d
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

// sharpUniform returns a random draw, moved to just inside an edge of its token's
// interval: there the slightest error in the distribution changes the token.
func (d draw) sharpUniform(source random) float32 {
	uniform := source.Float32()
	if d.strict == nil {
		return uniform
	}
	token := sampler.Choose(d.strict, uniform)
	start, margin := sum(d.strict[:token]), min(4*drawSlack, d.strict[token]/2)
	if source.IntN(2) == 0 {
		return min(float32(start+margin), largestUniform)
	}
	return min(float32(start+d.strict[token]-margin), largestUniform)
}

const largestUniform = 1 - singleRounding

func (d draw) verify(got device.Sample, output device.Output) error {
	if output.Want == device.WantLogprob {
		if got.Token != output.Token {
			return fmt.Errorf("got token %d, want the given %d", got.Token, output.Token)
		}
		return d.verifyLogprobs(got, int(output.TopLogprobs))
	}
	if got.Token < 0 || int(got.Token) >= len(d.logits) {
		return fmt.Errorf("token %d is outside the vocabulary of %d", got.Token, len(d.logits))
	}
	if d.allowed != nil && !d.allowed[got.Token] {
		return fmt.Errorf("token %d is one that its mask forbids", got.Token)
	}
	if d.strict == nil {
		return nil
	}
	uniform := float64(output.Uniform)
	selects := func(probabilities []float64) bool {
		start := sum(probabilities[:got.Token])
		// A cut that falls between the two moves the interval by up to its slack again.
		return probabilities[got.Token] > 0 && uniform >= start-2*drawSlack && uniform <= start+probabilities[got.Token]+2*drawSlack
	}
	if !selects(d.loose) && !selects(d.strict) {
		want := sampler.Choose(d.strict, output.Uniform)
		return fmt.Errorf("the draw %g chose token %d (probability %.3g), want %d (%.3g)",
			uniform, got.Token, d.loose[got.Token], want, d.strict[want])
	}
	return d.verifyLogprobs(got, int(output.TopLogprobs))
}

func (d draw) verifyLogprobs(got device.Sample, topCount int) error {
	if len(got.Top) != topCount {
		return fmt.Errorf("got %d top logprobs, want %d", len(got.Top), topCount)
	}
	largest, total := float64(slices.Max(d.logits)), 0.0
	for _, logit := range d.logits {
		total += math.Exp(float64(logit) - largest)
	}
	if math.IsNaN(total) {
		// Only a mask leaves a distribution of such logits.
		return nil
	}
	for rank, want := range likeliest(d.logits, topCount) {
		if got.Top[rank].Token != want {
			return fmt.Errorf("top logprob %d is token %d, want %d", rank, got.Top[rank].Token, want)
		}
	}
	for _, reported := range append([]sampler.TokenLogprob{got.TokenLogprob}, got.Top...) {
		if int(reported.Token) >= len(d.logits) {
			if reported.Logprob != -infinity {
				return fmt.Errorf("token %d is past the vocabulary, but has logprob %g", reported.Token, reported.Logprob)
			}
			continue
		}
		want := float64(d.logits[reported.Token]) - largest - math.Log(total)
		slack := logprobSlack + (math.Abs(want)+math.Abs(largest))*8*singleRounding
		if !(math.Abs(float64(reported.Logprob)-want) <= slack) {
			return fmt.Errorf("token %d has logprob %g, want %.7g", reported.Token, reported.Logprob, want)
		}
	}
	return nil
}

// likeliest returns the tokens with the largest logits, the lower id among equals.
func likeliest(logits []float32, count int) []int32 {
	if count == 0 {
		return nil
	}
	var best []int32
	for token, logit := range logits {
		if len(best) == count && logit <= logits[best[count-1]] {
			continue
		}
		best = append(best, int32(token))
		slices.SortStableFunc(best, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
		best = best[:min(count, len(best))]
	}
	return best
}

// verifySamples compares a step's samples with its outputs' draws.
func verifySamples(got []device.Sample, draws []draw, outputs []device.Output) error {
	if len(got) != len(outputs) {
		return fmt.Errorf("got %d samples for %d outputs", len(got), len(outputs))
	}
	for i, output := range outputs {
		if err := draws[i].verify(got[i], output); err != nil {
			settings := *output.Params
			settings.Bias = nil
			return describe(err, "output %d, with %d biases and %+v", i, len(output.Params.Bias), settings)
		}
	}
	return nil
}
