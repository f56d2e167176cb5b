package bora_test

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"bora"
	"bora/internal/testkit/testmodel/randomlora"
	borav1 "bora/proto/bora/v1"
)

func TestARequestChoosesAnAdapterByName(t *testing.T) {
	ctx, folder := t.Context(), t.TempDir()
	settings := filepath.Join(folder, "settings.yaml")
	if err := errors.Join(randomlora.WriteTiny(folder, 4, 1), os.WriteFile(settings, []byte("generation_params: {seed: 1, best_of: 2}"), 0o600)); err != nil {
		t.Fatal(err)
	}
	model := open(t, checkpoint, bora.Options{Config: settings, LoRAModules: map[string]string{"tuned": folder}})
	texts := map[string]string{}
	for _, name := range []string{"", checkpoint, "tuned"} {
		reply, err := model.Predict(ctx, request(name))
		if texts[name] = reply.GetText(); err != nil || len(reply.Candidates) != 2 {
			t.Fatalf("%q: got %v, %v", name, reply, err)
		}
	}
	if texts[""] != texts[checkpoint] || texts[""] == texts["tuned"] {
		t.Errorf("got %q", texts)
	}
}

// open uses one thread, and closes the model when the test ends.
func open(t *testing.T, ref string, options bora.Options) *bora.Model {
	t.Helper()
	options.Threads, options.Logger = 1, quiet
	model, err := bora.Open(t.Context(), ref, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := model.Close(); err != nil {
			t.Error(err)
		}
	})
	return model
}

var quiet = slog.New(slog.DiscardHandler)

func request(name string) *borav1.PredictRequest {
	return &borav1.PredictRequest{Model: name, Input: &borav1.PredictRequest_Text{Text: "The rays of"}}
}
