package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/testkit/testmodel"
)

func TestBatchResumesAfterAKill(t *testing.T) {
	folder := t.TempDir()
	input, output, pairs := filepath.Join(folder, "in"), filepath.Join(folder, "out"), filepath.Join(folder, "pairs")
	lines := []string{`{"messages": [{"role": "user", "content": "Hi"}], "generation_params": {"top_p": 7}}`}
	for i := range 59 {
		lines = append(lines, fmt.Sprintf(`{"messages": [{"role": "user", "content": "Tell me story %d."}]}`, i))
	}
	writeTestFile(t, input, strings.Join(lines, "\n"))
	args := []string{
		"batch", "--input", input, "--output", output, "--pairs", pairs, "--model", testmodel.Dir(), "--device", "cpu", "--threads", "1",
		"--reward-model", testmodel.Fixture("mistral-classifier"), "--best-of", "4", "--max-tokens", "12", "--concurrency", "2",
	}
	killed := boraCommand(args...)
	if err := killed.Start(); err != nil {
		t.Fatal(err)
	}
	for waited := 0; waited < 30000; waited++ {
		if data, _ := os.ReadFile(output); strings.Count(string(data), "\n") > 3 {
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	_ = killed.Process.Kill()
	_ = killed.Wait()

	wantBoraToFail(t, "1 of 60 lines have an error; the first is line 1: ", args...)
	replies, _ := os.ReadFile(output)
	for i, line := range strings.Split(strings.TrimSpace(string(replies)), "\n") {
		if !strings.HasPrefix(line, fmt.Sprintf(`{"id":%d,`, i+1)) || i > 0 && !strings.Contains(line, `"ranked_by":"classifier"`) {
			t.Fatalf("line %d is %s", i+1, line)
		}
	}
	if data, _ := os.ReadFile(pairs); strings.Count(string(replies), "\n") != 60 || strings.Count(string(data), "\n") != 59 {
		t.Errorf("got the replies\n%s\nand the pairs\n%s", replies, data)
	}
}

func TestBatchTakesUpFormat1AndRefusesAnotherRun(t *testing.T) {
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS("../../internal/tools/batch/testdata/v1")); err != nil {
		t.Fatal(err)
	}
	path := func(name string) string { return filepath.Join(folder, name+".jsonl") }
	read := func(name string) string {
		data, _ := os.ReadFile(path(name))
		return string(data)
	}
	writeTestFile(t, path("input"), strings.Replace(read("input"), `{"prompt": "no input"}`, `{"text": "Light is"}`, 1))
	args := []string{
		"batch", "--input", path("input"), "--output", path("output"), "--pairs", path("pairs"), "--dpo-pairs", path("dpo"),
		"--model", testmodel.Dir(), "--device", "cpu", "--threads", "1", "--best-of", "4", "--max-tokens", "4", "--seed", "1",
	}
	if said := runBora(t, args...); strings.Count(said, ": 3 pairs, for training that starts from the chat model\n") != 2 {
		t.Errorf("it says %s", said)
	}
	for name, want := range map[string]string{
		"pairs": `{"prompt":"[INST] Hi[/INST] ","chosen":" 24 cause</s>","rejected":" For by the of</s>","chosen_ids":[1,`,
		"dpo":   `\nAl: Hi\nBo:","chosen":" 24 cause","rejected":" For by the of",`,
	} {
		if !strings.Contains(read(name), want) {
			t.Errorf("%s lacks %s:\n%s", name, want, read(name))
		}
	}
	runBora(t, args...)
	wantBoraToFail(t, "other weights, or another profile", append(args, "--profile", "none")...)
	wantBoraToFail(t, `are now ["reward weight=1"]`, append(args, "--reward-model", testmodel.Fixture("mistral-classifier"))...)
}

func TestBatchPairsHoldThoughtsCallsAndConstrainedReplies(t *testing.T) {
	folder := t.TempDir()
	path := func(name string) string { return filepath.Join(folder, name) }
	const schema = `{"type": "object", "properties": {"day": {"type": "integer", "minimum": 1, "maximum": 99}}, "required": ["day"], "additionalProperties": false}`
	writeTestFile(t, path("in"), `{"messages": [{"role": "user", "content": "Rain?"}, {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "weather", "arguments": {"day": 0}}}]}, `+
		`{"role": "tool", "tool_call_id": "a", "content": "No such day"}], "tools": [{"type": "function", "function": {"name": "weather", "strict": true, "parameters": `+schema+`}}], `+
		`"tool_choice": {"type": "function", "function": {"name": "weather"}}}`+"\n"+
		`{"messages": [{"role": "user", "content": "When?"}], "response_format": {"type": "json_schema", "json_schema": {"schema": `+schema+`}}}`)
	template := testmodel.Path("../../prompt/testdata/templates/qwen-tools.jinja")
	runBora(t, "batch", "--input", path("in"), "--output", path("out"), "--pairs", path("reward"), "--dpo-pairs", path("dpo"), "--best-of", "8", "--seed", "1",
		"--model", testmodel.Dir(), "--device", "cpu", "--threads", "1", "--chat-template", template, "--thinking-token-budget", "4",
		"--reward-model", testmodel.Fixture("mistral-classifier"), "--reward-template", template)
	type line struct {
		Prompt, Chosen string
		ChosenTokens   []int32 `json:"chosen_token_ids"`
		ModelInput     string  `json:"model_input"`
		RewardInput    string  `json:"reward_input"`
		Reasoning      string
		Candidates     []struct {
			Tokens []int32 `json:"token_ids"`
		}
	}
	read := func(name string) (lines [2]line) {
		data, _ := os.ReadFile(path(name))
		if err := json.Unmarshal([]byte("["+strings.Replace(string(data), "\n", ",", 1)+"]"), &lines); err != nil {
			t.Fatalf("%s: %v\n%s", name, err, data)
		}
		return lines
	}
	replies, reward, dpo := read("out"), read("reward"), read("dpo")
	for i, want := range []string{`(?s)<tool_call>.*"weather".*"day".*</tool_call>`, `"day"\s*:\s*\d`} {
		thought := strings.TrimSpace(replies[i].Reasoning)
		holds := func(text string) bool {
			before, after, _ := strings.Cut(text, "</think>")
			return thought != "" && strings.Contains(before, thought) && regexp.MustCompile(want).MatchString(after)
		}
		if dpo[i].Prompt != replies[i].ModelInput || !slices.Equal(dpo[i].ChosenTokens, replies[i].Candidates[0].Tokens) || !holds(dpo[i].Chosen) {
			t.Errorf("the DPO pair is %+v, of %+v", dpo[i], replies[i])
		}
		if !strings.HasPrefix(replies[i].RewardInput, reward[i].Prompt) || !holds(reward[i].Chosen) {
			t.Errorf("the reward pair is %+v, of %+v", reward[i], replies[i])
		}
	}
	for _, text := range []string{dpo[0].Prompt, reward[0].Prompt} {
		if !strings.Contains(text, `"strict": true`) || !strings.Contains(text, `{"day": 0}`) || !strings.Contains(text, "No such day") {
			t.Errorf("a prompt lacks the tool, its call or its result: %s", text)
		}
	}
}
