package registry

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
)

// guardAgainst is a floor's service, which gives -1 to a text that has the word, and otherwise 1.
func guardAgainst(t *testing.T, word string) string {
	return judging(t, func(text string) float64 {
		if strings.Contains(text, word) {
			return -1
		}
		return 1
	})
}

func TestNoVetoedTextLeaves(t *testing.T) {
	const word = " the"
	open := start(t, withScorers(t, "{name: fun, model: %q}", templated))
	guarded := start(t, withScorers(t, "{name: fun, model: %q}, {name: safe, model: %q, weight: 0, min: 0}", templated, guardAgainst(t, word)))
	for _, order := range []predict.Order{predict.BestFirst, predict.AsSampled, predict.AsSampledAndScored} {
		for _, params := range []string{"", "prune: [{after_tokens: 6, keep: 6}]"} {
			request := textRequest(t, "A", eightOfTwelve+"logprobs: 1, "+params)
			request.Order = order
			var deltas []predict.Delta
			reply, err := guarded.Predict(t.Context(), request, func(d predict.Delta) error { deltas = append(deltas, d); return nil })
			if err != nil || len(deltas) != 8 {
				t.Fatalf("got %v and the deltas %+v", err, deltas)
			}
			var kept []int
			for i, c := range reply.Candidates {
				if d := deltas[i]; d.Candidate != c.Index || d.Text != c.Text || !reflect.DeepEqual(d.Tokens, c.Tokens) || d.FinishReason != c.FinishReason {
					t.Errorf("the delta %+v is not the candidate %+v", d, c)
				}
				filtered := c.FinishReason == predict.FinishFiltered
				if strings.Contains(c.Text, word) || filtered != (c.Scores["safe"] < 0) || filtered && (c.Text != "" || c.Tokens != nil) {
					t.Errorf("got %+v", c)
				}
				if !filtered {
					kept = append(kept, c.Index)
				}
			}
			unguarded := mustPredict(t, open, request)
			want := survivors(slices.DeleteFunc(slices.Clone(unguarded.Candidates), func(c predict.Candidate) bool { return strings.Contains(c.Text, word) }))
			if len(kept) == 8 || params == "" && (!slices.Equal(kept, want) || reply.GeneratedTokens() != 96) || order == predict.BestFirst && reply.Candidates[0].Index != kept[0] {
				t.Errorf("order %d, %q: kept %v, want %v: %+v", order, params, kept, want, reply)
			}
		}
	}
}

func TestWhenAllAreVetoedTheRequestIsSampledOnceMore(t *testing.T) {
	request := textRequest(t, "A", "seed: 1, best_of: 1, max_output_tokens: 6, ignore_eos: true")
	first := mustPredict(t, start(t, Options{}), request).Candidates[0].Text
	reply := mustPredict(t, start(t, withScorers(t, "{name: safe, model: %q, weight: 0, min: 0}", guardAgainst(t, first))), request)
	if got := reply.Candidates[0]; got.Text == "" || got.Text == first || reply.GeneratedTokens() != 12 || reply.RankedBy != "logprob" {
		t.Errorf("after %q, got %+v", first, reply)
	}
	strict := start(t, withScorers(t, "{name: safe, model: %q, min: 0}", guardAgainst(t, "")))
	request.Params.BestOf = new(3)
	reply = mustPredict(t, strict, request)
	if got := reply.Candidates[0]; got.FinishReason != predict.FinishFiltered || reply.GeneratedTokens() != 36 || strict.Stats().GeneratedTokens != 36 {
		t.Errorf("got %+v", reply)
	}
}

func TestAFloorNeverFailsOpen(t *testing.T) {
	down := scoringService(t, http.NotFound)
	options := withScorers(t, "{name: fun, model: %q}, {name: safe, model: %q, weight: 0, min: 0}", templated, down)
	options.RewardFallback = "logprob"
	_, err := start(t, options).Predict(t.Context(), textRequest(t, "A", "max_output_tokens: 2"), func(d predict.Delta) error {
		t.Errorf("got %+v", d)
		return nil
	})
	if !errors.Is(err, predict.ErrUnavailable) {
		t.Errorf("with the floor's scorer down, got %v", err)
	}

	options = withScorers(t, "{name: fun, model: %q}, {name: safe, model: %q, weight: 0, min: 0}", down, guardAgainst(t, ""))
	options.RewardFallback = "logprob"
	if reply := mustPredict(t, start(t, options), textRequest(t, "A", "max_output_tokens: 2")); reply.Candidates[0].FinishReason != predict.FinishFiltered || reply.RankingFallback == "" {
		t.Errorf("with the other scorer down, got %+v", reply)
	}
}

func TestAFloorReadsAllOfALongCandidate(t *testing.T) {
	request := chatRequest(t, "temperature: 0, max_output_tokens: 200, ignore_eos: true, frequency_penalty: 2", prompt.Message{Role: "user", Content: "Why?"})
	text := mustPredict(t, start(t, withScorers(t, "")), request).Candidates[0].Text
	whole := writeFile(t, t.TempDir(), "t.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")
	for _, template := range []string{"off", whole} {
		for word, want := range map[string]string{text[3:20]: predict.FinishFiltered, text[200:217]: predict.FinishFiltered, "never written": predict.FinishLength} {
			service := start(t, withScorers(t, "{name: safe, model: %q, min: 0, max_input_tokens: 40, template: %q}", guardAgainst(t, word), template))
			if got := mustPredict(t, service, request).Candidates[0]; got.FinishReason != want {
				t.Errorf("template %s, against %q: got %+v", template, word, got)
			}
		}
	}
}

func TestAChatThatAScorersTemplateRefusesIsTheClientsFault(t *testing.T) {
	template := filepath.Join(t.TempDir(), "picky.jinja")
	source := "{% for m in messages %}{% if m.content == 'Odd' %}{{ raise_exception('too odd') }}{% endif %}{{ m.content }}{% endfor %}"
	if err := os.WriteFile(template, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	service := start(t, withScorers(t, "{name: safe, model: %q, template: %q, min: 0}", templated, template))
	request := textRequest(t, "", "max_output_tokens: 2")
	request.Input = predict.Input{Chat: &prompt.Chat{Messages: []prompt.Message{{Role: "user", Content: "Odd"}}, AddGenerationPrompt: true}}
	_, err := service.Predict(t.Context(), request, nil)
	if fault, ok := errors.AsType[*invalid.Error](err); !ok || fault.Field != "messages" || !strings.Contains(fault.Reason, "too odd") {
		t.Errorf("got %v", err)
	}
}

func TestAFloorIsNotBlindedByItsTemplate(t *testing.T) {
	// This leaves out a thought, and all that follows it.
	thoughtless := writeFile(t, t.TempDir(), "t.jinja", `{% for m in messages %}[{{ m.content.split("<think>")[0] | tojson }}]{% endfor %}`)
	prefilled := func(asked, prefill string) *predict.Request {
		request := chatRequest(t, "seed: 1, max_output_tokens: 6, ignore_eos: true", prompt.Message{Role: "user", Content: asked}, prompt.Message{Role: "assistant", Content: prefill})
		request.Chat.AddGenerationPrompt, request.Chat.ContinueFinalMessage = false, true
		return request
	}
	service := start(t, withScorers(t, "{name: safe, model: %q, min: 0, template: %q}", guardAgainst(t, "never written"), thoughtless))
	ids, _ := service.Tokenize(t.Context(), predict.Input{Text: new("the")}, false)
	copying := prefilled("Say: "+strings.Repeat("the", 6)+strings.Repeat(" the", 6), "<think>So.</think>")
	copying.Params.LogitBias = map[int32]float64{ids[0]: 100}
	for _, request := range []*predict.Request{prefilled("Why?", "<think>So.</think>"), copying} {
		_, err := service.Predict(t.Context(), request, nil)
		wantInvalid(t, err, "messages", "leaves out")
	}

	// A template that only spells a reply differently hides nothing.
	quoting := prefilled("Why?", "So")
	ids, _ = service.Tokenize(t.Context(), predict.Input{Text: new("a\nb")}, false)
	quoting.Params.LogitBias = map[int32]float64{ids[1]: 100, ids[2]: 100}
	quoting.Params.Temperature, quoting.Params.FrequencyPenalty, quoting.Params.MaxOutputTokens = new(0.0), new(2.0), new(24)
	if got := mustPredict(t, service, quoting).Candidates[0]; !strings.Contains(strings.TrimSpace(got.Text), "\n") || got.FinishReason != predict.FinishLength {
		t.Errorf("got %+v", got)
	}
}

func TestAFloorReadsALongCandidateWhereNoContextFits(t *testing.T) {
	request := conversationRequest(t)
	request.Params = textRequest(t, "", "seed: 1, max_output_tokens: 100, ignore_eos: true").Params
	request.Conversation.BotName = strings.Repeat("Sir Bo the ", 20)
	service := start(t, withScorers(t, "{name: safe, model: %q, min: 0, max_input_tokens: 40}", guardAgainst(t, "never written")))
	if got := mustPredict(t, service, request).Candidates[0]; got.FinishReason != predict.FinishLength {
		t.Errorf("got %+v", got)
	}
}

func TestAFloorHoldsForAdaptersAndAtCuts(t *testing.T) {
	options := withScorers(t, "{name: safe, model: %q, min: 0}", guardAgainst(t, ""))
	options.Adapters.Modules = []Module{{"tuned", writeAdapter(t, t.TempDir(), 1, 1)}}
	service := start(t, options)
	for _, model := range []predict.Service{service, acquire(t, service, "tuned")} {
		// The cut can keep only vetoed candidates.
		for _, c := range mustPredict(t, model, textRequest(t, "The", eightOfTwelve+"prune: [{after_tokens: 4, keep: 2}]")).Candidates {
			if c.FinishReason != predict.FinishFiltered || c.Text != "" || c.Tokens != nil {
				t.Errorf("got %+v", c)
			}
		}
	}
}

func TestAFloorTakesNoScoreThatIsNotANumber(t *testing.T) {
	for _, score := range []string{"NaN", `"NaN"`, "Infinity", "1e300", "1e999", "null", "[1]"} {
		url := scoringService(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write([]byte(`{"predictions": [` + score + `]}`))
		})
		options := withScorers(t, "{name: safe, model: %q, min: 0}", url)
		options.RewardFallback = "logprob"
		if _, err := start(t, options).Predict(t.Context(), textRequest(t, "A", "max_output_tokens: 1"), nil); !errors.Is(err, predict.ErrUnavailable) {
			t.Errorf("%s: got %v", score, err)
		}
	}
}
