package server

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/registry"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

const someKeys = "- {name: al, key: key-a}\n- {name: bo, key: key-b}\n- {name: ops, key: key-o, admin: true}\n"

func keysFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "keys.yaml")
	must(t, os.WriteFile(path, []byte(someKeys), 0o600))
	return path
}

// use makes the HTTP and gRPC clients send a key.
func (h *harness) use(key string) {
	h.header.Set("Authorization", "Bearer "+key)
	h.dial(h.GRPCAddr(), client.Options{APIKey: key})
}

func TestEveryProtocolRunsUnderItsKeysName(t *testing.T) {
	h := servingFake(t, Config{APIKeysFile: keysFile(t), APIKey: "key-e"})
	for key, name := range map[string]string{"key-a": "al", "key-e": "BORA_API_KEY"} {
		h.use(key)
		for path, body := range inferenceRoutes {
			h.post(path, body).is(200)
		}
		must(t, errors.Join(h.inferenceCalls()...))
		requests := h.model.seen()
		equal(t, len(requests) > 0, true)
		for _, request := range requests {
			equal(t, request.Tenant, name)
		}
		for _, route := range []string{completions, borav1.Inference_Predict_FullMethodName} {
			eventually(t, "a line for "+route, func() bool {
				for line := range strings.Lines(h.log.String()) {
					if strings.Contains(line, "route="+route+" ") && strings.Contains(line, " key_name="+name+" ") {
						return true
					}
				}
				return false
			})
		}
	}
	equal(t, strings.Contains(h.log.String(), "key-"), false)
}

func TestOnlyAnAdminChangesAdaptersOrReadsProfiles(t *testing.T) {
	h := servingFake(t, Config{APIKeysFile: keysFile(t), APIKey: "key-e", Pprof: true})
	// The fake has no adapters, so 400 is the answer from behind the gate.
	for key, want := range map[string][2]int{"wrong": {401, 401}, "key-a": {403, 403}, "key-o": {400, 200}, "key-e": {400, 200}} {
		h.use(key)
		for _, route := range []string{loadAdapter, unloadAdapter} {
			h.post(route, `{"lora_name":"a","lora_path":"1"}`).is(want[0])
		}
		h.get("/debug/pprof/cmdline").is(want[1])
	}
}

func TestEachNameHasItsOwnCacheThroughARotation(t *testing.T) {
	logger, file := slog.New(slog.DiscardHandler), keysFile(t)
	instance := openModel(t, registry.Options{Model: testmodel.Dir(), RewardModel: testmodel.Fixture("mistral-classifier"), KVTokens: 2048, Logger: logger})
	h := loading(t, Config{APIKeysFile: file, Logger: logger}, standardLimits)
	h.gate.Open(instance)
	text := strings.Repeat("The rays of light are refracted. ", 6)
	// cached says whether the generator, and then the scorer, found what this key and salt sent.
	cached := func(key, salt string) [2]bool {
		t.Helper()
		h.use(key)
		before := instance.Stats().Scorers[0].CachedTokens
		reply := h.post(completions, `{"max_tokens":1,"best_of":2,"prompt":"`+text+`","cache_salt":`+toJSON(t, salt)+`}`).is(200)
		return [2]bool{reply.at("usage.prompt_tokens_details.cached_tokens") != 0.0, instance.Stats().Scorers[0].CachedTokens > before}
	}
	miss, hit := [2]bool{}, [2]bool{true, true}
	equal(t, cached("key-a", ""), miss)
	equal(t, cached("key-a", ""), hit)
	equal(t, cached("key-a", "salt"), miss)
	for _, salt := range []string{"", "salt", "al", "al\x00", "al:salt"} {
		equal(t, cached("key-b", salt), miss)
	}
	for _, step := range []struct {
		key string
		hit bool
	}{{"key-b", false}, {"key-o", false}, {"key-o", true}} {
		h.use(step.key)
		before := instance.Stats().Scorers[0].CachedTokens
		h.post("/classify", `{"input":"Scored alone. `+text+`"}`).is(200)
		equal(t, instance.Stats().Scorers[0].CachedTokens > before, step.hit)
	}

	must(t, os.WriteFile(file, []byte(strings.Replace(someKeys, "key-a", "key-n", 1)), 0o600))
	h.use("key-a")
	eventually(t, "the old key's end", func() bool { return h.get("/v1/models").status == 401 })
	equal(t, cached("key-n", ""), hit)
}

func TestNoKeyMeansNoPortBeyondLoopback(t *testing.T) {
	const local, anywhere = "localhost:0", ":0"
	logger := slog.New(slog.DiscardHandler)
	for _, config := range []Config{{HTTPAddr: anywhere, GRPCAddr: local}, {HTTPAddr: local, GRPCAddr: "0.0.0.0:0"}} {
		config.Logger = logger
		if _, err := Listen(config); !errors.Is(err, ErrNoKey) {
			t.Errorf("%+v: got %v", config, err)
		}
	}
	if _, err := listenArena(Config{HTTPAddr: anywhere, Logger: logger}, nil); !errors.Is(err, ErrNoKey) {
		t.Errorf("the arena: got %v", err)
	}
	for _, config := range []Config{{NoAuth: true}, {APIKey: "key"}, {APIKeysFile: keysFile(t)}} {
		config.HTTPAddr, config.GRPCAddr, config.Logger = anywhere, anywhere, logger
		s, err := Listen(config)
		must(t, err)
		must(t, s.Shutdown(t.Context()))
	}
	// The flag allows a server without keys, and turns none off.
	servingFake(t, Config{NoAuth: true, APIKey: "key"}).get("/v1/models").is(401)
}
