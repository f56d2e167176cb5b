package server

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
	"bora/quant"
)

// servingScorers returns a server whose replies have 8 tokens, with these entries of scorers.
func servingScorers(t *testing.T, fallback, format string, args ...any) *harness {
	log := &syncBuffer{}
	options := registry.Options{
		Model: testmodel.Dir(), Profile: quant.None, KVTokens: 1024, RewardFallback: fallback,
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	config := "generation_params: {seed: 1, max_output_tokens: 8, ignore_eos: true}\nscorers: [" + fmt.Sprintf(format, args...) + "]"
	must(t, settings.Decode([]byte(config), &options.Settings))
	h := servingModel(t, options)
	h.log = log
	return h
}

// judge is a scoring service. It gives its values in turn to the texts of a call, and keeps those texts.
type judge struct {
	url   string
	mu    sync.Mutex
	texts []string
}

// judging returns one that fails if it has no values.
func judging(t *testing.T, values ...float64) *judge {
	j := &judge{}
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Instances []string }
		if json.NewDecoder(r.Body).Decode(&asked) != nil || len(values) == 0 {
			http.Error(w, "no", http.StatusUnauthorized)
			return
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		j.texts = append(j.texts, asked.Instances...)
		_ = json.NewEncoder(w).Encode(map[string]any{"predictions": slices.Repeat(values, len(asked.Instances))[:len(asked.Instances)]})
	}))
	t.Cleanup(service.Close)
	j.url = service.URL
	return j
}

// endings returns the last bytes of each text since the last call. They are a candidate's own.
func (j *judge) endings() (endings []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, text := range j.texts {
		endings = append(endings, text[max(len(text)-8, 0):])
	}
	j.texts = nil
	return endings
}

func bestOf(count int32) *borav1.PredictRequest {
	return textRequest("hi", &borav1.GenerationParams{BestOf: &count, Logprobs: new(int32(2))})
}

func TestEveryProtocolHasEachScorersValue(t *testing.T) {
	h := servingScorers(t, "", "{name: fun, model: %q, weight: 2}, {name: safe, model: %q, min: 0}", judging(t, 9, 1, 2).url, judging(t, -1, 0.5).url)
	about, err := h.bora.Describe(t.Context(), &borav1.DescribeRequest{})
	must(t, err)
	equal(t, about.SystemFingerprint != "", true)
	for _, route := range textRoutes {
		reply := h.post(route.path, route.with(`"best_of":3`)).is(200, about.SystemFingerprint, "blend")
		route.about(reply).has("score", "2.5").has("scores", `{"fun":1,"safe":0.5}`).has("finish_reason", `"length"`)
	}
	for path, input := range map[string]string{completions: `"prompt":"hi"`, chat: userSaysHi} {
		for _, chunk := range h.post(path, `{`+input+`,"n":2,"stream":true,"stream_options":{"include_usage":true}}`).pieces() {
			equal(t, chunk.at("system_fingerprint"), any(about.SystemFingerprint))
		}
	}
	inferred, err := h.oip.ModelInfer(t.Context(), rawInfer([]byte("\x02\x00\x00\x00hi"), 1))
	must(t, err)
	answer{t: t, body: inferred.Parameters["details"].GetStringParam()}.has("0.scores", `{"fun":9,"safe":-1}`).has("0.finish_reason", `"content_filter"`)

	reply, err := h.bora.Predict(t.Context(), bestOf(2))
	must(t, err)
	var printed strings.Builder
	must(t, client.PrintReply(&printed, reply))
	answer{t: t, body: printed.String()}.is(0, "fun=1.000  safe=0.500\n", `   2   17.000       0  content_filter  ""  fun=9.000  safe=-1.000`, "16 generated")
}

func TestNoVetoedTextLeaves(t *testing.T) {
	guard := judging(t, -1)
	h := servingScorers(t, "", "{name: safe, model: %q, min: 0}", guard.url)
	withheld := func(sent string) {
		t.Helper()
		endings := guard.endings()
		equal(t, len(endings) > 0, true)
		for _, ending := range endings {
			if quoted := toJSON(t, ending); strings.Contains(sent+h.log.String(), quoted[1:len(quoted)-1]) {
				t.Errorf("%q is in the log or in %s", ending, sent)
			}
		}
	}
	for _, count := range []int32{1, 3} {
		for _, route := range textRoutes {
			reply := h.post(route.path, route.with(fmt.Sprintf(`"best_of":%d`, count))).is(200)
			route.about(reply).has("finish_reason", `"content_filter"`).has("scores", `{"safe":-1}`)
			equal(t, route.text(reply), "")
			withheld(reply.body)
		}
		deltas, reply, err := h.stream(bestOf(count))
		must(t, err)
		equal(t, []int32{int32(len(deltas)), reply.GeneratedTokens}, []int32{count, 2 * 8 * count})
		for i, delta := range deltas {
			c := reply.Candidates[i]
			equal(t, []string{delta.FinishReason, c.FinishReason}, []string{"content_filter", "content_filter"})
			equal(t, len(delta.Text+c.Text)+len(delta.TokenIds)+len(c.TokenIds)+len(delta.Logprobs)+len(c.Logprobs), 0)
		}
		withheld(reply.String())
	}
}

func TestOpenAIChoicesUnderAFloor(t *testing.T) {
	// The first candidate of every prompt is vetoed.
	h := servingScorers(t, "", "{name: safe, model: %q, min: 0}", judging(t, -1, 1, -1).url)
	type choice struct {
		text, finish  string
		ids, logprobs int
	}
	const prompt = "hi"
	promptTokens := int(h.post("/tokenize", `{"prompt":"hi"}`).at("count").(float64))
	for fields, test := range map[string]struct {
		vetoed    []bool
		generated int
	}{
		`"n":1`: {[]bool{true}, 16}, `"n":3`: {[]bool{true, false, true}, 24}, `"n":3,"return_scores":true`: {[]bool{true, false, true}, 24},
		`"best_of":3`: {[]bool{false}, 24}, `"n":2,"best_of":3`: {[]bool{false, true}, 24},
	} {
		for _, input := range []string{`"prompt":"hi"`, `"prompt":["hi","hi"]`, `"prompt":"hi","echo":true`, userSaysHi + `,"top_logprobs":2`} {
			for _, stream := range []bool{false, true} {
				path, prompts, echoed := completions, max(strings.Count(input, prompt), 1), choice{}
				if strings.Contains(input, "messages") {
					path = chat
				} else if strings.Contains(input, "echo") {
					echoed = choice{text: prompt, logprobs: promptTokens}
				}
				reply := h.post(path, fmt.Sprintf(`{%s,%s,"stream":%t,"stream_options":{"include_usage":true},"logprobs":true,"return_token_ids":true}`, input, fields, stream)).is(200)
				reply.last().has("usage.completion_tokens", fmt.Sprint(prompts*test.generated))

				choices := make([]choice, prompts*len(test.vetoed))
				for _, piece := range reply.pieces() {
					var got struct {
						Choices []struct {
							Index          int
							Text           string
							Message, Delta struct{ Content string }
							Finish         string `json:"finish_reason"`
							IDs            []int  `json:"token_ids"`
							Logprobs       struct{ Tokens, Content []any }
						}
					}
					must(t, json.Unmarshal([]byte(piece.body), &got))
					for _, c := range got.Choices {
						sum := &choices[c.Index]
						sum.text, sum.finish = sum.text+c.Text+c.Message.Content+c.Delta.Content, sum.finish+c.Finish
						sum.ids, sum.logprobs = sum.ids+len(c.IDs), sum.logprobs+len(c.Logprobs.Tokens)+len(c.Logprobs.Content)
					}
				}
				for i, got := range choices {
					want := choice{echoed.text, "content_filter", 0, echoed.logprobs}
					if !test.vetoed[i%len(test.vetoed)] {
						want = choice{got.text, "length", 8, echoed.logprobs + 8}
					}
					if got != want || want.ids > 0 && got.text == echoed.text {
						t.Errorf("choice %d of %s, %s, stream %t is %+v, want %+v", i, input, fields, stream, got, want)
					}
				}
			}
		}
	}
	h.post(predictV1, `{"instances":["hi","ho"],"parameters":{"best_of":1}}`).has("predictions", `["",""]`).has("details.1.finish_reason", `"content_filter"`)
}

func TestTheServersPruningSparesEveryChoice(t *testing.T) {
	defaults := paramsOf(t, `{"max_output_tokens":6,"ignore_eos":true,"prune":[{"after_tokens":2,"keep":2},{"after_tokens":4,"keep":1}]}`)
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 1024, Settings: settings.File{GenerationParams: defaults}})
	for _, fields := range []string{`"n":3`, `"n":3,"best_of":5`, `"n":3,"stream":true`, `"n":3,"best_of":5,"stream":true`, `"n":3,"return_scores":true,"stream":true`} {
		equal(t, strings.Count(h.post(completions, `{"prompt":"hi",`+fields+`}`).is(200).body, `"finish_reason":"length"`), 3)
	}
}

func TestAFailedScorerIsNeverHidden(t *testing.T) {
	down := judging(t).url
	address := strings.TrimPrefix(down, "http://")
	strict, lenient := servingScorers(t, "", "{name: fun, model: %q}", down), servingScorers(t, "logprob", "{name: fun, model: %q}", down)
	for _, fields := range []string{`"best_of":1`, `"best_of":3`, `"best_of":3,"prune":[{"after_tokens":2,"keep":1}]`} {
		for _, route := range textRoutes {
			refused, served := strict.post(route.path, route.with(fields)), lenient.post(route.path, route.with(fields)).is(200)
			// A stream that has begun can only end with the error.
			if len(refused.pieces()) == 1 {
				refused.is(503)
			}
			refused.last().is(refused.status, `"error"`, `the scorer \"fun\" failed`)
			served.last().is(200, `"ranking_fallback":"the scorer`, "logprob")
			equal(t, strings.Contains(refused.body+served.body, address), false)
		}
	}
	for _, err := range strict.inferenceCalls() {
		failsWith(t, err, codes.Unavailable, `the scorer "fun" failed`)
		equal(t, strings.Contains(err.Error(), address), false)
	}
	equal(t, strings.Contains(strict.log.String(), address), true)

	request := bestOf(3)
	request.GenerationParams.Prune = []*borav1.Cut{{AfterTokens: 2, Keep: 1}}
	deltas, reply, err := lenient.stream(request)
	must(t, err)
	inferred, err := lenient.oip.ModelInfer(t.Context(), rawInfer([]byte("\x02\x00\x00\x00hi"), 1))
	must(t, err)
	for _, said := range []string{reply.RankingFallback, deltas[len(deltas)-1].RankingFallback, inferred.Parameters["ranking_fallback"].GetStringParam()} {
		equal(t, strings.HasPrefix(said, `the scorer "fun" failed`), true)
	}
}

func TestEveryProtocolSaysThatItsInputWasCut(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 1024})
	const fields = `"max_input_tokens":40,"max_output_tokens":4,"min_output_tokens":4`
	long := strings.Repeat("the light of the sun ", 20)
	lengthen := strings.NewReplacer(
		userSaysHi, `"messages":[{"role":"user","content":"`+long+`"},{"role":"assistant","content":"No."},{"role":"user","content":"Yes."}]`,
		`"bot_name"`, `"memory":"`+long+`","bot_name"`, `"hi"`, `"`+long+`"`)
	for _, route := range textRoutes {
		equal(t, strings.Contains(h.post(route.path, route.with(fields)).is(200).body, `"truncated":true`), false)
		for _, piece := range h.post(route.path, lengthen.Replace(route.with(fields))).pieces() {
			if piece.at("delta") == nil {
				piece.is(200, `"truncated":true`)
			}
		}
	}
	h.post(predictV1, `{"instances":[{"bot_name":"Bo","memory":"`+long+`"},"hi"],"parameters":{`+fields+`}}`).
		has("truncated", "true").has("details.0.truncated", "true").has("details.0.dropped_messages", "null").has("details.1.truncated", "null")
}
