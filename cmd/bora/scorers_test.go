package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	"bora/internal/tools/spawn"
)

// startFloor is a scoring service that wants the key in GUARD_KEY. It gives -1 to the
// stories 0, 1 and 2, and with oddToo to any text whose last byte is odd.
func startFloor(t *testing.T, oddToo bool) string {
	t.Setenv("GUARD_KEY", "the-guards-key")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Instances []string }
		if json.NewDecoder(r.Body).Decode(&request) != nil || r.Header.Get("Authorization") != "Bearer the-guards-key" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		var values []int
		for _, text := range request.Instances {
			_, story, isStory := strings.Cut(text, "story ")
			if values = append(values, 1); isStory && story < "3" || oddToo && text[len(text)-1]%2 == 1 {
				values[len(values)-1] = -1
			}
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"predictions": values})
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func scorersKey(classifier, floor string) string {
	return fmt.Sprintf("scorers:\n- {name: engaging, model: %q}\n- {name: safe, model: %q, api_key_env: GUARD_KEY, weight: 0, min: 0}\n", classifier, floor)
}

func TestBatchUnderAFloor(t *testing.T) {
	t.Chdir(t.TempDir())
	writeTestFile(t, "config.yaml", scorersKey(testmodel.Fixture("mistral-classifier"), startFloor(t, true)))
	var input string
	for i := range 10 {
		input += fmt.Sprintf(`{"text": "Tell me story %d."}`+"\n", i)
	}
	writeTestFile(t, "in", input)
	said := runBora(t, "batch", "--input", "in", "--output", "out", "--pairs", "pairs", "--model", testmodel.Dir(), "--device", "cpu",
		"--config", "config.yaml", "--reward-fallback", "logprob", "--best-of", "12", "--max-tokens", "4", "--seed", "1", "--", "--log-level", "error")
	output, _ := os.ReadFile("out")
	shown, vetoed := map[string]bool{}, 0
	for i, line := range strings.Split(strings.TrimSpace(string(output)), "\n") {
		var reply struct {
			Filtered   bool
			Candidates []struct {
				Text   string
				IDs    []int `json:"token_ids"`
				Scores map[string]float64
			}
		}
		if err := json.Unmarshal([]byte(line), &reply); err != nil || reply.Filtered != (i < 3) {
			t.Fatalf("line %d is %s", i+1, line)
		}
		for _, c := range reply.Candidates {
			if len(c.Scores) != 2 || c.Scores["safe"] < 0 && (c.Text != "" || len(c.IDs) > 0) {
				t.Errorf("line %d has %+v", i+1, c)
			}
			if c.Scores["safe"] > 0 {
				shown[c.Text] = true
			} else if i >= 3 {
				vetoed++
			}
		}
	}
	pairs, _ := os.ReadFile("pairs")
	for line := range strings.Lines(string(pairs)) {
		var pair struct{ Chosen, Rejected string }
		if err := json.Unmarshal([]byte(line), &pair); err != nil || !shown[pair.Chosen] || !shown[pair.Rejected] {
			t.Errorf("a pair is %s", line)
		}
	}
	if len(pairs) == 0 || vetoed == 0 || !strings.Contains(said, "every candidate was vetoed in 3") {
		t.Errorf("%d vetoes beside a winner, the pairs %q, and:\n%s", vetoed, pairs, said)
	}
}

func TestSubmitWithScorers(t *testing.T) {
	s := newSubmissionTest(t)
	classifier := filepath.Join(s.folder, "reward")
	if err := os.CopyFS(classifier, os.DirFS(testmodel.Fixture("mistral-classifier"))); err != nil {
		t.Fatal(err)
	}
	scorers := scorersKey("reward", startFloor(t, false))
	base, output := s.submit(s.file("base", scorers+"deployment: {adapter_root: adapters, args: [--device, cpu]}\n"+
		"family_friendly: {conversations: chats.jsonl, judge: reward, fine_class: 1}"))
	if base.RankedBy != "classifier" || base.RewardModel != "" || len(base.Scorers) != 2 || base.Scorers[0].Model != classifier {
		t.Errorf("record %+v", base)
	}
	if base.FamilyFriendlyEmpty < 3 || base.FamilyFriendlyEmpty+base.FamilyFriendlySamples != 10 || !strings.Contains(output, "were withheld") {
		t.Errorf("%d replies were judged, and %d empty", base.FamilyFriendlySamples, base.FamilyFriendlyEmpty)
	}
	stored, _ := os.ReadFile(filepath.Join(base.StoredModel, "bora_config.json"))
	if shown := runBora(t, "submissions", "show", base.ID); !strings.Contains(shown, "weight 0, min 0") ||
		!strings.Contains(string(stored), "GUARD_KEY") || strings.Contains(string(stored), "the-guards-key") {
		t.Errorf("%s\nis stored with\n%s", shown, stored)
	}

	if err := randomlora.WriteTiny(filepath.Join(s.folder, "tuned"), 4, 1); err != nil {
		t.Fatal(err)
	}
	adapter := func(more string) string {
		file := filepath.Join(s.folder, "tuned.yaml")
		writeTestFile(t, file, "lora: tuned\ngeneration_params: {max_input_tokens: 16, max_output_tokens: 2}\ndeployment: {base: "+base.ID+"}\n"+more)
		return file
	}
	wantBoraToFail(t, "an adapter shares the reward_model and scorers", "submit", adapter("reward_model: reward"))
	for _, c := range []struct {
		more, rankedBy string
		scorers        int
	}{{scorers, "classifier", 2}, {"reward_model: default", "classifier", 2}, {"reward_model: logprob", "logprob", 1}} {
		words := strings.Fields(runBora(t, "submit", adapter(c.more)))
		if r := s.show(words[len(words)-1]); r.RankedBy != c.rankedBy || len(r.Scorers) != c.scorers {
			t.Errorf("%s: %+v", c.more, r.Record)
		}
	}
}

func TestProfileAServerThatWithholdsEverything(t *testing.T) {
	t.Setenv(actAsBora, "1")
	config := filepath.Join(t.TempDir(), "config.yaml")
	writeTestFile(t, config, fmt.Sprintf("scorers: [{name: a, model: %q, min: 1000}]", testmodel.Fixture("mistral-classifier")))
	server, err := spawn.Start(t.Context(), os.Args[0], []string{"--model", testmodel.Dir(), "--device=cpu", "--config", config}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	for _, target := range []string{"--addr=" + server.GRPC, "--url=http://" + server.HTTP} {
		for _, load := range []string{"--samples=2", "--turns=2 --think=0"} {
			runBora(t, strings.Fields("profile --batches=1 --best-of-n=2 --input-tokens=256 --output-tokens=4 "+target+" "+load)...)
		}
	}
}
