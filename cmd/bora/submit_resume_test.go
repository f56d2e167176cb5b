package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/arena"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/referee"
)

func (s submissionTest) store() *records.Store {
	store, err := records.Open(filepath.Join(s.folder, "bora"))
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { store.Close() })
	return store
}

// interrupt leaves a record as a kill during the profile would, with any further change.
func (s submissionTest) interrupt(id string, change func(*records.Record)) {
	_, err := s.store().Update(id, func(r *records.Record) {
		r.Status, r.Stages, r.Latencies = records.Pending, r.Stages[:7], nil
		change(r)
	})
	if err != nil {
		s.Fatal(err)
	}
}

func TestSubmitStartsAnewAfterItsFilesChanged(t *testing.T) {
	s := newSubmissionTest(t)
	model := filepath.Join(s.folder, "model")
	if err := os.CopyFS(model, os.DirFS(testmodel.Dir())); err != nil {
		t.Fatal(err)
	}
	t.Setenv("BORA_TEST_SUBMIT_MODEL", model)
	file := s.file("changing", "calibrate: 'off'")
	first, _ := s.submit(file)

	s.interrupt(first.ID, func(*records.Record) {})
	writeTestFile(t, filepath.Join(model, "generation_config.json"), `{"eos_token_id": [2, 99999]}`)
	second, output := s.submit(file)
	if former := s.show(first.ID); second.ID == first.ID || strings.Contains(output, "done earlier") ||
		former.Status != records.Failed || !strings.Contains(former.Failure, "files have changed") || s.serves(first.Deployment.Addr, first.ID) {
		t.Errorf("%+v was followed by %s", former.Record, second.ID)
	}
	// Three stages meet this fault of the file.
	const warning = "eos_token_id 99999 has no embedding row"
	if shown := runBora(t, "submissions", "show", second.ID); strings.Count(shown, warning) != 1 || !strings.Contains(shown, "download: "+warning) || !strings.Contains(output, warning) {
		t.Errorf("its warnings are not on show:\n%s", shown)
	}

	s.interrupt(second.ID, func(r *records.Record) { r.SourceFingerprint = "" })
	if third, _ := s.submit(file); third.ID == second.ID {
		t.Error("a run without a fingerprint was resumed")
	}
}

// flakyScorer counts the texts that it scores.
type flakyScorer struct {
	down  atomic.Bool
	texts atomic.Int64
}

func (f *flakyScorer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Instances []string }
	if json.NewDecoder(r.Body).Decode(&request) != nil || f.down.Load() {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	f.texts.Add(int64(len(request.Instances)))
	_ = json.NewEncoder(w).Encode(map[string]any{"predictions": make([]int, len(request.Instances))})
}

func (s submissionTest) submitWith(scorer *flakyScorer, name, more string) (record records.Record, file string) {
	service := httptest.NewServer(scorer)
	s.Cleanup(service.Close)
	file = s.file(name, fmt.Sprintf("calibrate: 'off'\nreward_model: %q\n%s", service.URL, more))
	record, _ = s.submit(file)
	return record, file
}

// A KServe service has no gRPC address.
func TestAProfileOverHTTPIncludesRanking(t *testing.T) {
	s, scorer := newSubmissionTest(t), &flakyScorer{}
	first, file := s.submitWith(scorer, "http", "")
	s.interrupt(first.ID, func(r *records.Record) { r.Deployment.Addr = "" })
	scorer.texts.Store(0)
	runBora(t, "submit", file)
	requests := 0
	for _, latency := range s.show(first.ID).Latencies {
		requests += latency.Requests
	}
	// One text is that of `show`.
	if scored := int(scorer.texts.Load()) - 1; requests == 0 || scored < requests {
		t.Errorf("%d texts were scored for %d requests", scored, requests)
	}
}

func TestASubmissionWhoseScorerIsDownShowsSoAndRecovers(t *testing.T) {
	s, scorer := newSubmissionTest(t), &flakyScorer{}
	strict, _ := s.submitWith(scorer, "strict", "")
	lenient, _ := s.submitWith(scorer, "lenient", "deployment: {args: [--reward-fallback=logprob]}")
	r, err := referee.Start(s.store(), referee.Options{Timeout: time.Minute, VoteWindow: time.Hour, MaxBattles: 1, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	allAre := func(health submission.Health) bool {
		board, err := r.Leaderboard()
		return err == nil && !slices.ContainsFunc(board.Submissions, func(p arena.Place) bool { return p.Health != string(health) })
	}
	inputs := []arena.Input{
		{Conversation: &prompt.Conversation{BotName: "Bo", ChatHistory: []prompt.Turn{{Sender: "Al", Message: "What is light?"}}}},
		{Messages: []arena.Message{{Role: "user", Content: "What is light?"}}},
	}
	for _, input := range inputs {
		scorer.down.Store(true)
		// The tiny model may draw a blank reply, which is none.
		if offer, _ := r.Battle(t.Context(), input); offer.Battle != nil || !allAre(submission.ScorerDown) {
			t.Errorf("with the scorer down: %+v, or the leaderboard does not say so", offer)
		}
		if listed := runBora(t, "submissions", "list"); strings.Count(listed, "deployed (scorer down)") != 2 || s.show(strict.ID).Health != submission.ScorerDown {
			t.Errorf("with the scorer down:\n%s", listed)
		}
		scorer.down.Store(false)
		for deadline := time.Now().Add(time.Minute); !allAre(submission.Up); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the leaderboard never shows them up again")
			}
		}
		if health := s.show(lenient.ID).Health; health != submission.Up {
			t.Errorf("with the scorer back, it is %s", health)
		}
	}
}

func TestASubmissionKeepsItsConstraintWhole(t *testing.T) {
	s, file := newSubmissionTest(t), filepath.Join(t.TempDir(), "constrained.yaml")
	writeTestFile(t, file, fmt.Sprintf(`model_repo: %q
device: cpu
calibrate: "off"
profiler: {batches: [1, 2], samples: 2}
generation_params:
  best_of: 2
  max_input_tokens: 32
  max_output_tokens: 48
  thinking_token_budget: 0
  structured_outputs:
    json: {type: object, properties: {z: {const: 1}, a: {const: 2}}, required: [z, a], additionalProperties: false}
`, testmodel.Dir()))
	record, _ := s.submit(file)
	const schema = `{"type":"object","properties":{"z":{"const":1},"a":{"const":2}},"required":["z","a"],"additionalProperties":false}`
	stored, err := settings.Load(filepath.Join(record.StoredModel, "bora_config.json"))
	if err != nil {
		t.Fatal(err)
	}
	for _, params := range []settings.Params{record.GenerationParams, stored.GenerationParams} {
		if string(params.StructuredOutputs.JSON) != schema || *params.ThinkingTokenBudget != 0 {
			t.Errorf("the schema is %s, in %+v", params.StructuredOutputs.JSON, params)
		}
	}
}
