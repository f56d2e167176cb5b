package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"bora/internal/budget"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/quant"
)

// twoClasses has no chat template.
var twoClasses = testmodel.Fixture("gpt2-classifier")

func withScorers(t *testing.T, format string, args ...any) Options {
	return Options{Profile: quant.None, Settings: decode[settings.File](t, "scorers: ["+fmt.Sprintf(format, args...)+"]")}
}

// copyOfClassifier is a fixture with one file replaced, or with keys added to its config.json.
func copyOfClassifier(t *testing.T, fixture, file, content string) string {
	folder := t.TempDir()
	config, err := os.ReadFile(filepath.Join(fixture, "config.json"))
	if err = errors.Join(err, os.CopyFS(folder, os.DirFS(fixture))); err != nil {
		t.Fatal(err)
	}
	if file == "config.json" {
		var keys map[string]any
		err = errors.Join(json.Unmarshal(config, &keys), json.Unmarshal([]byte(content), &keys))
		config, _ = json.Marshal(keys)
		content = string(config)
	}
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, folder, file, content)
	return folder
}

// judging is a KServe scorer that gives each text a value.
func judging(t *testing.T, value func(text string) float64) string {
	return scoringService(t, func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Instances []string }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		var values []float64
		for _, text := range asked.Instances {
			values = append(values, value(text))
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"predictions": values})
	})
}

func TestTwoClassesRankByTheirProbability(t *testing.T) {
	service := start(t, Options{Profile: quant.None, RewardModel: twoClasses})
	differed := 0
	for seed := range 20 {
		reply := mustPredict(t, service, textRequest(t, "The", fmt.Sprintf("seed: %d, best_of: 4, max_output_tokens: 4", seed)))
		var best, bestLogit float64
		for i, candidate := range reply.Candidates {
			classes, err := service.Classify(t.Context(), classifyTexts("The"+candidate.Text))
			if err != nil {
				t.Fatal(err)
			}
			probs, logit := classes[0].Probs, classes[0].Logits[1]
			if i == 0 {
				best, bestLogit = probs[1], logit
			} else if logit > bestLogit {
				differed++
			}
			if probs[1] > best || math.Abs(candidate.Score-math.Log(probs[1]/probs[0])) > 1e-9 {
				t.Errorf("a candidate with P = %g scores %g, behind one with %g", probs[1], candidate.Score, best)
			}
		}
	}
	if differed == 0 {
		t.Error("the raw logit would have chosen the same winners")
	}
}

func TestScorersBlend(t *testing.T) {
	regression := copyOfClassifier(t, twoClasses, "config.json", `{"problem_type": "regression", "id2label": {"0": "helpfulness", "1": "verbosity"}}`)
	wantRefusal(t, Options{RewardModel: regression}, "helpfulness, verbosity: name one as the `output`")
	wantRefusal(t, withScorers(t, "{name: a, model: %q, output: coherence}", regression), `scorer "a": the model has no output "coherence"`)

	length := judging(t, func(text string) float64 { return float64(len(text)) })
	service := start(t, withScorers(t, `{name: helpful, model: %q, output: helpfulness}, {name: fun, model: %q, weight: 2},
		{name: wordy, model: %q, output: 1, weight: -0.5}, {name: long, model: %q, weight: 0.01}`, regression, templated, regression+"/.", length))
	reply, once := mustPredict(t, service, textRequest(t, "The", eightOfTwelve)), start(t, withScorers(t, "{name: helpful, model: %q, output: 0}", regression))
	mustPredict(t, once, textRequest(t, "The", eightOfTwelve))
	if got, want := service.Stats().Scorers, once.Stats().Scorers[0]; len(got) != 2 || got[1].Name != "fun" || got[0].Name != want.Name || got[0].PromptTokens != want.PromptTokens {
		t.Errorf("the model that is named twice should be loaded and run once: got %+v, want %+v first", got, want)
	}
	previous := math.Inf(1)
	for _, c := range reply.Candidates {
		alone := func(scorer string) float64 {
			request := classifyTexts("The" + c.Text)
			request.Scorer = scorer
			classes, err := service.Classify(t.Context(), request)
			if err != nil {
				t.Fatal(err)
			}
			return classes[0].Score
		}
		want := map[string]float64{"helpful": alone("helpful"), "fun": alone("fun"), "wordy": alone("wordy"), "long": float64(len("The" + c.Text))}
		sum := want["helpful"] + 2*want["fun"] - 0.5*want["wordy"] + 0.01*want["long"]
		if !reflect.DeepEqual(c.Scores, want) || math.Abs(c.Score-sum) > 1e-12 || c.Score > previous || reply.RankedBy != "blend" || want["helpful"] == want["wordy"] {
			t.Errorf("got %+v after %g, want %v", c, previous, want)
		}
		previous = c.Score
	}

	// A seeded candidate has the same tokens under any limit.
	short := mustPredict(t, service, textRequest(t, "The", "seed: 5, best_of: 8, max_output_tokens: 4, ignore_eos: true"))
	pruned := mustPredict(t, service, textRequest(t, "The", eightOfTwelve+"prune: [{after_tokens: 4, keep: 3}]"))
	if got, want := survivors(pruned.Candidates), survivors(short.Candidates[:3]); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("pruning kept %v, and the blend's best were %v", got, want)
	}
}

func TestScorersRunAtTheSameTime(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	meeting := func() string {
		return judging(t, func(string) float64 { both.Done(); both.Wait(); return 1 })
	}
	service := start(t, withScorers(t, "{name: a, model: %q}, {name: b, model: %q}", meeting(), meeting()))
	if reply := mustPredict(t, service, textRequest(t, "The", "max_output_tokens: 1")); reply.Candidates[0].Score != 2 {
		t.Errorf("got %+v", reply)
	}
}

func TestAScorerThatCannotReadIsRefusedAtStart(t *testing.T) {
	broken := copyOfClassifier(t, templated, "chat_template.jinja", "{% for m in messages %}")
	wantRefusal(t, Options{RewardModel: broken}, "--reward-template")
	start(t, Options{RewardModel: broken, RewardTemplate: "off"})
	wantRefusal(t, Options{RewardTemplate: "t.jinja"}, "--reward-template is for")
	wantRefusal(t, Options{Settings: settings.File{RewardModel: "default"}}, "give that flag a model")
	wantRefusal(t, withScorers(t, "{name: a, model: 'http://127.0.0.1:1', api_key_env: BORA_TEST_UNSET}"), "api_key_env names is not set")
	for _, own := range []string{`{"reward_model": "./another"}`, `{"scorers": []}`} {
		adapter := writeAdapter(t, t.TempDir(), 1, 1)
		writeFile(t, adapter, "bora_config.json", own)
		options := withScorers(t, "{name: safe, model: %q, min: 0}", templated)
		options.Adapters.Modules = []Module{{"tuned", adapter}}
		wantRefusal(t, options, "adapters share the server's")
	}
}

func TestUnderOverloadEachRequestIsScoredOrRefused(t *testing.T) {
	const requests = 300
	request := func(i int) *predict.Request {
		return textRequest(t, "The rays", fmt.Sprintf("seed: %d, best_of: 4, max_output_tokens: 3, prune: [{after_tokens: 2, keep: 3}]", i%10))
	}
	// No time in the server's own queue may count against the timeout.
	service := start(t, Options{RewardModel: twoClasses, MaxQueue: 16, RewardTimeout: time.Nanosecond, RewardFallback: "logprob"})
	var alone []*predict.Reply
	for i := range 10 {
		alone = append(alone, mustPredict(t, service, request(i)))
	}
	flood := &predict.ClassifyRequest{}
	for i := range int32(predict.MaxScoreTexts) {
		flood.Inputs = append(flood.Inputs, predict.Input{Tokens: slices.Repeat([]int32{i}, 60)})
	}
	var clients sync.WaitGroup
	for i := range requests {
		clients.Go(func() {
			for {
				var err error
				if i%100 == 50 {
					_, err = service.Classify(t.Context(), flood)
				} else if reply, failure := service.Predict(t.Context(), request(i), nil); failure != nil {
					err = failure
				} else if reply.RankedBy != "classifier" || reply.RankingFallback != "" || !reflect.DeepEqual(reply.Candidates, alone[i%10].Candidates) {
					t.Errorf("request %d: got %+v", i, reply)
				}
				if !errors.Is(err, predict.ErrOverloaded) {
					if err != nil {
						t.Error(err)
					}
					return
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	clients.Wait()
	if got, want := service.Stats().GeneratedTokens, int64(requests+10)*11; got > want {
		t.Errorf("%d tokens were generated for replies of at most %d: work was spent on a request that was then refused", got, want)
	}
}

func TestAnAdmittedRequestIsScoredThoughTheBudgetFills(t *testing.T) {
	service, memory := start(t, Options{RewardModel: templated}), budget.New(1<<20)
	ctx, account := memory.Open(t.Context())
	defer account.Close()
	reply, err := service.Predict(ctx, shortConversation(t), func(predict.Delta) error {
		for size := 1 << 19; size > 0; size /= 2 {
			other, _ := memory.Open(t.Context())
			_ = budget.Take(other, size)
		}
		return nil
	})
	if err != nil || reply.RankedBy != "classifier" || memory.Held() < 1<<19 {
		t.Errorf("got %+v, %v", reply, err)
	}
}

func TestACopyDoesNotWinByLogprob(t *testing.T) {
	service := start(t, Options{})
	request := chatRequest(t, "best_of: 8, seed: 1, max_output_tokens: 1", prompt.Message{Role: "assistant", Content: "the"}, prompt.Message{Role: "user", Content: "Why?"})
	request.Params.LogitBias = map[int32]float64{}
	ids, _ := service.Tokenize(t.Context(), predict.Input{Text: new("the of")}, false)
	request.Params.LogitBias[ids[0]], request.Params.LogitBias[ids[1]], request.Params.TopK, request.Params.Temperature = 100, 100, new(2), new(100.0)
	var texts []string
	for _, copied := range []string{"the", "of"} {
		request.Chat.Messages[0].Content = copied
		texts = append(texts, strings.TrimSpace(mustPredict(t, service, request).Candidates[0].Text))
	}
	if want := []string{"of", "the"}; !slices.Equal(texts, want) {
		t.Errorf("the winners are %q, want %q", texts, want)
	}
}
