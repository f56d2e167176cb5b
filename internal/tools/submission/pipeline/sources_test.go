package pipeline

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fingerprintOf(t *testing.T, s *spec.Spec) string {
	t.Helper()
	found, err := (&run{Options: Options{Progress: io.Discard}, spec: s, record: &records.Record{}}).fetchSources(t.Context())
	check(t, err)
	fingerprint, err := found.fingerprint(t.Context())
	check(t, err)
	return fingerprint
}

func TestEveryFileThatCountsIsInTheFingerprint(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.CopyFS("model", os.DirFS(testmodel.Dir())))
	for _, name := range []string{"reward", "own", "judge"} {
		check(t, os.CopyFS(name, os.DirFS(testmodel.Fixture("mistral-classifier"))))
	}
	check(t, randomlora.WriteTiny("adapter", 4, 1))
	for name, text := range map[string]string{"reward.jinja": "a", "chat.jinja": "b", "text.txt": "c", "model/bora_config.json": `{"reward_model": "own"}`} {
		check(t, os.WriteFile(name, []byte(text), 0o600))
	}
	merged := &spec.Spec{
		ModelRepo: "model", LoRA: "adapter", Calibrate: "text.txt", File: settings.File{Scorers: []settings.Scorer{{Name: "a", Model: "reward", Template: "reward.jinja"}}},
		Deployment: spec.Deployment{Args: []string{"--chat-template", "chat.jinja"}}, FamilyFriendly: spec.FamilyFriendly{Judge: "judge"},
	}
	for s, patterns := range map[*spec.Spec][]string{
		merged: {
			"model/*.safetensors", "model/config.json", "model/tokenizer_config.json", "model/bora_config.json", "adapter/*.safetensors", "adapter/adapter_config.json",
			"reward/*.safetensors", "reward.jinja", "chat.jinja", "text.txt", "judge/*.safetensors",
		},
		{ModelRepo: "model"}: {"own/*.safetensors"},
		{LoRA: "adapter", Deployment: spec.Deployment{Kind: spec.Adapter}}: {"adapter/*.safetensors"},
	} {
		for _, pattern := range patterns {
			paths, _ := filepath.Glob(pattern)
			before := fingerprintOf(t, s)
			check(t, os.Chtimes(paths[0], time.Time{}, time.Unix(1e9, 0)))
			touched := fingerprintOf(t, s)
			content, err := os.ReadFile(paths[0])
			check(t, err)
			if filepath.Ext(pattern) == ".safetensors" {
				content[len(content)-4] ^= 1
			} else {
				content = append(content, ' ')
			}
			check(t, os.WriteFile(paths[0], content, 0o600))
			if touched != before || fingerprintOf(t, s) == before {
				t.Errorf("%s: its time counts, or its content does not", pattern)
			}
		}
	}
}

// The hub's cache is what a download leaves, and a push moves the branch to another snapshot.
func TestANewRevisionOnTheHubChangesTheFingerprint(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	root, seen := filepath.Join(cache, "models--org--tune"), map[string]bool{}
	check(t, os.MkdirAll(filepath.Join(root, "refs"), 0o700))
	for i, seed := range []uint32{1, 1, 2} {
		commit := fmt.Sprintf("%040d", i)
		check(t, randomlora.WriteTiny(filepath.Join(root, "snapshots", commit), 4, seed))
		check(t, os.WriteFile(filepath.Join(root, "refs", "main"), []byte(commit), 0o600))
		if seen[fingerprintOf(t, &spec.Spec{ModelRepo: testmodel.Dir(), LoRA: "org/tune"})] = true; len(seen) != int(seed) {
			t.Errorf("commit %d makes %d fingerprints", i, len(seen))
		}
	}
}
