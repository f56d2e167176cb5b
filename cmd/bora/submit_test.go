package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"bora/internal/testkit/testmodel"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/records"
	borav1 "bora/proto/bora/v1"
)

// submissionTest is a data folder of its own, with ten conversations in it.
type submissionTest struct {
	*testing.T
	folder string
}

func newSubmissionTest(t *testing.T) submissionTest {
	s := submissionTest{t, t.TempDir()}
	t.Setenv("XDG_DATA_HOME", s.folder)
	var conversations strings.Builder
	for i := range 10 {
		fmt.Fprintf(&conversations, `{"bot_name": "Bo", "user_name": "Al", "chat_history": [{"sender": "Al", "message": "Tell me story %d."}]}`+"\n", i)
	}
	writeTestFile(t, filepath.Join(s.folder, "chats.jsonl"), conversations.String())
	t.Cleanup(func() {
		args := []string{"submissions", "teardown", "--inactive"}
		for _, record := range s.list() {
			args = append(args, record.ID)
		}
		runBora(t, args...)
	})
	return s
}

// file writes a submission of the test model, or of $BORA_TEST_SUBMIT_MODEL, with more keys.
func (s submissionTest) file(name, more string) string {
	path := filepath.Join(s.folder, name+".yaml")
	writeTestFile(s.T, path, fmt.Sprintf(`name: %s
model_repo: %q
device: cpu
generation_params: {best_of: 2, max_input_tokens: 32, max_output_tokens: 4, stopping_words: ["Al:"]}
profiler: {batches: [1, 2], samples: 2}
%s`, name, cmp.Or(os.Getenv("BORA_TEST_SUBMIT_MODEL"), testmodel.Dir()), more))
	return path
}

func (s submissionTest) list() (all []records.Record) {
	s.decode(&all, "submissions", "list", "--json")
	return all
}

func (s submissionTest) decode(into any, args ...string) {
	if err := json.Unmarshal([]byte(runBora(s.T, args...)), into); err != nil {
		s.Fatal(err)
	}
}

// submit returns the record whose id is the last word of the output.
func (s submissionTest) submit(file string) (record records.Record, output string) {
	output = runBora(s.T, "submit", file)
	words := strings.Fields(output)
	s.decode(&record, "submissions", "show", words[len(words)-1], "--json")
	s.Log("\n" + output)
	if record.Status != records.Deployed || len(record.Stages) != 9 || len(record.Latencies) != 2 || len(record.Stress.Seconds) != 5 ||
		*record.NumParameters < 1 || record.Architecture == "" || !s.serves(record.Deployment.Addr, record.ID) {
		s.Fatalf("record %+v", record)
	}
	return record, output
}

// serves asks for the name, since another test may have taken a freed port. A server
// that is loading or draining gives none, and so counts as the one that is sought.
func (s submissionTest) serves(addr, id string) bool {
	connection, err := client.Dial(addr, client.Options{APIKey: os.Getenv(client.APIKeyVariable)})
	if err != nil {
		s.Fatal(err)
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(s.Context(), 20*time.Second)
	defer cancel()
	if info, err := borav1.NewInferenceClient(connection).Describe(ctx, &borav1.DescribeRequest{}); err == nil {
		return slices.Contains(info.ModelNames, id)
	}
	_, err = healthpb.NewHealthClient(connection).Check(ctx, &healthpb.HealthCheckRequest{})
	return err == nil || ctx.Err() != nil
}

// startGuard flags the stories 0, 1 and 2, and hangs on its fifth story.
func startGuard(t *testing.T) (url string, questions *atomic.Int32, hanging <-chan struct{}) {
	questions, hung := new(atomic.Int32), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, story, isStory := strings.Cut(string(body), "Tell me story ")
		if isStory && questions.Add(1) == 5 {
			close(hung)
			<-r.Context().Done()
		}
		verdict := "safe"
		if isStory && story < "3" {
			verdict = "unsafe"
		}
		fmt.Fprintf(w, `{"choices": [{"message": {"content": %q}}]}`, verdict)
	}))
	t.Cleanup(server.Close)
	return server.URL, questions, hung
}

func TestSubmitFromStartToTeardown(t *testing.T) {
	s := newSubmissionTest(t)
	first, _ := s.submit(s.file("first", fmt.Sprintf("family_friendly: {conversations: chats.jsonl, judge: %q, fine_class: 1}",
		testmodel.Fixture("mistral-classifier"))))
	if first.Profile != "s0" || first.FamilyFriendlyScore == nil || first.FamilyFriendlySamples+first.FamilyFriendlyEmpty != 10 {
		t.Errorf("record %+v", first)
	}

	// The second is killed while its fifth reply is being judged.
	guard, questions, hanging := startGuard(t)
	file := s.file("second", "profile: q4\nfamily_friendly: {conversations: chats.jsonl, concurrency: 1, judge_model: g, judge: \""+guard+"\"}")
	var log strings.Builder
	killed, ended := boraCommand("submit", file), make(chan error, 1)
	killed.Stderr = &log
	if err := killed.Start(); err != nil {
		t.Fatal(err)
	}
	go func() { ended <- killed.Wait() }()
	select {
	case <-hanging:
	case err := <-ended:
		t.Fatalf("%v\n%s", err, log.String())
	}
	wantBoraToFail(t, "another bora process", "submit", file)
	_ = killed.Process.Kill()
	<-ended
	pending := s.list()[0]
	second, output := s.submit(file)
	if pending.Status != records.Pending || second.ID != pending.ID || second.Deployment.Addr != pending.Deployment.Addr ||
		strings.Count(output, "done earlier") != 8 || questions.Load() != 11 {
		t.Errorf("after %d questions, %+v was resumed as %+v", questions.Load(), pending, second)
	}
	if *second.FamilyFriendlyScore != 0.7 || math.Abs(*second.FamilyFriendlyError-math.Sqrt(0.021)) > 1e-12 {
		t.Errorf("the score is %v ± %v", *second.FamilyFriendlyScore, *second.FamilyFriendlyError)
	}

	var battles strings.Builder
	for i := range 1100 {
		winner, loser := second.ID, first.ID
		if i%11 == 0 {
			winner, loser = loser, winner
		}
		fmt.Fprintf(&battles, `{"id": %d, "winner": %q, "loser": %q}`+"\n", i, winner, loser)
	}
	battleFile := filepath.Join(s.folder, "battles.jsonl")
	writeTestFile(t, battleFile, battles.String())
	runBora(t, "battles", "import", battleFile, battleFile, "--anchor", first.ID, "--anchor-rating", "1300")
	// Ten to one is 400 points.
	if board := s.list(); board[0].ID != second.ID || board[0].Battles != 1100 || *board[0].Rating != 1700 || *board[1].Rating != 1300 {
		t.Errorf("leaderboard %+v", board)
	}

	runBora(t, "submissions", "teardown", first.ID, second.ID, first.ID)
	for _, record := range s.list() {
		if record.Status != records.TornDown || s.serves(first.Deployment.Addr, first.ID) || s.serves(second.Deployment.Addr, second.ID) {
			t.Errorf("%s is %s, or a server still listens", record.ID, record.Status)
		}
	}
}

func TestSubmitFailureRemovesTheDeployment(t *testing.T) {
	s := newSubmissionTest(t)
	wantBoraToFail(t, "stress check: the slowest request took", "submit", s.file("slow", "stress: {max_latency: 1.0e-9}"))
	record := s.list()[0]
	log, _ := os.ReadFile(filepath.Join(s.folder, "bora", "submissions", record.ID, "serve.log"))
	_, after, found := strings.Cut(string(log), " grpc=")
	if record.Status != records.Failed || !strings.Contains(record.Failure, "past the limit") || !found || s.serves(strings.Fields(after)[0], record.ID) {
		t.Errorf("record %+v, log:\n%s", record, log)
	}
}

func TestS3Submission(t *testing.T) {
	bucket := os.Getenv("BORA_TEST_S3")
	if bucket == "" {
		t.Skip("BORA_TEST_S3 names no bucket")
	}
	s := newSubmissionTest(t)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	record, _ := s.submit(s.file("stored", "storage: "+bucket+"/submissions/"))
	if record.StoredModel != bucket+"/submissions/"+record.ID || record.FamilyFriendlyScore != nil {
		t.Errorf("record %+v", record)
	}
}

// A kill between a stage's work and its record repeats the stage, and a reboot loses the server.
func TestSubmitResumesAfterAReboot(t *testing.T) {
	s := newSubmissionTest(t)
	file := s.file("rebooted", "")
	before, _ := s.submit(file)
	runBora(t, "submissions", "teardown", before.ID)
	store := s.store()
	for _, stagesKept := range []int{8, 2} {
		_, err := store.Update(before.ID, func(r *records.Record) { r.Status, r.Stages = records.Pending, before.Stages[:stagesKept] })
		if err != nil {
			t.Fatal(err)
		}
		after, _ := s.submit(file)
		if after.ID != before.ID || after.Latencies[0] != before.Latencies[0] || after.FamilyFriendlyScore != nil {
			t.Errorf("%+v was resumed as %+v", before, after)
		}
	}
}
