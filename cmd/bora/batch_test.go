package main

import (
	"fmt"
	"os"
	"path/filepath"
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
