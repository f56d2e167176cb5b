package decode

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"bora/internal/settings"
)

// unread says what becomes of some fields when a route has not taken them, at any depth of a body.
type unread struct {
	// names has spaces between them. After each may stand, behind = signs, the JSON values that ask
	// for nothing, or "negative" for any such number. Null, false, 0 and empty values always do.
	names string
	// reason refuses any other value. Without one, every value passes.
	reason string
	// zeroThatAsks is "0" or "false" where that value is a request too.
	zeroThatAsks string
}

const (
	lacking = "is not supported by this server"
	// misplaced is for what Bora does read, but not at that place or under that spelling.
	misplaced = "is not read here: settings go in snake_case at the top level of an OpenAI body, in KServe's parameters, or in Chaiverse's generation_params"
	chatOnly  = "is not read here: it belongs to a chat, in /v1/chat/completions or gRPC's Chat"
)

// unreadFields follows the request schemas of OpenAI, vLLM, SGLang, llama.cpp and Mistral, and what
// SillyTavern sends. docs/api.md lists the same names.
var unreadFields = []unread{
	// Labels, and hints about speed or routing: the reply is the same with or without them.
	{names: `user metadata safety_identifier session_id custom_labels annotations api_type api_server
		prediction prompt_cache_key prompt_cache_retention prompt_cache_options cache_control cache_prompt n_cache_reuse id_slot
		stream_interval backend_sampling speculative.n_min speculative.n_max speculative.p_min data_parallel_rank routed_dp_rank
		stream_reasoning disable_fallback`},
	// These only tune a feature that is refused below.
	{names: `parallel_tool_calls length_penalty early_stopping spaces_between_special_tokens
		mirostat_tau mirostat_eta dynatemp_exponent adaptive_decay smoothing_curve`},

	{reason: lacking + ": use tools and tool_choice in a chat", names: `functions function_call="none"="auto" web_search_options`},
	{reason: lacking + ": constrain a reply with a JSON Schema, a regular expression or a choice", names: `structural_tag
		guided_grammar grammar grammar_string grammar_lazy grammar_triggers ebnf allowed_token_ids`},
	{reason: lacking + ", which has one way to apply a schema", names: `guided_whitespace_pattern whitespace_pattern
		disable_any_whitespace disable_additional_properties
		guided_decoding_backend="auto"="xgrammar"="guidance"="outlines"="lm-format-enforcer"`},
	{reason: lacking + ", which reads and writes only text", names: `modalities=["text"] audio images image_data prompt_embeds
		mm_processor_kwargs media_io_kwargs images_config video_config use_audio_in_video max_dynamic_patch min_dynamic_patch`},
	{reason: lacking + ": write what the model should read into the prompt or a message's content", names: `suffix documents input_ids
		system refusal safe_prompt prompt_mode verbosity="medium" task phase="final_answer"`},
	{reason: lacking + ": its operator chooses the template, with --chat-template", names: `chat_template chat_format chat_parser`},
	{reason: lacking + ": its operator can set a floor on a scorer", names: `moderation guardrails`},
	{reason: lacking + ": use reasoning_effort or chat_template_kwargs in a chat", names: `reasoning thinking thinking_forced_open
		reasoning_control`},
	{reason: lacking + ", which keeps a chat's thought and calls out of its content: use /v1/completions for the raw text", zeroThatAsks: "false",
		names: `separate_reasoning=true parse_tool_calls=true reasoning_format="auto"="deepseek"`},
	{reason: lacking + ", which has no such sampler", names: `use_beam_search num_beams=1 penalty_alpha guidance_scale=1
		logits_processors custom_logit_processor custom_params vllm_xargs watermarking watermark={"enabled":false}
		tfs=1 tfs_z=1 typical_p=1 typical=1 top_a epsilon_cutoff eta_cutoff min_keep=1 skew smoothing_factor mirostat_mode mirostat
		adaptive_target=negative dynamic_temperature dynatemp_range dynatemp_mode dynatemp_max
		no_repeat_ngram_size encoder_repetition_penalty=1 rep_pen_slope=1 repetition_decay`},
	{reason: lacking + ": end a reply with stop or max_tokens", names: `stop_regex repetition_detection n_indent t_max_predict_ms=negative`},
	{reason: lacking + ": use banned_strings, bad_words or custom_token_bans", names: `banned_tokens bad_words_ids suppress_tokens`},
	{reason: lacking + ", which cuts the oldest input", names: `truncation_side="left" n_keep n_discard`},
	{reason: lacking + ", whose replies have no such part", names: `logprob_token_ids post_sampling_probs sampling_logprobs_mode
		return_prompt_text return_prompt_token_ids return_tokens return_hidden_states return_routed_experts return_meta_info
		return_cached_tokens_details return_spec_tokens_details return_input_ids_in_sglext return_output_ids_in_sglext
		return_sampling_mask return_flat_raw_output_top_logprobs return_progress timings_per_token response_fields
		preserved_tokens include_obfuscation with_pieces classification`},
	{reason: lacking + ", which treats all requests alike and keeps none", names: `priority service_tier="auto"="default"
		max_tokens_second store session_params kv_transfer_params ec_transfer_params bootstrap_host bootstrap_port bootstrap_room
		shared_memory_region`},
	{reason: lacking + ": name an adapter as the model", names: `lora`},
	{reason: lacking + ": use cache_salt", names: `extra_key`},
	{reason: lacking + ": use min_tokens", names: `min_new_tokens`},
	{reason: lacking + ": set continue_final_message beside messages", names: `prefix`},

	{reason: misplaced, names: `extra_body parameters generation_params generation_config sampling_params model_kwargs options cache_salt
		response_format={"type":"text"} guided_json guided_regex guided_choice json_schema regex`},
	{reason: chatOnly, names: `tools tool_choice="none"="auto" tool_calls tool_call_id`},
	{reason: chatOnly, zeroThatAsks: "false", names: `include_reasoning=true`},
	{reason: "is not read here: docs/api.md says which routes take it", names: `prompt messages formatter n=1 stream echo lora_path
		max_completion_tokens logit_bias stop_token_ids custom_token_bans ban_eos_token top_logprobs prompt_logprobs n_probs
		truncate_prompt_tokens chat_template_kwargs reasoning_effort continue_final_message scorer scorers`},
	{reason: misplaced, zeroThatAsks: "0", names: strings.Join(settingNames(), " ")},
}

// settingNames has every name under which GenerationParams takes something.
func settingNames() (names []string) {
	for _, setting := range settings.Table {
		names = append(names, namesOf(setting)...)
		if setting.IsList() {
			names = append(names, clearName(setting))
		}
	}
	return names
}

type unreadField struct {
	*unread
	neutral []string
}

// folded makes topP and top-p meet the rule of top_p, so that they are not lost for their spelling.
func folded(name string) string { return strings.ToLower(separators.Replace(name)) }

var (
	separators   = strings.NewReplacer("_", "", "-", "")
	unreadByName = func() map[string]unreadField {
		byName := map[string]unreadField{}
		for i := range unreadFields {
			for entry := range strings.FieldsSeq(unreadFields[i].names) {
				parts := strings.Split(entry, "=")
				byName[folded(parts[0])] = unreadField{&unreadFields[i], parts[1:]}
			}
		}
		return byName
	}()
)

// settle refuses a field that nobody took, if it asks for something. It reports whether the table has its name.
func (o *Object) settle(name string) (known bool) {
	field, known := unreadByName[folded(name)]
	if known && field.reason != "" {
		if value := o.Peek(name); field.asks(value.withoutNulls()) {
			value.Fail("%s", field.reason)
		}
	}
	return known
}

func (f unreadField) asks(value Value) bool {
	if value.IsZero() {
		return f.zeroThatAsks != "" && value.Equals(f.zeroThatAsks)
	}
	return !slices.ContainsFunc(f.neutral, func(neutral string) bool {
		return value.Equals(neutral) || neutral == "negative" && value.IsNegative()
	})
}

// withoutNulls drops the null fields that typed clients write into a small object.
func (v Value) withoutNulls() Value {
	const smallBytes = 1024
	var fields map[string]json.RawMessage
	if v.IsObject() && len(v.raw) <= smallBytes && json.Unmarshal(v.raw, &fields) == nil {
		maps.DeleteFunc(fields, func(_ string, raw json.RawMessage) bool { return !Value{raw: raw}.IsSet() })
		v.raw, _ = json.Marshal(fields) // They have just been read as JSON.
	}
	return v
}
