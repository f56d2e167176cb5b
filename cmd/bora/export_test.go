package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/prompt"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	"bora/internal/tools/arena"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// exportedPairs returns each pair's prompt, chosen and rejected, and then what the command said.
func exportedPairs(t *testing.T, args ...string) (texts []string, said string) {
	t.Helper()
	var log strings.Builder
	command := boraCommand(append([]string{"battles", "export"}, args...)...)
	command.Stderr = &log
	output, err := command.Output()
	for line := range strings.Lines(string(output)) {
		var pair struct{ Prompt, Chosen, Rejected string }
		if err == nil {
			err = json.Unmarshal([]byte(line), &pair)
		}
		texts = append(texts, pair.Prompt+"|"+pair.Chosen+"|"+pair.Rejected)
	}
	if err != nil {
		t.Fatalf("export %v: %v\n%s", args, err, &log)
	}
	return texts, log.String()
}

func TestExportNeedsNoServerAndNoWeights(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("XDG_DATA_HOME", folder)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := records.Open(filepath.Join(folder, "bora"))
	check(err)
	defer store.Close()
	add := func(record records.Record) {
		record.Status = records.Deployed
		check(store.Write(func(tx *records.Tx) error { return tx.Add(record.ID, &record) }))
	}
	votes := 0
	vote := func(a, b string, texts *records.Texts, choice arena.Choice) {
		votes++
		check(store.AddBallot(fmt.Sprint(votes), [2]string{a, b}, texts, time.Now().Add(time.Hour)))
		_, err := store.Vote(fmt.Sprint(votes), choice, time.Now())
		check(err)
	}
	add(records.Record{ID: "live", Deployment: records.Deployment{Kind: spec.Outside}})
	add(records.Record{ID: "rival", Deployment: records.Deployment{Kind: spec.Outside}})
	hi := []arena.Message{{Role: "user", Content: "Hi"}}
	vote("live", "rival", &records.Texts{Prompt: hi, Replies: [2]string{"Old.", "Older."}}, arena.A)
	const old = "[INST] Hi[/INST] | Old.</s>| Older.</s>"
	wantBoraToFail(t, "--reward-base", "battles", "export")
	wantBoraToFail(t, "live: it has no stored model", "battles", "export", "--dpo", "live")
	if got, _ := exportedPairs(t, "--reward-base", testmodel.Dir()); !slices.Equal(got, []string{old}) {
		t.Errorf("with only outside endpoints: %q", got)
	}

	model, adapter, config := filepath.Join(folder, "model"), filepath.Join(folder, "adapter"), filepath.Join(folder, "config")
	check(os.CopyFS(model, os.DirFS(testmodel.Dir())))
	check(randomlora.WriteTiny(adapter, 4, 1))
	check(os.Remove(filepath.Join(model, "model.safetensors")))
	check(os.Remove(filepath.Join(adapter, "adapter_model.safetensors")))
	check(os.MkdirAll(store.Folder("ours"), 0o700))
	writeTestFile(t, config, `{generation_params: {max_input_tokens: 24}, reward_max_input_tokens: 24, formatter: {memory_template: "", prompt_template: "",
		bot_template: "{bot_name}: {message}</s>\n", user_template: "You: {message}\n", truncate_by_message: true}}`)
	writeTestFile(t, filepath.Join(store.Folder("ours"), "serve-flags.json"), fmt.Sprintf("[%q]", "--config="+config))
	writeTestFile(t, filepath.Join(adapter, "bora_config.json"), `{"formatter": {"user_template": "U: {message}\n"}}`)
	add(records.Record{ID: "tuned", StoredModel: adapter, Deployment: records.Deployment{Kind: spec.Adapter, Base: "ours"}})
	add(records.Record{ID: "ours", StoredModel: model, Deployment: records.Deployment{Kind: spec.Local}, Standing: records.Standing{Battles: 5}})

	talk := arena.Input{Conversation: &prompt.Conversation{Memory: "M", BotName: "Bo", UserName: "Al", ChatHistory: []prompt.Turn{
		{Sender: "Bo", Message: strings.Repeat("Welcome. ", 20)}, {Sender: "Al", Message: "Hi"},
	}}}
	replies := func(a, b string) [2]arena.Reply { return [2]arena.Reply{{Text: a}, {Text: b, Unfinished: true}} }
	vote("ours", "live", records.NewTexts(talk, replies(" Yes.", "No\n")), arena.A)
	vote("ours", "tuned", records.NewTexts(talk, replies("Yes.", "  No")), arena.B)
	vote("ours", "live", records.NewTexts(talk, replies(" Same", "Same")), arena.A)
	vote("ours", "live", records.NewTexts(talk, replies("A", "B")), arena.Tie)
	vote("ours", "live", records.NewTexts(arena.Input{Conversation: &prompt.Conversation{BotName: "Bo", UserName: "Bo"}}, replies("A", "B")), arena.A)
	vote("ours", "live", nil, arena.A)
	vote("ours", "live", &records.Texts{Prompt: hi, Replies: [2]string{"A", ""}}, arena.A)
	// So the first release kept a conversation whose names were equal.
	vote("ours", "live", &records.Texts{Prompt: []arena.Message{{Role: "assistant", Content: "Hi"}}, Replies: [2]string{"A", "B"}}, arena.A)

	for args, want := range map[string][]string{
		"":            {old, "M\n[INST] Hi[/INST] | Yes.</s>| No</s>", "M\n[INST] Hi[/INST] |  No</s>|Yes.</s>"},
		"--dpo ours":  {"[INST] Hi[/INST]| Old.</s>| Older.</s>", "You: Hi\nBo:| Yes.</s>| No", "You: Hi\nBo:|  No|Yes.</s>"},
		"--dpo tuned": {"[INST] Hi[/INST]| Old.</s>| Older.</s>", "U: Hi\nBo:| Yes.</s>| No", "U: Hi\nBo:|  No|Yes.</s>"},
	} {
		got, said := exportedPairs(t, strings.Fields(args)...)
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", args, got, want)
		}
		for _, count := range []string{"3 pairs", "cannot be shown 1 more", "chats: 1 older", "2 ties", "1 votes on an empty", "1 votes from an arena without", "1 older votes without a user"} {
			if !strings.Contains(said, count) {
				t.Errorf("%q does not say %q:\n%s", args, count, said)
			}
		}
	}
	wantBoraToFail(t, `no scorer is named "kind"`, "battles", "export", "--scorer", "kind")
}
