package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"bora/internal/breakers"
	"bora/internal/device"
	"bora/sampler"
)

const (
	// drawSlack is how far float32 sums may move a cumulative probability.
	drawSlack = 2 * singleSlack
	// logprobSlack is the same for a log-probability near zero.
	logprobSlack = 4 * singleSlack
)

// draw is the reference for one output of Sample.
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
	scores := penalized(logits, params, tokens, int(output.PromptTokens))
	penalizeRepeats(scores, &params.DRY, tokens)
	for token, allowed := range limit.allowed {
		if !allowed {
			scores[token] = math.Inf(-1)
		}
	}
	largest := slices.Max(scores)
	if math.IsNaN(largest) || math.IsInf(largest, 0) {
		return d
	}
	var descending []float64
	if params.TopK > 0 && params.TopK < len(scores) || params.TopP < 1 {
		descending = slices.Clone(scores)
		slices.Sort(descending)
		slices.Reverse(descending)
	}
	distribution := func(slack float64) []float64 {
		least, most := leastKept(scores, descending, params, slack), largest
		if params.XTC.Acts(output.Uniform) {
			most = mostKept(scores, least, &params.XTC, slack)
		}
		return survivors(scores, least, most, float64(params.Temperature))
	}
	d.loose, d.strict = distribution(drawSlack), distribution(-drawSlack)
	return d
}

// firstShown is the first position of a history that a range shows.
func firstShown(tokens []int32, span int) int {
	if span <= 0 {
		return 0
	}
	return max(0, len(tokens)-span)
}

// penalizeRepeats is DRY, in quadratic time.
func penalizeRepeats(scores []float64, dry *sampler.DRY, tokens []int32) {
	if dry.Multiplier == 0 {
		return
	}
	tokens = tokens[firstShown(tokens, dry.Range):]
	table, ending := (*breakers.Table)(dry.Breakers), tokens
	for start := range tokens {
		if length := table.Longest(tokens[start:]); length > 0 {
			ending = tokens[start+length:]
		}
	}
	penalties := make([]float64, len(scores))
	for position, next := range tokens {
		length := 0
		for length < min(position, len(ending)) && tokens[position-1-length] == ending[len(ending)-1-length] {
			length++
		}
		if position > 0 && length >= dry.AllowedLength && int(next) < len(scores) && !table.Has(next) {
			penalties[next] = max(penalties[next], float64(dry.Multiplier)*math.Pow(float64(dry.Base), float64(length-dry.AllowedLength)))
		}
	}
	for token, penalty := range penalties {
		scores[token] -= min(penalty, math.MaxFloat32)
	}
}

func penalized(logits []float32, params *sampler.Params, tokens []int32, promptTokens int) []float64 {
	scores := make([]float64, len(logits))
	for token, logit := range logits {
		scores[token] = float64(logit)
	}
	for _, bias := range params.Bias {
		scores[bias.Token] += float64(bias.Bias)
	}
	inReply := map[int32]int{}
	for position := firstShown(tokens, params.PenaltyRange); position < len(tokens); position++ {
		token := tokens[position]
		count := inReply[token]
		if position >= promptTokens {
			count++
		}
		inReply[token] = count
	}
	for token, count := range inReply {
		if int(token) >= len(scores) {
			continue
		}
		if scores[token] > 0 {
			scores[token] /= float64(params.RepetitionPenalty)
		} else {
			scores[token] *= float64(params.RepetitionPenalty)
		}
		if count > 0 {
			scores[token] -= float64(params.PresencePenalty) + float64(count)*float64(params.FrequencyPenalty)
		}
	}
	return scores
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

// leastKept returns the smallest score that survives the cuts. descending has the
// scores, or is nil if neither top-k nor top-p cuts.
func leastKept(scores, descending []float64, params *sampler.Params, slack float64) float64 {
	largest, least := slices.Max(scores), -math.MaxFloat64
	temperature := max(float64(params.Temperature), math.SmallestNonzeroFloat32)
	if params.TemperatureLast {
		temperature = 1
	}
	if params.TopNSigma > 0 {
		least = largest - float64(params.TopNSigma)*deviation(scores)*(1+slack)
	}
	if params.TopK > 0 && params.TopK < len(scores) {
		least = max(least, descending[params.TopK-1])
	}
	if params.TopP < 1 {
		probabilities := survivors(descending, least, largest, temperature)
		kept, missing := 1, float64(params.TopP)+slack-probabilities[0]
		for ; kept < len(descending) && missing > 0; kept++ {
			missing -= probabilities[kept]
		}
		least = max(least, descending[kept-1])
	}
	return max(least, largest+temperature*min(0, math.Log(float64(params.MinP)*(1-slack))))
}

// deviation is the standard deviation of the finite scores.
func deviation(scores []float64) float64 {
	finite := slices.DeleteFunc(slices.Clone(scores), func(score float64) bool { return math.IsInf(score, -1) })
	mean, squares := sum(finite)/float64(len(finite)), 0.0
	for _, score := range finite {
		squares += (score - mean) * (score - mean)
	}
	return math.Sqrt(squares / float64(len(finite)))
}

// mostKept returns the largest score that survives XTC.
func mostKept(scores []float64, least float64, xtc *sampler.XTC, slack float64) float64 {
	largest := slices.Max(scores)
	most := largest
	for token, probability := range survivors(scores, least, largest, 1) {
		if scores[token] >= least && probability >= float64(xtc.Threshold)*(1+slack) {
			most = min(most, scores[token])
		}
	}
	for token, score := range scores {
		if score > most && slices.Contains(xtc.Protected, int32(token)) {
			return largest
		}
	}
	return most
}

// survivors returns the probabilities when only the scores from least to most are left.
func survivors(scores []float64, least, most, temperature float64) []float64 {
	probabilities := make([]float64, len(scores))
	if temperature == 0 {
		probabilities[slices.Index(scores, most)] = 1
		return probabilities
	}
	for token, score := range scores {
		if least <= score && score <= most {
			probabilities[token] = math.Exp((score - most) / temperature)
		}
	}
	total := sum(probabilities)
	for token := range probabilities {
		probabilities[token] /= total
	}
	return probabilities
}

// chosen returns the token that a draw selects, and where its interval begins.
func (d draw) chosen(uniform float64) (token int, start float64) {
	var cumulative float64
	for candidate, probability := range d.strict {
		if probability > 0 {
			token, start = candidate, cumulative
		}
		if cumulative += probability; cumulative > uniform {
			break
		}
	}
	return token, start
}

// sharpUniform returns a random draw, moved to just inside an edge of its token's
// interval: there the slightest error in the distribution changes the token.
func (d draw) sharpUniform(source random) float32 {
	uniform := source.Float32()
	if d.strict == nil {
		return uniform
	}
	token, start := d.chosen(float64(uniform))
	margin := min(4*drawSlack, d.strict[token]/2)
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
		want, _ := d.chosen(uniform)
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
