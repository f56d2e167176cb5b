package registry

import (
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"bora/internal/predict"
	"bora/internal/settings"
	"bora/quant"
)

const eightOfTwelve = "seed: 5, best_of: 8, max_output_tokens: 12, ignore_eos: true, "

// survivors returns the indexes of the candidates that were not pruned, in their order.
func survivors(candidates []predict.Candidate) (indexes []int) {
	for _, candidate := range candidates {
		if candidate.FinishReason != predict.FinishPruned {
			indexes = append(indexes, candidate.Index)
		}
	}
	return indexes
}

// A seeded candidate has the same tokens under any limit, so short replies show what each cut saw.
func TestPruningKeepsTheBestPartialReplies(t *testing.T) {
	for rankedBy, options := range map[string]Options{"logprob": {}, "classifier": {RewardModel: templated, Profile: quant.None}} {
		service := start(t, options)
		ask := func(params string, length int) *predict.Reply {
			request := shortConversation(t)
			request.Params = textRequest(t, "", eightOfTwelve+params).Params
			request.Params.MaxOutputTokens = &length
			return mustPredict(t, service, request)
		}
		alive, want := []int{0, 1, 2, 3, 4, 5, 6, 7}, make([]predict.Candidate, 8)
		for _, stage := range []struct{ length, keep int }{{4, 4}, {8, 2}, {12, 2}} {
			ranked := slices.DeleteFunc(ask("", stage.length).Candidates, func(c predict.Candidate) bool { return !slices.Contains(alive, c.Index) })
			alive = survivors(ranked[:stage.keep])
			for rank, candidate := range ranked {
				if rank >= stage.keep {
					candidate.FinishReason = predict.FinishPruned
				}
				want[candidate.Index] = candidate
			}
		}
		got := ask("prune: [{after_tokens: 4, keep: 4}, {after_tokens: 8, keep: 2}]", 12)
		if !slices.Equal(survivors(got.Candidates[:2]), alive) || got.RankedBy != rankedBy || got.RankingFallback != "" {
			t.Errorf("%s: want %v first, got %+v", rankedBy, alive, got)
		}
		for _, candidate := range got.Candidates {
			if !reflect.DeepEqual(candidate, want[candidate.Index]) {
				t.Errorf("%s: got %+v, want %+v", rankedBy, candidate, want[candidate.Index])
			}
		}
	}
}

func TestAPrunedCandidateNeverWins(t *testing.T) {
	var calls atomic.Int32
	// The finalists score far below any partial reply.
	service := start(t, Options{RewardFallback: "logprob", RewardModel: scoringService(t, func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Instances []string }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		scores := map[int][]int{8: {0, 1, 2, 3, 4, 5, 6, 7}, 2: {-10, -20}}[len(asked.Instances)]
		if calls.Add(1) == 3 {
			scores = nil
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"predictions": scores})
	})})
	request := textRequest(t, "The", eightOfTwelve+"prune: [{after_tokens: 4, keep: 2}]")
	reply := mustPredict(t, service, request)
	if got := survivors(reply.Candidates[:2]); !slices.Equal(got, []int{6, 7}) || reply.Candidates[2].Score != 5 {
		t.Errorf("got %+v", reply)
	}

	reply = mustPredict(t, service, request)
	got, want := survivors(reply.Candidates), survivors(mustPredict(t, start(t, Options{}), request).Candidates)
	if slices.Sort(want); !slices.Equal(got, want) || reply.RankedBy != "service" || !strings.Contains(reply.RankingFallback, `"reward" failed`) {
		t.Errorf("when the scorer fails at the cut, want %v, got %+v", want, reply)
	}
}

func TestTheServersCutsSpareTheChoices(t *testing.T) {
	service := start(t, Options{Settings: decode[settings.File](t, "generation_params: {prune: [{after_tokens: 4, keep: 2}]}")})
	for _, test := range []struct {
		params        string
		choices, want int
	}{{"", 1, 2}, {"", 5, 5}, {"", 8, 8}, {"prune: []", 1, 8}, {"prune: [{after_tokens: 4, keep: 3}]", 3, 3}, {"prune: [{after_tokens: 12, keep: 1}]", 1, 8}} {
		request := textRequest(t, "The", eightOfTwelve+test.params)
		request.Choices = test.choices
		streamed := make([]predict.Candidate, 8)
		reply, err := service.Predict(t.Context(), request, func(delta predict.Delta) error {
			c := &streamed[delta.Candidate]
			c.Index, c.FinishReason = delta.Candidate, cmp.Or(c.FinishReason, delta.FinishReason)
			return nil
		})
		if err != nil || len(survivors(reply.Candidates)) != test.want || len(survivors(streamed)) != test.want {
			t.Errorf("%+v: got %+v, %v", test, reply, err)
		}
	}
	tooFew := textRequest(t, "The", eightOfTwelve+"prune: [{after_tokens: 4, keep: 3}]")
	tooFew.Choices = 4
	_, err := service.Predict(t.Context(), tooFew, nil)
	wantInvalid(t, err, "prune[0].keep", "4 choices")
	for cuts, field := range map[string]string{
		"{keep: 1}": "prune[0].after_tokens", "{after_tokens: 1}": "prune[0].keep", strings.Repeat("{},", 33): "prune",
		"{after_tokens: 4, keep: 2}, {after_tokens: 4, keep: 1}": "prune[1].after_tokens",
	} {
		_, err := service.Predict(t.Context(), textRequest(t, "The", "prune: ["+cuts+"]"), nil)
		wantInvalid(t, err, field, "")
	}
}
