package registry

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
)

func writeAdapter(t *testing.T, folder string, rank int, seed uint32) string {
	t.Helper()
	if err := randomlora.WriteTiny(folder, rank, seed); err != nil {
		t.Fatal(err)
	}
	return folder
}

func acquire(t *testing.T, instance *Registry, name string) predict.Service {
	t.Helper()
	service, err := instance.Adapters().Acquire(t.Context(), name)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return service
}

// probe's prompt fills several pages, which the prefix cache keeps.
func probe(t *testing.T) *predict.Request {
	return textRequest(t, strings.Repeat("The rays of light are refracted. ", 6), "seed: 1, max_output_tokens: 24, ignore_eos: true")
}

func TestAdaptersTakeTurnsInFewerSlots(t *testing.T) {
	options := Options{Adapters: AdapterOptions{Slots: 2}}
	for i, name := range []string{"a", "b", "c"} {
		options.Adapters.Modules = append(options.Adapters.Modules, Module{name, writeAdapter(t, t.TempDir(), 1+i, uint32(i))})
	}
	instance := start(t, options)
	services := []predict.Service{instance, acquire(t, instance, "a"), acquire(t, instance, "b"), acquire(t, instance, "c")}
	alone := make([][]predict.Candidate, len(services))
	for i, service := range services {
		reply := mustPredict(t, service, probe(t))
		if alone[i] = reply.Candidates; reply.CachedTokens != 0 || i > 0 && reflect.DeepEqual(alone[i], alone[i-1]) {
			t.Errorf("model %d has another's pages or reply: %+v", i, reply)
		}
	}
	if plain := mustPredict(t, start(t, Options{}), probe(t)); !reflect.DeepEqual(plain.Candidates, alone[0]) {
		t.Error("the base answers otherwise beside adapters")
	}
	var clients sync.WaitGroup
	for i := range 3 * len(services) {
		request := probe(t)
		clients.Go(func() {
			reply, err := services[i%len(services)].Predict(t.Context(), request, nil)
			if err != nil || reply.CachedTokens == 0 || !reflect.DeepEqual(reply.Candidates, alone[i%len(services)]) {
				t.Errorf("among others, request %d got %+v, %v", i, reply, err)
			}
		})
	}
	clients.Wait()
}

func TestARequestKeepsTheVersionThatItBeganWith(t *testing.T) {
	root := t.TempDir()
	instance := start(t, Options{Adapters: AdapterOptions{Root: root, Slots: 1}})
	load := func(seed uint32) error {
		return instance.Adapters().Load(t.Context(), "a", writeAdapter(t, filepath.Join(root, "a"), 2, seed), true)
	}
	if err := load(1); err != nil {
		t.Fatal(err)
	}
	first := acquire(t, instance, "a")
	want := mustPredict(t, first, probe(t)).Candidates

	replace := sync.OnceValue(func() error { return load(2) })
	during, err := first.Predict(t.Context(), probe(t), func(predict.Delta) error { return replace() })
	if err != nil || !reflect.DeepEqual(during.Candidates, want) {
		t.Fatalf("while it was replaced: %+v, %v", during, err)
	}
	if second := mustPredict(t, acquire(t, instance, "a"), probe(t)); second.CachedTokens != 0 || reflect.DeepEqual(second.Candidates, want) {
		t.Errorf("the second version has the first's pages or reply: %+v", second)
	}
	if err := errors.Join(instance.Adapters().Unload("a"), os.RemoveAll(filepath.Join(root, "a"))); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(mustPredict(t, first, probe(t)).Candidates, want) {
		t.Error("the first version changed once it had lost its slot, its name and its files")
	}
}

func TestAnAdapterBringsItsTemplateEndTokensAndSettings(t *testing.T) {
	const instID, template = 3, "Q: {{ messages[0].content }}"
	options := Options{RewardModel: templated, Settings: decode[settings.File](t, "generation_params: {best_of: 2, top_k: 5}")}
	add := func(name string, files ...string) {
		folder := writeAdapter(t, t.TempDir(), 1, 1)
		for i := 0; i < len(files); i += 2 {
			writeFile(t, folder, files[i], files[i+1])
		}
		options.Adapters.Modules = append(options.Adapters.Modules, Module{name, folder})
	}
	vocabulary, err := os.ReadFile(filepath.Join(testmodel.Dir(), "tokenizer.json"))
	if err != nil {
		t.Fatal(err)
	}
	add("bare")
	add("template", "chat_template.jinja", template, "generation_config.json", `{"eos_token_id": 3}`,
		"bora_config.json", `{"generation_params": {"best_of": 3}, "reward_model": "logprob"}`)
	add("tokenizer", "tokenizer.json", string(vocabulary), "tokenizer_config.json", `{"bos_token": "<s>", "eos_token": "[INST]"}`,
		"bora_config.json", `{"reward_model": "default"}`)
	add("both", "tokenizer.json", string(vocabulary), "chat_template.jinja", template)
	instance := start(t, options)

	for name, want := range map[string]struct {
		input, finish, rankedBy string
		candidates              int
	}{
		"bare":      {"[INST] Why?[/INST]", "length", "classifier", 2},
		"template":  {"Q: Why?", "stop", "logprob", 3},
		"tokenizer": {"[INST] Why?[/INST]", "stop", "classifier", 2},
		"both":      {"Q: Why?", "length", "classifier", 2},
	} {
		service := acquire(t, instance, name)
		reply := mustPredict(t, service, &predict.Request{
			Input:  predict.Input{Chat: &prompt.Chat{Messages: []prompt.Message{{Role: "user", Content: "Why?"}}}},
			Params: settings.Params{MaxOutputTokens: new(2), LogitBias: map[int32]float64{instID: 100}},
		})
		if reply.ModelInput != want.input || reply.Candidates[0].FinishReason != want.finish || reply.RankedBy != want.rankedBy ||
			len(reply.Candidates) != want.candidates || *service.Info().Defaults.TopK != 5 {
			t.Errorf("%s: got %+v, want %+v", name, reply, want)
		}
	}
}

func TestLoadsThatAreRefused(t *testing.T) {
	outside := t.TempDir()
	root := filepath.Join(outside, "root")
	in := func(name string) string { return filepath.Join(root, name) }
	other := writeAdapter(t, filepath.Join(outside, "root2"), 1, 1)
	writeAdapter(t, in("wide"), 17, 1)
	writeFile(t, writeAdapter(t, in("settings"), 1, 1), "bora_config.json", `{"generation_params": {"top_p": 2}}`)
	writeFile(t, writeAdapter(t, in("template"), 1, 1), "chat_template.jinja", "{% if")
	writeFile(t, other, "chat_template.jinja", "private")
	if err := errors.Join(os.Symlink("../root2", in("relative")), os.Symlink(other, in("absolute")),
		os.Symlink("../../root2/chat_template.jinja", filepath.Join(writeAdapter(t, in("file"), 1, 1), "chat_template.jinja")),
		os.Symlink(filepath.Base(writeAdapter(t, in("good"), 1, 1)), in("latest"))); err != nil {
		t.Fatal(err)
	}
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	adapters := start(t, Options{Adapters: AdapterOptions{Root: root}}).Adapters()
	for path, reason := range map[string]string{
		"": "beneath --adapter-root", "../root2": "beneath --adapter-root", other: "beneath --adapter-root",
		"relative": "escapes", "absolute": "escapes", "file": "escapes", "org/hub-id": "no such file",
		"wide": "rank 17", "settings": "bora_config.json: generation_params.top_p", "template": "chat_template.jinja",
	} {
		wantInvalid(t, adapters.Load(t.Context(), "a", path, false), "lora_path", reason)
	}
	if err := adapters.Load(t.Context(), "a", "latest", false); err != nil {
		t.Errorf("a link within the root: %v", err)
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAdapterOptionsThatAreRefused(t *testing.T) {
	folder := writeAdapter(t, t.TempDir(), 2, 1)
	for reason, options := range map[string]AdapterOptions{
		"need --lora-modules":  {Slots: 2},
		"needs --adapter-root": {Autoload: true},
		"name of the base":     {Modules: []Module{{"a", folder}}, BaseNames: []string{"a"}},
		"--max-cpu-loras is 1": {Modules: []Module{{"a", folder}, {"b", folder}}, Capacity: 1},
		"--max-loras is -1":    {Root: folder, Slots: -1},
		"at most 128":          {Root: folder, MaxRank: 256},
		"rank 2":               {Modules: []Module{{"a", folder}}, MaxRank: 1},
		"--adapter-root: ":     {Root: filepath.Join(folder, "missing")},
	} {
		if _, err := Open(t.Context(), withTestDefaults(Options{Adapters: options})); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
}
