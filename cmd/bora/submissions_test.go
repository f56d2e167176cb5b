package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/records"
)

func TestSubmitRefusesBeforeTheDownload(t *testing.T) {
	s := newSubmissionTest(t)
	nothing := httptest.NewServer(http.NotFoundHandler())
	defer nothing.Close()
	t.Setenv("AWS_ENDPOINT_URL", nothing.URL)
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "key")
	judged := func(judge string, more string) string {
		return fmt.Sprintf("family_friendly: {conversations: chats.jsonl, judge: %q, %s}", judge, more)
	}
	for more, want := range map[string]string{
		"storage: s3://absent/models":                                                                      "storage: ",
		"storage: chats.jsonl/models":                                                                      "storage: mkdir",
		judged(nothing.URL, "judge_model: g"):                                                              "family_friendly.judge: " + nothing.URL,
		judged(testmodel.Dir(), "fine_class: 0"):                                                           "not a sequence classifier",
		judged(testmodel.Fixture("gpt2-classifier"), "fine_class: 2"):                                      "classes are 0 to 1",
		fmt.Sprintf("reward_model: %q", testmodel.Dir()):                                                   "not a sequence classifier",
		fmt.Sprintf("scorers: [{name: a, model: %q, output: kind}]", testmodel.Fixture("gpt2-classifier")): `no output "kind"`,
		`formatter: {bot_template: '{message}\n'}`:                                                         `formatter.bot_template: only double quotes make an escape of a backslash: write "{message}\n"`,
	} {
		wantBoraToFail(t, want, "submit", s.file("refused", more))
	}
	file := filepath.Join(s.folder, "refused.yaml")
	writeTestFile(t, file, `{model_repo: m, generation_params: {stopping_words: ['You:', '\n']}}`)
	wantBoraToFail(t, `generation_params.stopping_words: only double quotes make an escape of a backslash: write "\n"`, "submit", file)
	if all := s.list(); len(all) != 0 {
		t.Errorf("a stage ran: %+v", all)
	}
	writeTestFile(t, file, fmt.Sprintf("model_repo: %q\ngeneration_params: {max_input_tokens: 4096}", testmodel.Dir()))
	wantBoraToFail(t, "4096 tokens in and 64 out exceed the model's context of 2048", "submit", file)
}

func (s submissionTest) show(id string) (observed submission.Observed) {
	s.decode(&observed, "submissions", "show", id, "--json")
	return observed
}

// kill ends a local server as a crash would.
func (s submissionTest) kill(record records.Record) {
	text, _ := os.ReadFile(filepath.Join(s.folder, "bora", "submissions", record.ID, "serve.pid"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || syscall.Kill(pid, syscall.SIGKILL) != nil {
		s.Fatalf("cannot kill process %q", text)
	}
	for s.serves(record.Deployment.Addr, record.ID) {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestSubmitAnAdapterThenRestartAndUnloadIt(t *testing.T) {
	s := newSubmissionTest(t)
	base, _ := s.submit(s.file("base", "deployment: {adapter_root: adapters, args: [--threads=1]}"))
	if shown := runBora(t, "submissions", "show", base.ID); base.RankedBy != "logprob" || !strings.Contains(strings.Join(strings.Fields(shown), " "), "ranked_by logprob") {
		t.Errorf("ranked by %q:\n%s", base.RankedBy, shown)
	}
	if err := randomlora.WriteTiny(filepath.Join(s.folder, "tuned"), 4, 1); err != nil {
		t.Fatal(err)
	}
	submitOnto := func(deployment string) string {
		file := filepath.Join(s.folder, "tuned.yaml")
		writeTestFile(t, file, "lora: tuned\ngeneration_params: {best_of: 1, max_input_tokens: 16, max_output_tokens: 2}\n"+
			"formatter: {response_template: \"Tuned:\"}\ndeployment: "+deployment)
		words := strings.Fields(runBora(t, "submit", file))
		return words[len(words)-1]
	}
	wantAnswer := func(id string, status int) {
		t.Helper()
		response, err := http.Post(base.Deployment.URL+"/models/"+id+"/chat", "application/json", strings.NewReader(`{"bot_name": "Bo", "chat_history": []}`))
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		var answer map[string]any
		err = json.NewDecoder(response.Body).Decode(&answer)
		if err != nil || response.StatusCode != status || (status == http.StatusOK) != strings.HasSuffix(fmt.Sprint(answer["model_input"]), "Tuned:") {
			t.Errorf("%s: %s %v, error %v", id, response.Status, answer, err)
		}
	}
	byURL := submitOnto(fmt.Sprintf("{base: %q, adapter_root: adapters}", base.Deployment.URL))
	wantAnswer(byURL, http.StatusOK)
	runBora(t, "submissions", "teardown", byURL)
	wantAnswer(byURL, http.StatusNotFound)

	tuned := submitOnto("{base: " + base.ID + "}")
	if r := s.show(tuned); r.Health != submission.Up || r.Profile != "s0" || r.ModelRepo != base.ModelRepo || r.QuantizeSeconds != nil {
		t.Errorf("%s: %+v", r.Health, r.Record)
	}
	wantBoraToFail(t, "tear them down first: "+tuned, "submissions", "teardown", base.ID)

	s.kill(base)
	if listed := runBora(t, "submissions", "list"); strings.Count(listed, "deployed (down)") != 2 || s.show(base.ID).Health != submission.Down ||
		!strings.Contains(runBora(t, "submissions", "show", base.ID), "bora submissions restart "+base.ID) {
		t.Errorf("after the crash:\n%s", listed)
	}
	runBora(t, "submissions", "restart", "--down")
	wantAnswer(tuned, http.StatusOK)

	runBora(t, "submissions", "teardown", base.ID, tuned)
	wantBoraToFail(t, "is torndown", "submissions", "restart", base.ID)
}
