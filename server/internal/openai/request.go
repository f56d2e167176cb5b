package openai

import (
	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
)

// request is what completions and chat have in common.
type request struct {
	// id, unless empty, is what the client wants the reply to be known by.
	id     string
	inputs []predict.Input
	// template is the service's request, but for its Input.
	template predict.Request
	// n is the number of choices for each input.
	n int
	// truncate is vLLM's truncate_prompt_tokens.
	truncate *int
	// context, unless 0, is what the client takes the context to be.
	context int
	// orders are the orders of samplers that the client asks for.
	orders   []samplerOrder
	spelling fault.Spelling

	stream                        bool
	includeUsage, continuousUsage bool
	// withTokenIDs adds each choice's ids; tokensAsIDs spells logprobs' tokens so.
	withTokenIDs, tokensAsIDs bool
	withScores                bool
	// promptTop is prompt_logprobs.
	promptTop *int
}

func flag(o *decode.Object, name string, fallback bool) bool {
	return decode.Or(o.Take(name).Bool(), fallback)
}

// read takes the common fields. inputField is what the route calls its input.
func (r *request) read(body *decode.Object, inputField string) {
	r.id = readID(body)

	r.readParams(body)
	body.Take("formatter").Object(func(o *decode.Object) {
		r.template.Formatter.TruncateStep = o.Take("truncate_step").Int()
		o.RefuseRemaining()
	})
	r.template.CacheSalt = decode.CacheSalt(body)
	r.template.ShowSpecialTokens = !flag(body, "skip_special_tokens", true)
	r.template.KeepStopText = decode.Or(body.TakeEither("include_stop_str_in_output", "no_stop_trim").Bool(), false)
	r.n = decode.Or(body.TakeEither("n", "n_cmpl").Int(), 1)

	r.stream = flag(body, "stream", false)
	body.Take("stream_options").Object(func(o *decode.Object) {
		r.includeUsage = flag(o, "include_usage", false)
		r.continuousUsage = flag(o, "continuous_usage_stats", false)
	})
	r.withTokenIDs = flag(body, "return_token_ids", false)
	r.tokensAsIDs = flag(body, "return_tokens_as_token_ids", false)
	r.withScores = flag(body, "return_scores", false)
	r.readEcho(body)
	spellInput(r.spelling, inputField)
}

// readID takes vLLM's request_id, which is SGLang's rid. Every chunk of a stream repeats it.
func readID(body *decode.Object) string {
	const maxBytes = 256
	value := body.TakeEither("request_id", "rid")
	id := value.TextUnlessZero()
	if len(id) > maxBytes {
		value.Fail("is over the limit of %d bytes", maxBytes)
	}
	return id
}

// spellInput gives every kind of input the route's one name for it.
func spellInput(spelling fault.Spelling, field string) fault.Spelling {
	for _, kind := range []string{"text", "tokens", "tokens.ids", "chat"} {
		spelling[kind] = field
	}
	return spelling
}

// settle fills in what depends on the server. Candidates are ranked only when more
// are sampled than returned, and a request for one choice gets the best of the
// server's default number, as on every other protocol.
func (r *request) settle(defaultBestOf int, info predict.Info) error {
	params := &r.template.Params
	switch {
	case r.n < 1:
		return fault.Invalid("n", "must be at least 1")
	case params.BestOf == nil && r.n == 1 && !r.template.PromptOnly:
		params.BestOf = &defaultBestOf
	case params.BestOf == nil:
		params.BestOf, r.spelling["best_of"] = &r.n, "n"
	case *params.BestOf < r.n:
		return fault.Invalid("best_of", "must be at least n, which is %d", r.n)
	}
	r.template.Choices = r.n
	switch {
	case *params.BestOf > r.n:
		r.template.Order = predict.BestFirst
	case r.withScores:
		r.template.Order = predict.AsSampledAndScored
	default:
		r.template.Order = predict.AsSampled
	}

	r.settleInputLength(info)
	return r.settleOrder(info.Defaults)
}

func (r *request) settleInputLength(info predict.Info) {
	params := &r.template.Params
	roomIn := func(context int) *int {
		reply := decode.Or(params.MaxOutputTokens, max(r.template.FallbackOutputTokens, 1))
		if r.template.PromptOnly {
			reply = 0
		}
		return new(max(context-max(reply, 0), 1))
	}
	// vLLM's clients count on a raw prompt keeping just as many tokens as they name.
	if r.truncate != nil && r.inputs[0].Chat == nil && r.template.Formatter.TruncateStep == nil {
		r.template.Formatter.TruncateStep = new(0)
	}
	switch {
	case decode.Or(r.truncate, 0) == -1:
		// vLLM's -1 keeps as much as leaves room for the reply.
		params.MaxInputTokens = roomIn(info.MaxContext)
	case r.truncate != nil:
		params.MaxInputTokens = r.truncate
	case params.MaxInputTokens == nil && r.context > 0 && r.context <= info.MaxContext:
		params.MaxInputTokens = new(min(*roomIn(r.context), decode.Or(info.Defaults.MaxInputTokens, r.context)))
	}
}
