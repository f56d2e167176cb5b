package spec

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func write(t testing.TB, folder, name, text string) string {
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLoad(t *testing.T) {
	folder := t.TempDir()
	if err := os.Mkdir(filepath.Join(folder, "adapter"), 0o700); err != nil {
		t.Fatal(err)
	}
	s, err := Load(write(t, folder, "submission.yaml", `
model_repo: org/base
lora: adapter
storage: models
generation_params: {best_of: 4, max_input_tokens: 1280, top_k: 0, stopping_words: ["\n"]}
profiler: {batches: [1, 3], samples: 7, output_tokens: 16}
`))
	if err != nil {
		t.Fatal(err)
	}
	if s.ModelRepo != "org/base" || s.LoRA != filepath.Join(folder, "adapter") || s.Storage != filepath.Join(folder, "models") {
		t.Errorf("paths: %+v", s)
	}
	p := s.ProfileSettings()
	if p.BestOf != 4 || p.InputTokens != 1280 || p.OutputTokens != 16 || p.TopK != 0 || p.TopP != 1 ||
		p.Samples != 7 || p.AutoBatch != 0 || !slices.Equal(p.Batches, []int{1, 3}) {
		t.Errorf("profile settings: %+v", p)
	}
	if stress := s.StressOptions(); stress.Requests != 5 || stress.Workload != p.Workload {
		t.Errorf("stress options: %+v", stress)
	}
}

func TestCalibrate(t *testing.T) {
	folder := t.TempDir()
	text := write(t, folder, "chats.txt", "Hello")
	for value, want := range map[string]string{"off": "off", `"off"`: "off", "chats.txt": text, "": ""} {
		s, err := Load(write(t, folder, "submission.yaml", "model_repo: org/base\ncalibrate: "+value))
		if err != nil || s.Calibrate != want {
			t.Errorf("calibrate: %s gives %+v, %v", value, s, err)
		}
	}
}

func TestFaultsAreFoundBeforeAnyWork(t *testing.T) {
	for text, want := range map[string]string{
		"profil: q4":                         `unknown key "profil"`,
		"calibrate: absent.txt":              "calibrate: open",
		"profile: q5":                        "q5",
		"profiler: {samples: 0}":             "profiler: samples is 0",
		"profiler: {batches: []}":            "batches is empty",
		"generation_params: {top_p: 2}":      "top_p",
		`formatter: {bot_template: "{bot}"}`: "{bot}",
		"generation_params: {min_output_tokens: 9, max_output_tokens: 8}": "generation_params.min_output_tokens",
		"reward_max_input_tokens: 0":                                      "reward_max_input_tokens",
		"generation_params: {best_of: many}":                              "yaml: generation_params.best_of: expected a whole number",
		"deployment: {namespace: 5}":                                      "yaml: deployment.namespace: expected text",
		"deployment: {base: nemo}":                                        "lora is missing",
		"lora: a\nprofile: q4\ndeployment: {base: nemo}":                  "profile is the base's",
		"lora: a\ndeployment: {kind: adapter}":                            "base and kind: adapter go together",
		"lora: a\ndeployment: {base: \"http://127.0.0.1\"}":               "adapter_root goes with a URL",
		"storage: gs://bucket":                                            "s3://",
		"deployment: {kind: docker}":                                      "docker",
		"deployment: {namespace: chat}":                                   "kind: kserve",
		"deployment: {kind: kserve}":                                      "s3://",
		"family_friendly: {judge: org/judge}":                             "conversations is missing",
		"family_friendly: {judge: org/judge, conversations: c}":           "fine_class",
	} {
		_, err := Load(write(t, t.TempDir(), "submission.yaml", "model_repo: org/model\n"+text))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

const conversation = `{"id": 1, "bot_name": "Bo", "chat_history": [{"sender": "Al", "message": "Hi"}]}` + "\r\n"

func TestReadConversations(t *testing.T) {
	read := func(text string, samples int) (int, error) {
		settings := FamilyFriendly{Judge: "j", Conversations: write(t, t.TempDir(), "c.jsonl", text), Samples: &samples}
		all, err := settings.ReadConversations()
		return len(all), err
	}
	for samples, want := range map[int]int{2: 2, 5000: 3} {
		if got, err := read("\ufeff"+strings.Repeat(conversation+"\n", 3), samples); got != want || err != nil {
			t.Errorf("asked for %d and got %d, error %v", samples, got, err)
		}
	}
	for text, want := range map[string]string{
		"\n":                               "no conversation",
		conversation + `{"messages": []}`:  "line 2: chat_history is missing",
		`{"chat_history": []}`:             "bot_name is missing",
		`{"bot_name": "Bo", "memory": []}`: "memory cannot be a JSON array",
		`{"bot_name": "Bo", "chat_history": [{"message": "Hi"}]}`:              "the sender of message 1",
		`{"bot_name": "Bo", "chat_history": [{"sender": "Al", "text": "Hi"}]}`: "message, in every entry",
	} {
		if _, err := read(text, 5); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestRankingThatWouldNotBeServedIsRefused(t *testing.T) {
	const cluster, service = "storage: s3://b\ndeployment: {kind: kserve}\n", "scorers: [{name: a, model: 'http://127.0.0.1/x', api_key_env: "
	for text, want := range map[string]string{
		"reward_model: default":                                                                     "put that flag in deployment.args",
		"scorers: [{name: a, model: default}]":                                                      "put that flag in deployment.args",
		"reward_model: a\ndeployment: {args: [--reward_model, b]}":                                  "remove one of them",
		"deployment: {args: [--config=c]}":                                                          "write that file's keys in this one",
		"deployment: {args: [--threads=1, --threads, '2']}":                                         "--threads takes one value",
		cluster + "reward_model: ./r":                                                               "cannot read this machine's disk",
		cluster + "scorers: [{name: a, model: ./r}]":                                                "cannot read this machine's disk",
		cluster + "scorers: [{name: a, model: o/r, template: t}]":                                   "cannot read this machine's disk",
		"storage: s3://b\ndeployment: {kind: kserve, args: [--reward-model, ./r]}":                  "cannot read this machine's disk",
		"storage: s3://b\ndeployment: {kind: kserve, args: [--reward-model=submission.yaml]}":       "cannot read this machine's disk",
		"storage: s3://b\ndeployment: {kind: kserve, args: [--chat-template=" + os.TempDir() + "]}": "cannot read this machine's disk",
		cluster + service + "hf_secret}]":                                                           "and not the key",
		service + "BORA_TEST_UNSET}]":                                                               "is not set",
		"scorers: [{name: a, model: 'http://u:secret@127.0.0.1/'}]":                                 "stored with the password",
		"scorers: [{name: a, model: o/r, template: absent}]":                                        "absent",
	} {
		_, err := Load(write(t, t.TempDir(), "submission.yaml", "model_repo: org/model\n"+text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestAModelsOwnScorerMustReachThePod(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.MkdirAll("org/here", 0o700); err != nil {
		t.Fatal(err)
	}
	s := &Spec{Deployment: Deployment{Kind: KServe}}
	for scorer, local := range map[string]bool{"/models/reward": true, "./reward": true, "org/here": true, "org/hub": false, "s3://b/reward": false} {
		_, err := s.SettingsOver(write(t, ".", "bora_config.json", `{"reward_model": "`+scorer+`"}`))
		if errors.Is(err, errNotOnCluster) != local || (err != nil) != local {
			t.Errorf("%s: got %v", scorer, err)
		}
	}
}

func TestScorersPathsStartAtTheFile(t *testing.T) {
	folder := t.TempDir()
	template := write(t, folder, "t.jinja", "")
	write(t, folder, "default", "")
	s, err := Load(write(t, folder, "submission.yaml", `
model_repo: org/base
scorers: [{name: a, model: ./r, template: t.jinja}, {name: b, model: default, template: "off"}]
deployment: {args: [--reward-model, org/r]}`))
	if err != nil {
		t.Fatal(err)
	}
	if a, b := s.ServedScorers()[0], s.ServedScorers()[1]; a.Model != filepath.Join(folder, "r") || a.Template != template || b.Model != "org/r" || b.Template != "off" {
		t.Errorf("got %+v and %+v", a, b)
	}
}

func TestTheModelsOwnSettingsLieBeneath(t *testing.T) {
	const url = "reward_model: http://127.0.0.1/x\n"
	own := write(t, t.TempDir(), "bora_config.json", url+"generation_params: {best_of: 3, top_k: 5}\nscorers: [{name: safe, model: o/s, min: 0}]")
	for more, want := range map[string]string{
		"": "", url: "http://127.0.0.1/x", "reward_model: o/r": "o/r", "deployment: {args: [--reward-model=o/f]}": "o/f",
	} {
		s, err := Load(write(t, t.TempDir(), "submission.yaml", "model_repo: m\ngeneration_params: {top_k: 7}\n"+more))
		if err != nil {
			t.Fatal(err)
		}
		merged, err := s.SettingsOver(own)
		if want == "" {
			if err == nil || !strings.Contains(err.Error(), "if you trust it") {
				t.Errorf("the model's own URL gives %v", err)
			}
		} else if g := merged.GenerationParams; err != nil || merged.RewardModel != want || len(merged.Scorers) != 1 || *g.BestOf != 3 || *g.TopK != 7 {
			t.Errorf("%s: got %+v, %v", more, merged, err)
		}
	}
}
