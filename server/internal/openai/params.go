package openai

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"bora/internal/settings"
	"bora/server/internal/decode"
)

// readParams takes the generation settings, under the names of OpenAI, vLLM, llama.cpp
// and text-generation-webui. The route has taken logprobs, which each spells its own way.
func (r *request) readParams(body *decode.Object) {
	// For llama.cpp and Ollama, a negative length is no limit.
	for _, name := range []string{"n_predict", "num_predict"} {
		if body.Peek(name).IsNegative() {
			body.Ignore(name)
			r.template.FillContext = true
		}
	}
	// Clients turn a feature off with an empty value of any type.
	for _, name := range []string{"bad_words", "banned_strings", "dry_multiplier", "xtc_probability"} {
		if value := body.Peek(name); value.IsZero() && !value.IsList() && !value.Equals("0") {
			body.Ignore(name)
		}
	}
	// Clients that move to the newer name often keep sending the older one.
	length := body.Take("max_completion_tokens")
	if length.IsSet() {
		body.Ignore("max_tokens")
	}
	params := &r.template.Params
	*params, r.spelling = decode.GenerationParams(body)
	if length.IsSet() {
		params.MaxOutputTokens, r.spelling["max_output_tokens"] = length.Int(), length.Path()
	}
	if r.truncate = body.Take("truncate_prompt_tokens").Int(); r.truncate != nil {
		delete(r.spelling, "max_input_tokens")
	}
	for setting, usual := range map[string]string{
		"max_output_tokens": "max_tokens", "min_output_tokens": "min_tokens", "max_input_tokens": "truncate_prompt_tokens", "stopping_words": "stop",
	} {
		r.spelling[setting] = cmp.Or(r.spelling[setting], usual)
	}
	r.context = decode.Or(body.TakeEither("truncation_length", "num_ctx").Int(), 0)
	r.orders = readOrders(body)
	if !flag(body, "do_sample", true) {
		params.Temperature = new(0.0)
	}

	params.StopTokenIDs = body.Take("stop_token_ids").TokenIDs()
	params.BanEndTokens = flag(body, "ban_eos_token", false)
	params.BannedTokens = readTokenBans(body.Take("custom_token_bans"))
	if params.BannedTokens == nil {
		r.spelling["custom_token_bans"] = "logit_bias"
	}
	readLogitBias(body.Take("logit_bias"), params)
}

// readTokenBans reads a list of token ids, or a string of them with commas between.
func readTokenBans(value decode.Value) (ids []int32) {
	if value.IsZero() {
		return nil
	}
	if !value.IsString() {
		return value.TokenIDs()
	}
	for entry := range strings.FieldsFuncSeq(decode.Or(value.Text(), ""), func(r rune) bool { return r == ',' || r == ' ' }) {
		id, err := strconv.ParseInt(entry, 10, 32)
		if err != nil {
			value.Fail("must be token ids with commas between")
		}
		ids = append(ids, int32(id))
	}
	return ids
}

// readLogitBias reads OpenAI's table, or llama.cpp's pairs, in which false bans a token.
func readLogitBias(value decode.Value, params *settings.Params) {
	if value.IsZero() {
		return
	}
	params.LogitBias = map[int32]float64{}
	add := func(id int32, bias decode.Value) {
		if bias.Equals("false") {
			params.BannedTokens = append(params.BannedTokens, id)
		} else {
			params.LogitBias[id] = decode.Or(bias.Float(), 0)
		}
	}
	if !value.IsList() {
		value.Object(func(o *decode.Object) {
			for _, key := range o.Remaining() {
				entry := o.Require(key)
				id, err := strconv.ParseInt(key, 10, 32)
				if err != nil {
					entry.Fail("the key must be a token id")
				}
				add(int32(id), entry)
			}
		})
		return
	}
	value.Each(math.MaxInt16, func(entry decode.Value) {
		var pair []decode.Value
		entry.Each(2, func(part decode.Value) { pair = append(pair, part) })
		if len(pair) < 2 {
			entry.Fail("must be a token id and its bias")
			return
		}
		add(int32(decode.Or(pair[0].Int(), 0)), pair[1])
	})
}
