package predict

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/invalid"
	"bora/internal/settings"
	"bora/sampler"
)

// checkParams checks a request's settings against the model. params has them merged with the server's.
func (p *predictor) checkParams(request *Request, params settings.Params) error {
	// A list's limit is for the request's own entries.
	if err := request.Params.Over(p.Info().Defaults).Validate(); err != nil {
		return err
	}
	for i, cut := range request.Params.Prune {
		if cut.Keep < request.Choices {
			return invalid.Field(fmt.Sprintf("prune[%d].keep", i), "is %d, but %d choices are asked for", cut.Keep, request.Choices)
		}
	}
	// A model without a tokenizer refuses the request's lists of texts, but ignores the server's,
	// so that one --config file serves both a model and its synthetic twin.
	for _, setting := range settings.Table {
		if texts, ok := setting.Field(&request.Params).(*[]string); ok && len(*texts) > 0 && p.Tokenizer == nil {
			return errNoTokenizer(setting.Name)
		}
	}
	spareBiases := device.MaxBiases - len(params.StopTokenIDs) - len(p.EndTokens)
	return cmp.Or(
		checkCacheSalt(request.CacheSalt),
		p.checkShape(request, params),
		invalid.OutOfRange("prompt_logprobs", request.PromptLogprobs, 0, settings.MaxLogprobs, fmt.Sprint("from 0 to ", settings.MaxLogprobs)),
		p.checkIDs("stop_token_ids", params.StopTokenIDs),
		p.checkIDs("logit_bias", slices.Collect(maps.Keys(params.LogitBias))),
		p.checkIDs("custom_token_bans", params.BannedTokens),
		invalid.OverLimit("logit_bias", len(params.LogitBias), spareBiases, "entries"),
		// Some token must be left to sample.
		invalid.OverLimit("custom_token_bans", len(params.BannedTokens), max(min(spareBiases-len(params.LogitBias), p.Info().Vocabulary/2), 0), "entries"),
	)
}

func checkCacheSalt(salt string) error {
	return invalid.OverLimit("cache_salt", len(salt), MaxCacheSaltBytes, "bytes")
}

func (r *Request) client() engine.Client {
	return engine.Client{Tenant: r.Tenant, CacheSalt: r.CacheSalt, Siblings: r.BatchSize}
}

// engineRequest applies checked params, with every built-in default set, to a prompt. It
// leaves MaxTokens, the Judge and all that needs text to its caller.
func (p *predictor) engineRequest(ctx context.Context, request *Request, params settings.Params, prompt []int32) (engine.Request, error) {
	chain, err := p.chain(ctx, params)
	generation := engine.Request{
		Prompt: prompt, Adapter: p.Adapter, Client: request.client(), Params: chain,
		Candidates: *params.BestOf, MinTokens: *params.MinOutputTokens, Prune: engineCuts(request, params),
		Seed: rand.Uint64(), EndTokens: params.StopTokenIDs,
		PromptLogprobs: request.PromptOnly || request.PromptLogprobs != nil,
	}
	if params.Seed != nil && *params.Seed != -1 {
		generation.Seed = uint64(*params.Seed)
	}
	if !*params.IgnoreEOS {
		generation.EndTokens = slices.Concat(p.EndTokens, params.StopTokenIDs)
	}
	if params.Logprobs != nil {
		generation.TopLogprobs = *params.Logprobs
	}
	if request.PromptLogprobs != nil {
		generation.PromptTopLogprobs = *request.PromptLogprobs
	}
	return generation, err
}

// engineCuts makes the server's own cuts spare as many candidates as the client asked to get back.
func engineCuts(request *Request, params settings.Params) []engine.Cut {
	cuts := make([]engine.Cut, len(params.Prune))
	for i, cut := range params.Prune {
		cuts[i] = engine.Cut{AfterTokens: cut.AfterTokens, Keep: max(cut.Keep, request.Choices)}
	}
	return cuts
}

func (p *predictor) chain(ctx context.Context, params settings.Params) (chain sampler.Params, err error) {
	// The devices count in 32 bits.
	count := func(value *int) int { return min(*value, math.MaxInt32) }
	chain = sampler.Params{
		Bias:              p.biases(params),
		RepetitionPenalty: float32(*params.RepetitionPenalty),
		PresencePenalty:   float32(*params.PresencePenalty),
		FrequencyPenalty:  float32(*params.FrequencyPenalty),
		PenaltyRange:      count(params.RepetitionPenaltyRange),
		TopNSigma:         float32(*params.TopNSigma),
		Temperature:       float32(*params.Temperature),
		TemperatureLast:   *params.TemperatureLast,
		TopK:              count(params.TopK),
		TopP:              float32(*params.TopP),
		MinP:              float32(*params.MinP),
	}
	if *params.XTCProbability > 0 {
		chain.XTC = sampler.XTC{Probability: float32(*params.XTCProbability), Threshold: float32(*params.XTCThreshold), Protected: p.samplerTokens.protected}
	}
	if *params.DRYMultiplier > 0 {
		chain.DRY = sampler.DRY{
			Multiplier: float32(*params.DRYMultiplier), Base: float32(*params.DRYBase),
			AllowedLength: count(params.DRYAllowedLength), Range: count(params.DRYPenaltyLastN),
		}
		chain.DRY.Breakers, err = p.samplerTokens.breakers(ctx, params.DRYSequenceBreakers)
	}
	return chain, err
}

// biases names each token once, and a ban wins.
func (p *predictor) biases(params settings.Params) (biases []sampler.TokenBias) {
	amounts := map[int32]float64{}
	maps.Copy(amounts, params.LogitBias)
	banned := params.BannedTokens
	if params.BanEndTokens {
		banned = slices.Concat(banned, p.EndTokens)
	}
	for _, token := range banned {
		amounts[token] = math.Inf(-1)
	}
	for _, token := range slices.Sorted(maps.Keys(amounts)) {
		biases = append(biases, sampler.TokenBias{Token: token, Bias: float32(amounts[token])})
	}
	return biases
}
