package pipeline

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/model/lora"
	"bora/internal/testkit/testmodel/randomlora"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// An adapter is copied twice: into the base's root, and from there by the server.
func TestAnAdaptersTemplateForToolsReachesTheServer(t *testing.T) {
	const template = "{{ tools }}"
	adapter, private := t.TempDir(), t.TempDir()
	check(t, randomlora.WriteTiny(adapter, 4, 1))
	path := filepath.Join(adapter, checkpoint.ToolTemplateFile)
	check(t, os.Mkdir(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(template), 0o600))
	r := &run{
		Options: Options{Progress: io.Discard}, record: &records.Record{ID: "tuned", StoredModel: filepath.Join(t.TempDir(), "tuned")},
		spec: &spec.Spec{LoRA: adapter, Deployment: spec.Deployment{Kind: spec.Adapter}},
	}
	_, err := r.stageAdapter(t.Context())
	check(t, err)
	root, err := os.OpenRoot(r.staging())
	check(t, err)
	defer root.Close()
	check(t, lora.Copy(private, root, filepath.Base(r.staged()), 0))
	if got, err := os.ReadFile(filepath.Join(private, checkpoint.ToolTemplateFile)); string(got) != template {
		t.Errorf("the server has %q (%v)", got, err)
	}
}
