package server

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"bora/internal/registry"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/kserve/oippb"
)

func autoloading(t *testing.T, root string) *harness {
	return servingModel(t, registry.Options{
		Model: testmodel.Dir(), KVTokens: 2048,
		Adapters: registry.AdapterOptions{Root: root, Capacity: 2, Autoload: true, Settle: 10 * time.Millisecond},
	})
}

func TestEveryProtocolAutoloadsAndNoProbeDoes(t *testing.T) {
	root := t.TempDir()
	must(t, randomlora.WriteTiny(filepath.Join(root, "me/tuned"), 1, 1))
	must(t, randomlora.WriteTiny(filepath.Join(root, ".partial"), 1, 1))
	h := autoloading(t, root)
	h.get("/v1/models").has("models", `["org/model","me/tuned"]`).has("data.1.parent", `"org/model"`)
	for _, probe := range []string{"/v1/models/me/tuned", "/v2/models/me/tuned", "/v2/models/me/tuned/ready"} {
		h.get(probe).is(200)
		h.get(strings.Replace(probe, "tuned", "other", 1)).is(404)
	}
	_, err := h.oip.ModelReady(t.Context(), &oippb.ModelReadyRequest{Name: "me/tuned"})
	must(t, err)

	// Unloading succeeds only for what is loaded.
	unload := func() answer { return h.post(unloadAdapter, `{"lora_name":"me/tuned"}`) }
	unload().is(404)
	for _, call := range [][2]string{
		{completions, `{"model":"me/tuned","prompt":"a","max_tokens":1}`},
		{completions, `{"lora_path":"me/tuned","prompt":"a","max_tokens":1}`},
		{chat, `{"model":"me/tuned","max_tokens":1,` + userSaysHi + `}`},
		{"/tokenize", `{"model":"me/tuned","prompt":"a"}`},
		{"/models/me/tuned/chat", `{"bot_name":"Bo"}`},
		{"/v1/models/me/tuned:predict", `{"instances":["a"]}`},
		{"/v2/models/me/tuned/generate", `{"text_input":"a"}`},
	} {
		h.post(call[0], call[1]).is(200)
		unload().is(200)
	}
	request := textRequest("a", &borav1.GenerationParams{MaxOutputTokens: new(int32(1))})
	request.Model = "me/tuned"
	_, err = h.bora.Predict(t.Context(), request)
	must(t, err)
	unload().is(200)
	infer := rawInfer([]byte{1, 0, 0, 0, 'a'}, 1)
	infer.ModelName = "me/tuned"
	_, err = h.oip.ModelInfer(t.Context(), infer)
	must(t, err)
	unload().is(200)
	request.Model = "me/other"
	_, err = h.bora.Predict(t.Context(), request)
	failsWith(t, err, codes.NotFound, "me/other")
}

func TestAutoloadStaysInItsRootAndFollowsIt(t *testing.T) {
	outside := t.TempDir()
	root := filepath.Join(outside, "root")
	in := func(name string) string { return filepath.Join(root, name) }
	for seed, folder := range []string{in("v1"), in("v2"), in("cut"), filepath.Join(outside, "private")} {
		must(t, randomlora.WriteTiny(folder, 1, uint32(seed)))
	}
	weights, err := os.ReadFile(in("v2/adapter_model.safetensors"))
	must(t, err)
	must(t, os.WriteFile(in("cut/adapter_model.safetensors"), weights[:len(weights)/2], 0o600))
	must(t, os.Symlink("../private", in("escape")))
	must(t, os.Symlink("v1", in("latest")))
	must(t, syscall.Mkfifo(in("pipe"), 0o600))
	h := autoloading(t, root)
	ask := func(name string) answer {
		return h.post(completions, `{"model":`+toJSON(t, name)+`,"prompt":"a","max_tokens":1}`)
	}
	for _, name := range []string{"../private", filepath.Join(outside, "private"), "v1/..", ".", "pipe", "v1/adapter_config.json"} {
		ask(name).is(404)
	}
	ask("escape").is(400, "stay beneath --adapter-root")
	ask("cut").is(400, "adapter_model.safetensors").has("error.param", `"model"`)

	first, second := ask("v1").is(200).at("system_fingerprint"), ask("v2").is(200).at("system_fingerprint")
	becomes := func(name string, fingerprint any) {
		t.Helper()
		eventually(t, "another version", func() bool {
			reply := ask(name)
			return reply.status == 200 && reply.at("system_fingerprint") == fingerprint
		})
	}
	equal(t, first == second, false)
	must(t, os.WriteFile(in("cut/adapter_model.safetensors"), weights, 0o600))
	becomes("cut", second)

	becomes("latest", first)
	must(t, os.Symlink("v2", in(".next")))
	must(t, os.Rename(in(".next"), in("latest")))
	becomes("latest", second)

	// As after cp -p, neither the size nor the time of modification tells.
	becomes("v1", first)
	before, err := os.Stat(in("v1/adapter_model.safetensors"))
	must(t, err)
	must(t, os.WriteFile(in("v1/adapter_model.safetensors"), weights, 0o600))
	must(t, os.Chtimes(in("v1/adapter_model.safetensors"), time.Time{}, before.ModTime()))
	becomes("v1", second)

	must(t, os.Rename(root, root+".old"))
	ask("other").is(503, "--adapter-root")
	ask("v1").is(200)
	must(t, os.Mkdir(root, 0o700))
	eventually(t, "its end", func() bool { return ask("v1").status == 404 })
}
