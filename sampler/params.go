// Package sampler defines how a token is chosen from logits: the parameters,
// the reference sampler that every back end must agree with, the counter-based
// generator, and stop matching on text. A StopMatcher belongs to one
// goroutine; the rest is safe for concurrent use.
package sampler

// Params are the settings of the sampling chain, which applies them in the
// order of the fields. Start from Neutral: the zero value is not valid.
type Params struct {
	// Bias is added to the logits of the tokens that it names, each at most
	// once. Negative infinity bans a token.
	Bias []TokenBias
	// RepetitionPenalty divides the positive logits, and multiplies the negative
	// ones, of tokens that occur in the prompt or the reply. 1 is off.
	RepetitionPenalty float32
	// PresencePenalty is subtracted once from each token that the reply holds.
	PresencePenalty float32
	// FrequencyPenalty is subtracted for each time that the reply holds a token.
	FrequencyPenalty float32
	// PenaltyRange, if above 0, shows those three penalties only so many of the
	// latest tokens.
	PenaltyRange int
	DRY          DRY
	// TopNSigma keeps the logits that lie within this many standard deviations,
	// taken over all finite logits, of the largest. 0 or less is off.
	TopNSigma float32
	// Temperature divides the logits' distances from the largest. 0 takes the
	// largest, and the lowest id among equals.
	Temperature float32
	// TopK keeps the K largest logits and any that equal the last of them.
	// 0 or less, or more than the vocabulary, is off.
	TopK int
	// TopP keeps the fewest likeliest tokens that hold this share of what TopK
	// left, and any that equal the last of them. 1 is off.
	TopP float32
	// MinP keeps tokens at least this many times as likely as the likeliest.
	MinP float32
	XTC  XTC
	// TemperatureLast has TopP and MinP judge the probabilities at temperature 1,
	// as llama.cpp does, so that Temperature shapes only the draw.
	TemperatureLast bool
}

// TokenBias is an amount added to one token's logit.
type TokenBias struct {
	Token int32
	Bias  float32
}

// TokenLogprob is a token with the model's own natural-log probability for it:
// before biases, penalties, temperature and cuts.
type TokenLogprob struct {
	Token   int32
	Logprob float32
}

// Neutral returns the parameters that sample the model's own distribution.
func Neutral() Params {
	return Params{RepetitionPenalty: 1, Temperature: 1, TopP: 1}
}
