package registry

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/quant"
)

const rewardSettings = `
reward_model: default
reward_max_input_tokens: 48
reward_formatter: {memory_template: "", prompt_template: "", user_template: "<{user_name}> {message}\n", response_template: "<{bot_name}>"}`

func conversationRequest(t *testing.T) *predict.Request {
	request := textRequest(t, "", "seed: 3, best_of: 4, max_output_tokens: 6")
	request.Input = predict.Input{Conversation: &prompt.Conversation{
		BotName: "Bot", UserName: "User", Memory: "Knows optics.",
		ChatHistory: []prompt.Turn{{Sender: "User", Message: strings.Repeat("Tell me more. ", 40)}, {Sender: "User", Message: "Why?"}},
	}}
	return request
}

func classifyTexts(texts ...string) *predict.ClassifyRequest {
	request := &predict.ClassifyRequest{}
	for _, text := range texts {
		request.Inputs = append(request.Inputs, predict.Input{Text: &text})
	}
	return request
}

func scoreTexts(t *testing.T, service predict.Service, texts ...string) (scores []float64) {
	t.Helper()
	classes, err := service.Classify(t.Context(), classifyTexts(texts...))
	if err != nil {
		t.Fatal(err)
	}
	for _, class := range classes {
		scores = append(scores, class.Score)
	}
	return scores
}

func scoringService(t *testing.T, handler http.HandlerFunc) string {
	service := httptest.NewServer(handler)
	t.Cleanup(service.Close)
	return service.URL + "/v1/models/reward:predict?key=secret"
}

func TestScoringServiceRanks(t *testing.T) {
	var asked struct{ Instances []string }
	url := scoringService(t, func(w http.ResponseWriter, r *http.Request) {
		if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
			t.Error(err)
		}
		fmt.Fprint(w, `{"predictions": [0.5, -1, 7, 2]}`)
	})
	reply := mustPredict(t, start(t, Options{RewardModel: url, Settings: decode[settings.File](t, rewardSettings)}), conversationRequest(t))
	var order []int
	for _, candidate := range reply.Candidates {
		order = append(order, candidate.Index)
		if got := asked.Instances[candidate.Index]; got != reply.RewardInput+candidate.Text {
			t.Errorf("the service was asked %q for %q", got, candidate.Text)
		}
	}
	if !slices.Equal(order, []int{2, 3, 0, 1}) || reply.Candidates[0].Score != 7 || reply.RankedBy != "service" || reply.RankingFallback != "" {
		t.Errorf("got %+v", reply)
	}
	if !strings.HasSuffix(reply.RewardInput, "<User> Why?\n<Bot>") || len(reply.RewardInput) > 200 {
		t.Errorf("reward_input is %q", reply.RewardInput)
	}
}

func TestScorerInputKeepsToItsOwnLimit(t *testing.T) {
	var asked struct{ Instances []string }
	service := start(t, Options{Settings: decode[settings.File](t, rewardSettings), RewardModel: scoringService(t, func(w http.ResponseWriter, r *http.Request) {
		if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
			t.Error(err)
		}
		fmt.Fprint(w, `{"predictions": [1, 2, 3, 4]}`)
	})})
	request := conversationRequest(t)
	plain := mustPredict(t, service, request).RewardInput
	request.Formatter.TruncateStep = new(384)
	if stepped := mustPredict(t, service, request).RewardInput; !strings.HasSuffix(plain, stepped) || len(stepped) < len(plain)/2 {
		t.Errorf("the generator's truncate_step turned %q into %q", plain, stepped)
	}

	request.Params.MaxOutputTokens, request.Params.IgnoreEOS = new(200), new(true)
	for _, candidate := range mustPredict(t, service, request).Candidates {
		sent := asked.Instances[candidate.Index]
		ids, err := service.Tokenize(t.Context(), predict.Input{Text: &sent}, true)
		if err != nil || len(ids) > 48 || len(ids) < 40 || !strings.HasSuffix(candidate.Text, sent) {
			t.Errorf("the service got %d tokens (%v): %q", len(ids), err, sent)
		}
	}
}

// Package model compares the classifiers with transformers. Here, a context that
// is shared by the candidates must give what each whole text gives alone.
func TestClassifierRanks(t *testing.T) {
	for _, fixture := range []string{"gpt2-classifier", "mistral-classifier"} {
		service := start(t, Options{Profile: quant.None, RewardModel: testmodel.Fixture(fixture), Settings: decode[settings.File](t, rewardSettings)})
		reply := mustPredict(t, service, conversationRequest(t))
		if reply.RankedBy != "classifier" {
			t.Fatalf("%s: got %+v", fixture, reply)
		}
		previous := math.Inf(1)
		for _, candidate := range reply.Candidates {
			if alone := scoreTexts(t, service, "unrelated", reply.RewardInput+candidate.Text)[1]; alone != candidate.Score || candidate.Score > previous {
				t.Fatalf("%s: ranked with %g after %g, but alone it gets %g", fixture, candidate.Score, previous, alone)
			}
			previous = candidate.Score
		}
		_, err := service.Classify(t.Context(), classifyTexts(strings.Repeat("far too long ", 5000)))
		wantInvalid(t, err, "texts", "the limit is")
	}
}
