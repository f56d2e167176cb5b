package settings

// Params is the table of generation settings. Flags, the config file, every protocol,
// the playground and docs/configuration.md follow from its tags, which Setting explains.
// A new setting needs a row here, a field in inference.proto, and the code that applies it.
//
// A nil field is unset, and zero is a value. A list replaces the server's, unless it is tagged adds.
type Params struct {
	BestOf          *int     `json:"best_of,omitempty" default:"1" range:"1 to 128" label:"Sampling/Candidates" help:"The number of candidates"`
	Temperature     *float64 `json:"temperature,omitempty" default:"1" range:"0 or more" label:"Sampling/Temperature" help:"0 is greedy"`
	TopP            *float64 `json:"top_p,omitempty" default:"1" range:"0 to 1" label:"Sampling/Top-p" help:"Keeps the likeliest tokens up to this total probability; may be 0 only at temperature 0"`
	MinP            *float64 `json:"min_p,omitempty" default:"0" range:"0 to 1" label:"Sampling/Min-p" help:"Drops tokens whose probability is below this fraction of the top token's"`
	TopK            *int     `json:"top_k,omitempty" default:"0" range:"-1 or more" label:"Sampling/Top-k" help:"Keeps this many likeliest tokens; 0 and -1 keep all"`
	Seed            *int64   `json:"seed,omitempty" aliases:"sampler_seed random_seed" unset:"random" label:"Sampling/Seed" help:"Makes the reply repeatable; -1 is random"`
	MaxInputTokens  *int     `json:"max_input_tokens,omitempty" range:"1 or more" label:"Sampling/Input tokens" help:"Truncates a longer input"`
	MaxOutputTokens *int     `json:"max_output_tokens,omitempty" aliases:"max_tokens max_new_tokens n_predict num_predict" flag:"max-tokens" unset:"64" range:"1 or more" label:"Sampling/Output tokens" help:"The most tokens in a candidate"`
	StoppingWords   []string `json:"stopping_words,omitzero" aliases:"stop stopping_strings" flag:"stop" entries:"256" bytes:"1024" label:"Sampling/Stopping words" help:"Ends a reply before the first of these texts; special tokens match too"`

	PresencePenalty        *float64 `json:"presence_penalty,omitempty" default:"0" range:"-2 to 2" label:"Penalties/Presence" help:"Subtracted from the logit of each token that is already in the reply"`
	FrequencyPenalty       *float64 `json:"frequency_penalty,omitempty" default:"0" range:"-2 to 2" label:"Penalties/Frequency" help:"Subtracted from a token's logit once for each time it is in the reply"`
	RepetitionPenalty      *float64 `json:"repetition_penalty,omitempty" aliases:"rep_pen repeat_penalty" default:"1" range:"above 0" label:"Penalties/Repetition" help:"Scales down the logits of tokens that are in the prompt or the reply; 1 is off"`
	RepetitionPenaltyRange *int     `json:"repetition_penalty_range,omitempty" aliases:"rep_pen_range repeat_last_n" default:"0" range:"-1 or more" label:"Penalties/Range" help:"How many recent tokens the presence, frequency and repetition penalties count; 0 and -1 mean all"`

	DRYMultiplier       *float64 `json:"dry_multiplier,omitempty" default:"0" range:"0 to 100" label:"DRY/Multiplier" help:"DRY's penalty for a token that would extend a repeated run; 0 is off"`
	DRYBase             *float64 `json:"dry_base,omitempty" default:"1.75" range:"0 to 100" label:"DRY/Base" help:"Multiplies DRY's penalty for each further token of a run; at least 1 while DRY is on"`
	DRYAllowedLength    *int     `json:"dry_allowed_length,omitempty" default:"2" range:"0 or more" label:"DRY/Allowed length" help:"The longest run that DRY lets repeat"`
	DRYPenaltyLastN     *int     `json:"dry_penalty_last_n,omitempty" default:"0" range:"-1 or more" label:"DRY/Range" help:"How many recent tokens DRY searches; 0 and -1 mean all"`
	DRYSequenceBreakers []string `json:"dry_sequence_breakers,omitzero" quoted:"true" default:"[\"\\n\", \":\", \"\\\"\", \"*\"]" entries:"64" bytes:"64" label:"DRY/Sequence breakers" help:"Texts that end a run for DRY"`

	XTCProbability  *float64 `json:"xtc_probability,omitempty" default:"0" range:"0 to 1" label:"XTC and top-nσ/XTC probability" help:"How often XTC drops the likeliest tokens; 0 is off"`
	XTCThreshold    *float64 `json:"xtc_threshold,omitempty" default:"0.1" range:"0 to 1" label:"XTC and top-nσ/XTC threshold" help:"XTC drops all tokens of at least this probability, except the least likely of them; above 0.5 is off"`
	TopNSigma       *float64 `json:"top_n_sigma,omitempty" aliases:"nsigma" default:"0" range:"-1 or more" label:"XTC and top-nσ/Top-nσ" help:"Keeps logits within this many standard deviations of the largest; 0 or less is off"`
	TemperatureLast *bool    `json:"temperature_last,omitempty" default:"false" label:"XTC and top-nσ/Temperature last" help:"Applies the temperature after top-p and min-p, as llama.cpp does"`

	BannedStrings []string `json:"banned_strings,omitzero" adds:"true" entries:"2048" bytes:"256" label:"Bans/Banned strings" help:"Texts that a reply may not contain, in any letter case"`
	BadWords      []string `json:"bad_words,omitzero" adds:"true" entries:"2048" bytes:"256" label:"Bans/Bad words" help:"Texts that a reply may not contain, in this exact case; their leading spaces are ignored"`

	MinOutputTokens *int  `json:"min_output_tokens,omitempty" aliases:"min_tokens min_length" flag:"min-tokens" default:"0" range:"0 or more" label:"Length and pruning/Fewest tokens" help:"The fewest tokens before an end token or a stopping word may end a reply"`
	IgnoreEOS       *bool `json:"ignore_eos,omitempty" default:"false" label:"Length and pruning/Ignore end tokens" help:"Goes on past the checkpoint's end tokens"`
	Prune           []Cut `json:"prune,omitzero" entries:"32" label:"Length and pruning/Prune" help:"Keeps only the best candidates after so many tokens"`

	StructuredOutputs   *Structured `json:"structured_outputs,omitempty" help:"Constrains the reply to a JSON Schema, any JSON object, a regular expression or a choice"`
	ThinkingTokenBudget *int        `json:"thinking_token_budget,omitempty" aliases:"thinking_budget_tokens reasoning_budget_tokens" range:"-1 or more" label:"Length and pruning/Thought tokens" help:"Closes a chat's thought after this many tokens; -1 is no limit"`

	Logprobs *int `json:"logprobs,omitempty" range:"0 to 20" help:"Reports each token's log-probability, with this many alternatives"`

	// Only the OpenAI routes have these. A server's only default is its checkpoint's BannedTokens, which they add to.
	LogitBias                  map[int32]float64 `json:"-"`
	StopTokenIDs, BannedTokens []int32           `json:"-"`
	BanEndTokens               bool              `json:"-"`

	// GreedyAlone says that the Temperature of 0 is only the checkpoint's do_sample: false. It
	// does not hold for several candidates, which would all be the same.
	GreedyAlone bool `json:"-"`
	// cleared has a bit for each list that Setting.Clear was called for.
	cleared uint64
}
