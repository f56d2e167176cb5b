package prompt

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bora/tokenizer"
)

// tekkenReference is a line that scripts/reference/prompt/tekken.py writes.
type tekkenReference struct {
	File    string
	Changes map[string]json.RawMessage
	Chats   []chatReference
}

func (r tekkenReference) load(t *testing.T) (*ChatTemplate, error) {
	t.Helper()
	if !filepath.IsAbs(r.File) {
		r.File = filepath.Join("../..", r.File)
	}
	var file map[string]json.RawMessage
	if err := json.Unmarshal([]byte(read(t, r.File)), &file); err != nil {
		t.Fatal(err)
	}
	maps.Copy(file, r.Changes)
	folder := t.TempDir()
	data, err := json.Marshal(file)
	if err = errors.Join(err, os.WriteFile(filepath.Join(folder, "tekken.json"), data, 0o600)); err != nil {
		t.Fatal(err)
	}
	tok, err := tokenizer.Load(folder)
	if err != nil {
		t.Fatal(err)
	}
	return LoadChatTemplate(folder, "", tok)
}

func TestChatsAgainstMistralCommon(t *testing.T) {
	for i, version := range readLines[tekkenReference](t, *references, "tekken.jsonl") {
		template, err := version.load(t)
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range version.Chats {
			if got, err := template.Format(t.Context(), want.chat(), 1<<20); err != nil || !slices.Equal(got.IDs, want.IDs) {
				t.Errorf("line %d, %q:\n got %q, %v\nwant %q", i+1, want.Messages, got.Text, err, template.tokenizer.Decode(want.IDs, true))
			}
		}
		checkControlTokensStayPlain(t, template)
		checkToolsStayText(t, template)
	}
}

func TestWhatTekkensChatsRefuse(t *testing.T) {
	versions := readLines[tekkenReference](t, "testdata", "tekken.jsonl")
	latest := versions[len(versions)-1]
	template, err := latest.load(t)
	if err != nil {
		t.Fatal(err)
	}
	_, err = template.Format(t.Context(), &Chat{Messages: chatOf("u:1").Messages, Variables: []byte(`{"reasoning_effort": "low"}`)}, 100)
	wantError(t, err, "messages", "reasoning_effort must be one of none, high")

	latest.Changes["config"] = json.RawMessage(strings.Replace(string(latest.Changes["config"]), `"v15"`, `"v99"`, 1))
	if _, err = latest.load(t); err == nil || !strings.Contains(err.Error(), `"v99"`) || !strings.Contains(err.Error(), "--chat-template") {
		t.Errorf("an unknown version gives %v", err)
	}
}
