package server

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	borav1 "bora/proto/bora/v1"
)

const loadAdapter, unloadAdapter = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"

// servingAdapters has room for two, and the folders 1 and 2 in its root.
func servingAdapters(t *testing.T) *harness {
	root := t.TempDir()
	for seed := range uint32(2) {
		must(t, randomlora.WriteTiny(filepath.Join(root, fmt.Sprint(seed+1)), 4, seed))
	}
	return servingModel(t, registry.Options{
		Model: testmodel.Dir(), KVTokens: 2048, Adapters: registry.AdapterOptions{Root: root, Capacity: 2},
		Settings: settings.File{GenerationParams: settings.Params{Seed: new(int64(7)), MaxOutputTokens: new(16), IgnoreEOS: new(true)}},
	})
}

func TestAnAdapterAnswersOnEveryProtocol(t *testing.T) {
	h := servingAdapters(t)
	h.post(loadAdapter, `{"lora_name":"me/tuned","lora_path":"1"}`).is(200)
	reference := h.post("/models/me/tuned/chat", `{"bot_name":"Bo"}`).has("model_name", `"me/tuned"`)
	input, reply := reference.at("model_input").(string), reference.at("model_output").(string)
	text, want := toJSON(t, input), toJSON(t, reply)
	if h.post(completions, `{"prompt":`+text+`}`).is(200).at("choices.0.text") == reply {
		t.Fatalf("the base says %q too", reply)
	}

	h.post(completions, `{"model":"me/tuned","prompt":`+text+`}`).has("choices.0.text", want).has("model", `"me/tuned"`)
	h.post("/v1/models/me/tuned:predict", `{"instances":[`+text+`]}`).has("predictions.0", want)
	h.post("/v2/models/me/tuned/generate", `{"text_input":`+text+`}`).has("text_output", want).has("model_name", `"me/tuned"`)
	h.post("/v2/models/me/tuned/infer", `{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":[`+text+`]}]}`).has("outputs.0.data.0", want)
	ids := toJSON(t, h.post("/tokenize", `{"model":"me/tuned",`+userSaysHi+`}`).at("tokens"))
	equal(t, h.post(chat, `{"model":"me/tuned",`+userSaysHi+`}`).is(200).at("choices.0.message.content"),
		h.post(completions, `{"model":"me/tuned","prompt":`+ids+`}`).at("choices.0.text"))

	request := textRequest(input, nil)
	request.Model = "me/tuned"
	_, streamed, err := h.stream(request)
	must(t, err)
	equal(t, streamed.Text, reply)
	infer := rawInfer(append([]byte{byte(len(input)), 0, 0, 0}, input...), 1)
	infer.ModelName = "me/tuned"
	inferred, err := h.oip.ModelInfer(t.Context(), infer)
	must(t, err)
	equal(t, string(inferred.RawOutputContents[0][4:]), reply)

	h.get("/v1/models").has("models", `["org/model","me/tuned"]`).has("data.1.parent", `"org/model"`)
	h.get("/v2/models/me/tuned/ready").is(200)
	h.get("/metrics").is(200, `model_name="me/tuned"`, `vllm:lora_requests_info{max_lora="2"`)
	about, err := h.bora.Describe(t.Context(), &borav1.DescribeRequest{})
	must(t, err)
	equal(t, about.Adapters, []string{"me/tuned"})

	h.post(unloadAdapter, `{"lora_name":"me/tuned"}`).is(200)
	h.post(completions, `{"model":"me/tuned","prompt":"a"}`).is(404)
	_, err = h.bora.Predict(t.Context(), request)
	failsWith(t, err, codes.NotFound, "me/tuned")
}

func TestLoRAPathPicksAnAdapter(t *testing.T) {
	h := servingAdapters(t)
	h.post(loadAdapter, `{"lora_name":"poet","lora_path":"1"}`).is(200)
	h.post(loadAdapter, `{"lora_name":"pirate","lora_path":"2"}`).is(200)
	for path, input := range map[string]string{completions: `"prompt":"hi"`, chat: userSaysHi} {
		ask := func(fields string) answer { return h.post(path, `{`+input+`,`+fields+`}`) }
		poet, fingerprints := ask(`"model":"poet"`).is(200), map[any]bool{}
		for _, model := range []string{"", modelName, "poet"} {
			picked := ask(`"lora_path":"poet","model":"`+model+`"`).is(200).has("model", `"poet"`)
			equal(t, picked.at("choices"), poet.at("choices"))
			equal(t, picked.at("system_fingerprint"), poet.at("system_fingerprint"))
		}
		for _, adapter := range []string{`null`, `"poet"`, `"pirate"`} {
			fingerprints[ask(`"lora_path":`+adapter).is(200).at("system_fingerprint")] = true
		}
		equal(t, len(fingerprints), 3)
		for _, fields := range []string{`"lora_path":"poet","model":"pirate"`, `"lora_path":"cook"`, `"lora_path":"org/model"`, `"lora_path":["poet"]`} {
			ask(fields).is(400).has("error.param", `"lora_path"`)
		}
	}
	servingFake(t, Config{Names: []string{"*"}}).post(completions, `{"prompt":"hi","lora_path":"poet"}`).is(400, "no adapter is named")
}

// The texts and types are those of vLLM's OpenAIServingModels, and the object is its ErrorResponse.
func TestTheAdapterRoutesAnswerAsVLLMDoes(t *testing.T) {
	h := servingAdapters(t)
	const body = `{"lora_name":"me/a","lora_path":"1"}`
	refusal := func(a answer, status int, kind, param, words string) {
		t.Helper()
		a.is(status).has("error.code", fmt.Sprint(status)).has("error.type", toJSON(t, kind)).has("error.param", toJSON(t, param))
		equal(t, strings.Contains(a.at("error.message").(string), words), true)
	}
	equal(t, h.post(loadAdapter, body).is(200).body, "Success: LoRA adapter 'me/a' added successfully.")
	refusal(h.post(loadAdapter, body), 400, "InvalidUserInput", "lora_name", "has already been loaded")
	refusal(h.post(loadAdapter, `{"lora_name":"b","lora_path":"../1"}`), 400, "BadRequestError", "lora_path", "beneath")
	equal(t, h.post(unloadAdapter, body).is(200).body, "Success: LoRA adapter 'me/a' removed successfully.")
	refusal(h.post(unloadAdapter, body), 404, "NotFoundError", "lora_name", "cannot be found")
}

// The inference gateway's protocol has running_lora_adapters name those that are in GPU memory and ready to serve.
func TestAnIdleAdapterInASlotIsListedAsRunning(t *testing.T) {
	root := t.TempDir()
	must(t, randomlora.WriteTiny(filepath.Join(root, "1"), 1, 1))
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 2048, Adapters: registry.AdapterOptions{Root: root, Slots: 2}})
	running := func(names string) {
		t.Helper()
		h.get("/metrics").is(200, `vllm:lora_requests_info{max_lora="2",running_lora_adapters="`+names+`",waiting_lora_adapters=""}`)
	}
	for _, step := range [][3]string{{"a", "", "a"}, {"b", "a", "a,b"}, {"c", "a,b", "b,c"}} {
		h.post(loadAdapter, `{"lora_name":"`+step[0]+`","lora_path":"1"}`).is(200)
		running(step[1])
		h.post(completions, `{"model":"`+step[0]+`","prompt":"a","max_tokens":1}`).is(200)
		running(step[2])
	}
	h.post(unloadAdapter, `{"lora_name":"b"}`).is(200)
	running("c")
}

func TestTheAdapterRoutesRefuse(t *testing.T) {
	h := servingAdapters(t)
	h.post(loadAdapter, `{"lora_name":"a","lora_path":"1"}`).is(200)
	h.post(loadAdapter, `{"lora_name":"a","lora_path":"2"}`).is(400, "has already been loaded")
	h.post(loadAdapter, `{"lora_name":"a","lora_path":"2","load_inplace":true}`).is(200)
	h.post(loadAdapter, `{"lora_name":"org/model","lora_path":"1"}`).is(400, "name of the base")
	h.post(loadAdapter, `{"lora_name":"b"}`).is(400, "lora_path")
	h.post(loadAdapter, `{"lora_name":"b","lora_path":"../1"}`).is(400, "beneath --adapter-root")
	h.post(loadAdapter, `{"lora_name":"b","lora_path":"1"}`).is(200)
	h.post(loadAdapter, `{"lora_name":"c","lora_path":"1"}`).is(http.StatusTooManyRequests, "--max-cpu-loras")
	h.post(unloadAdapter, `{"lora_name":"c"}`).is(404)

	fixed, keyed := servingFake(t, Config{}), servingFake(t, Config{APIKey: "secret"})
	for _, route := range []string{loadAdapter, unloadAdapter} {
		fixed.post(route, `{"lora_name":"a","lora_path":"1"}`).is(400, "--adapter-root")
		keyed.post(route, `{"lora_name":"a","lora_path":"1"}`).is(401)
	}
}
