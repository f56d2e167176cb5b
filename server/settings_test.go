package server

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
)

func TestEveryProtocolTakesACacheSalt(t *testing.T) {
	h := servingFake(t, Config{})
	const salt = `"cache_salt":"12"`
	for path, body := range map[string]string{
		completions:                     `{"prompt":"hi",` + salt + `}`,
		chat:                            `{` + userSaysHi + `,` + salt + `}`,
		"/models/org/model/chat":        `{"memory":"hi",` + salt + `}`,
		"/playground/chat":              `{"text":"hi",` + salt + `}`,
		"/v1/models/org/model:predict":  `{"instances":["hi"],"parameters":{` + salt + `}}`,
		"/v2/models/org/model/generate": `{"text_input":"hi",` + salt + `}`,
		"/v2/models/org/model/infer":    `{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":["hi"]}],"parameters":{` + salt + `}}`,
	} {
		h.post(path, body).is(200)
		equal(t, h.only().CacheSalt, "12")
	}
	_, _, err := h.stream(&borav1.PredictRequest{Input: &borav1.PredictRequest_Text{Text: "hi"}, CacheSalt: "12"})
	must(t, err)
	equal(t, h.only().CacheSalt, "12")
}

func paramsOf(t *testing.T, text string) (params settings.Params) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &params))
	return params
}

func TestEveryProtocolTakesEverySetting(t *testing.T) {
	h := servingFake(t, Config{})
	samples := map[settings.Kind]string{
		settings.Number: "0.5", settings.Whole: "3", settings.Seed: "7", settings.Switch: "true",
		settings.Texts: `["a"]`, settings.Cuts: `[{"after_tokens":2,"keep":1}]`, settings.Constraint: `{"json":{"b":1,"a":null}}`,
	}
	for _, setting := range settings.Table {
		sample := samples[setting.Kind]
		want := paramsOf(t, fmt.Sprintf("{%q:%s}", setting.Name, sample))
		check := func(path, body string) {
			t.Helper()
			h.post(path, body).is(200)
			got := h.only().Params
			equal(t, setting.Field(&got), setting.Field(&want))
		}
		check("/playground/chat", fmt.Sprintf(`{"text":"hi","generation_params":{%q:%s}}`, setting.Name, sample))
		for _, name := range append([]string{setting.Name}, setting.Aliases...) {
			field := fmt.Sprintf("%q:%s", name, sample)
			check(completions, `{"prompt":"hi",`+field+`}`)
			if name == "logprobs" {
				continue
			}
			check(chat, `{`+userSaysHi+`,`+field+`}`)
			check("/models/org/model/chat", `{"memory":"hi","generation_params":{`+field+`}}`)
			check("/v1/models/org/model:predict", `{"instances":["hi"],"parameters":{`+field+`}}`)
			check("/v2/models/org/model/infer", fmt.Sprintf(
				`{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":["hi"]}],"parameters":{%q:%q}}`, name, sample))
		}
	}
	h.get("/playground/settings").is(200, `"name":"dry_multiplier"`)
}

// tavernDefaults has each field that SillyTavern sends to vLLM, llama.cpp or
// text-generation-webui, with the value that it has while its feature is off.
const tavernDefaults = `"max_new_tokens":30,"max_tokens":30,"n_predict":30,"num_predict":30,"temperature":0.7,"top_p":0.5,"top_k":40,"min_p":0,
	"typical_p":1,"typical":1,"sampler_seed":-1,"seed":-1,"repetition_penalty":1.2,"rep_pen":1.2,"repeat_penalty":1.20,"frequency_penalty":0,
	"presence_penalty":0,"skew":0,"min_length":0,"min_tokens":0,"num_beams":1,"length_penalty":1,"early_stopping":false,"add_bos_token":true,
	"smoothing_factor":0,"dry_allowed_length":2,"dry_multiplier":0,"dry_base":1.75,"dry_penalty_last_n":0,
	"dry_sequence_breakers":"[\"\\n\", \":\"]","max_tokens_second":0,"stopping_strings":["\nAl:"],"stop":["\nAl:"],
	"truncation_length":1000000,"num_ctx":1000000,"ban_eos_token":false,"ignore_eos":false,"skip_special_tokens":true,"include_reasoning":true,
	"top_a":0,"tfs":1,"tfs_z":1,"epsilon_cutoff":0,"eta_cutoff":0,"mirostat_mode":0,"mirostat":0,"custom_token_bans":"","banned_strings":[],
	"xtc_threshold":0.1,"xtc_probability":0,"nsigma":0,"top_n_sigma":0,"min_keep":0,"adaptive_target":-0.01,
	"rep_pen_range":0,"repetition_penalty_range":0,"repeat_last_n":0,"rep_pen_slope":1,"encoder_repetition_penalty":1,"no_repeat_ngram_size":0,
	"penalty_alpha":0,"temperature_last":true,"do_sample":true,"guidance_scale":1,"grammar_string":"","grammar":"","json_schema":{},"n":1,
	"spaces_between_special_tokens":true,"logit_bias":[],
	"sampler_priority":["repetition_penalty","dry","temperature","top_n_sigma","top_k","top_p","typical_p","min_p","xtc"],
	"samplers":["penalties","dry","top_n_sigma","top_k","typ_p","top_p","min_p","xtc","temperature"]`

func TestNothingOfSillyTavernsIsIgnored(t *testing.T) {
	h := servingFake(t, Config{})
	h.post(completions, `{"prompt":"hi",`+tavernDefaults+`}`).is(200)
	equal(t, h.only().Params.DRYSequenceBreakers, []string{"\n", ":"})
	equal(t, strings.Contains(h.log.String(), "unknown field"), false)

	for _, field := range strings.Fields(`typical_p:0.9 typical:0.9 tfs:0.9 tfs_z:0.9 top_a:0.1 skew:1 num_beams:2 smoothing_factor:0.2
		max_tokens_second:5 epsilon_cutoff:1 eta_cutoff:1 mirostat_mode:2 mirostat:2 min_keep:2 adaptive_target:0.5 rep_pen_slope:0.7
		encoder_repetition_penalty:1.1 no_repeat_ngram_size:3 penalty_alpha:0.6 guidance_scale:2 grammar_string:"a" grammar:"a"
		dynamic_temperature:true dynatemp_range:0.5 rep_pen:1.3 dry_sequence_breakers:"[oops" custom_token_bans:"a"
		samplers:["top_p","top_k"] samplers:["penalties","top_p","temperature"] sampler_order:[0,2,6]`) {
		name, value, _ := strings.Cut(field, ":")
		// Of two equal keys the later counts.
		h.post(completions, fmt.Sprintf(`{"prompt":"hi",%s,%q:%s}`, tavernDefaults, name, value)).is(400).has("error.param", `"`+name+`"`)
	}
}

func TestOtherServersSpellings(t *testing.T) {
	h := servingFake(t, Config{})
	for fields, want := range map[string]settings.Params{
		`"custom_token_bans":"4,5","ban_eos_token":true`:                   {BannedTokens: []int32{4, 5}, BanEndTokens: true},
		`"custom_token_bans":[4],"logit_bias":[[5,false],[6,-2]]`:          {BannedTokens: []int32{4, 5}, LogitBias: map[int32]float64{6: -2}},
		`"do_sample":false,"temperature":0.7`:                              {Temperature: new(0.0)},
		`"n_probs":10,"n_predict":-1`:                                      {Logprobs: new(10)},
		`"truncation_length":100,"max_tokens":30`:                          {MaxInputTokens: new(70), MaxOutputTokens: new(30)},
		`"bad_words":false,"banned_strings":"","dry_sequence_breakers":""`: {DRYSequenceBreakers: []string{}},
		`"temperature":2,"top_p":0.5,"samplers":"top_k;top_p;temperature"`: {Temperature: new(2.0), TopP: new(0.5), TemperatureLast: new(true)},
		`"temperature":2,"top_p":0.5,"sampler_order":[6,5,0,2]`:            {Temperature: new(2.0), TopP: new(0.5), TemperatureLast: new(false)},
	} {
		h.post(completions, `{"prompt":"hi",`+fields+`}`).is(200)
		want.BestOf = new(1)
		equal(t, h.only().Params, want)
	}
	for _, order := range []string{
		`"dry","top_p","temperature","min_p","xtc"`, `"dry","min_p","top_p","xtc","temperature"`,
		`"temperature","dry","top_p","min_p","xtc"`, `"dry","top_p","min_p","temperature","xtc"`,
	} {
		h.post(completions, `{"prompt":"hi","temperature":2,"top_p":0.5,"min_p":0.1,"dry_multiplier":1,"xtc_probability":1,"samplers":[`+order+`]}`).is(400, "samplers: this order")
	}
}

func TestARequestsBansAddToTheServers(t *testing.T) {
	for _, setting := range settings.Table {
		if !setting.Adds {
			continue
		}
		defaults := paramsOf(t, fmt.Sprintf(`{"temperature":0,"max_output_tokens":16,"ignore_eos":true,%q:["e"]}`, setting.Name))
		h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 1024, Settings: settings.File{GenerationParams: defaults}})
		clear := fmt.Sprintf(`"clear_%s":true`, setting.Name)
		for _, name := range append([]string{setting.Name}, setting.Aliases...) {
			for fields, holds := range map[string][2]bool{
				fmt.Sprintf(`%q:[]`, name): {false, true}, fmt.Sprintf(`%q:["zzz"]`, name): {false, true}, fmt.Sprintf(`%q:["a"]`, name): {false, false},
				clear: {true, true}, fmt.Sprintf(`%s,%q:["a"]`, clear, name): {true, false},
			} {
				for _, route := range textRoutes {
					text := route.text(h.post(route.path, route.with(fields)).is(200))
					if strings.Contains(text, "e") != holds[0] || !holds[1] && strings.Contains(text, "a") {
						t.Errorf("%s with %s says %q", route.path, fields, text)
					}
				}
			}
		}
	}
}

func TestEveryListHasAClearField(t *testing.T) {
	h := servingFake(t, Config{})
	for _, setting := range settings.Table {
		if !setting.IsList() {
			continue
		}
		for _, route := range textRoutes {
			for _, on := range []bool{true, false} {
				h.post(route.path, route.with(fmt.Sprintf(`"clear_%s":%t`, setting.Name, on))).is(200)
				equal(t, setting.IsCleared(h.only().Params), on)
			}
		}
		h.post(inferRoute.path, inferRoute.with(fmt.Sprintf(`"clear_%s":"true"`, setting.Name))).is(200)
		equal(t, setting.IsCleared(h.only().Params), true)
	}
}
