package model_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/model/lora"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	"bora/internal/testkit/testmodel/randomlora"
	"bora/quant"
)

func openAdapter(t *testing.T, base *model.Source, ref string, options model.AdapterOptions) (*model.Adapter, error) {
	adapter, err := base.OpenAdapter(t.Context(), ref, options)
	if err == nil {
		t.Cleanup(func() { check(t, adapter.RemoveFiles()) })
	}
	return adapter, err
}

func TestAnUnmergedAdapterOnAStoredBaseIsAsCloseToPeftAsAMergedOne(t *testing.T) {
	dev := openCPU(t)
	for _, profile := range []quant.Profile{quant.S0, quant.Q4} {
		c := accuracy.Unmerged(profile)
		merged := accuracy.Measure(t, dev, accuracy.Case{Model: c.Model, LoRA: c.Unmerged, Expected: c.Expected, Profile: profile})
		quantizedAtLoad, stored := accuracy.Measure(t, dev, c), t.TempDir()
		check(t, model.Quantize(t.Context(), dev, open(t, c.Model), stored, model.QuantizeOptions{Profile: profile}))
		c.Model = stored
		if got := accuracy.Measure(t, dev, c); got != quantizedAtLoad || got.Mean > 1.25*merged.Mean {
			t.Errorf("%s differs by %+v when stored, %+v when quantized at load and %+v when merged", profile, got, quantizedAtLoad, merged)
		}
	}
}

func TestAdaptersThatNeedMergingAreRefusedWithTheCommand(t *testing.T) {
	t.Chdir(testmodel.Fixture(""))
	for adapter, reason := range map[string]string{
		"lora-dora": "DoRA", "lora-pissa": "pissa", "lora-olora": "olora", "lora-replication": "layer_replication",
		"lora-patterns": "replaces the tensor layers.0.input_layernorm.weight", "lora-tables": "adapts embed_tokens",
		"lora-bias": "bias", "lora-tokens": "embed_tokens", "lora-added-tokens": "replaces", "lora-qwen3-classifier": "score",
	} {
		base := baseOf(t, adapter)
		_, err := openAdapter(t, open(t, base), adapter, model.AdapterOptions{})
		wantError(t, err, reason, fmt.Sprintf("bora quantize --lora %s %s MERGED", adapter, base))
	}

	base, stored, large := open(t, "sliding-window"), t.TempDir(), filepath.Join(t.TempDir(), "it's large")
	check(t, model.Quantize(t.Context(), openCPU(t), base, stored, model.QuantizeOptions{}))
	check(t, randomlora.Write(large, base.Config, device.MaxAdapterRank+1, 1))
	_, err := openAdapter(t, open(t, stored), large, model.AdapterOptions{})
	wantError(t, err, "rank 129", `it'\''s large' ORIGINAL_MODEL MERGED`)
}

func baseOf(t *testing.T, adapter string) string {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(adapter, "adapter_config.json")))), `"base_model_name_or_path": "`)
	base, _, ok := strings.Cut(rest, `"`)
	if !ok {
		t.Fatalf("%s names no base", adapter)
	}
	return base
}

func TestAnUnmergedAdapterMustFit(t *testing.T) {
	base, fixture := open(t, testmodel.Fixture("sliding-window")), testmodel.Fixture("lora-unmerged")
	adapter := must(openAdapter(t, base, fixture, model.AdapterOptions{MaxRank: 17}))
	if adapter.Rank != 17 {
		t.Errorf("the rank is %d, want 17", adapter.Rank)
	}
	must(openAdapter(t, base, fixture, model.AdapterOptions{MaxBytes: adapter.Bytes()}))
	if _, err := openAdapter(t, base, fixture, model.AdapterOptions{MaxBytes: adapter.Bytes() - 1}); !errors.Is(err, lora.ErrTooLarge) {
		t.Errorf("a byte too many gives %v", err)
	}
	_, err := openAdapter(t, base, fixture, model.AdapterOptions{MaxRank: 16})
	wantError(t, err, "rank 17", "--max-lora-rank is 16")
	_, err = openAdapter(t, open(t, testmodel.Dir()), fixture, model.AdapterOptions{})
	wantError(t, err, "another base model")

	spoilt := copyFolder(t, fixture)
	editTensors(t, filepath.Join(spoilt, "adapter_model.safetensors"), func(all tensors) {
		copy(all["base_model.model.model.layers.1.mlp.down_proj.lora_B.weight"].Data, "\xff\xff\xff\xff")
	})
	_, err = openAdapter(t, base, spoilt, model.AdapterOptions{})
	wantError(t, err, "layers.1.mlp.down_proj", "NaN")
}

func TestAnUnmergedAdapterBringsItsOwnFiles(t *testing.T) {
	base, dir := open(t, testmodel.Dir()), t.TempDir()
	check(t, randomlora.Write(dir, base.Config, 4, 1))
	plain := must(openAdapter(t, base, dir, model.AdapterOptions{}))
	if plain.Dir != base.Dir || plain.TemplateFile != "" || plain.SettingsFile != "" || !slices.Equal(plain.EndTokens, base.EndTokens) {
		t.Errorf("an adapter of weights alone has %q, %q, %q and %v", plain.Dir, plain.TemplateFile, plain.SettingsFile, plain.EndTokens)
	}
	for name, text := range map[string]string{"chat_template.jinja": "own", "bora_config.json": "{}", "generation_config.json": `{"eos_token_id": 77, "top_k": 3}`} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	own := must(openAdapter(t, base, dir, model.AdapterOptions{}))
	if own.Dir != base.Dir || filepath.Dir(own.TemplateFile) != dir || filepath.Dir(own.SettingsFile) != dir ||
		!slices.Equal(own.EndTokens, append(slices.Clone(base.EndTokens), 77)) || *own.Sampling.TopK != 3 {
		t.Errorf("an adapter with its own files has %q, %q, %q, %v and %+v", own.Dir, own.TemplateFile, own.SettingsFile, own.EndTokens, own.Sampling)
	}
}

func TestAnAdapterUnderARootIsReadThroughIt(t *testing.T) {
	base, outside, inside := open(t, testmodel.Fixture("sliding-window")), copyFolder(t, testmodel.Fixture("lora-unmerged")), t.TempDir()
	private := t.TempDir()
	t.Setenv("TMPDIR", private)
	root := must(os.OpenRoot(inside))
	defer root.Close()
	options := model.AdapterOptions{Root: root, MaxBytes: 1 << 20}
	folder := func(name, file string) string {
		check(t, os.CopyFS(filepath.Join(inside, name), os.DirFS(outside)))
		check(t, root.RemoveAll(name+"/"+file))
		return filepath.Join(inside, name, file)
	}
	const weights, template = "adapter_model.safetensors", "chat_template.jinja"
	check(t, os.WriteFile(folder("good", template), []byte("own"), 0o666))
	check(t, os.Symlink(outside, filepath.Join(inside, "linked")))
	check(t, os.Symlink(filepath.Join(outside, weights), folder("linked-weights", weights)))
	check(t, os.Symlink(filepath.Join(outside, "adapter_config.json"), folder("linked-template", template)))
	check(t, syscall.Mkfifo(folder("fifo", template), 0o666))
	check(t, os.WriteFile(folder("empty", weights), nil, 0o666))
	check(t, os.WriteFile(folder("huge", weights), nil, 0o666))
	check(t, os.Truncate(filepath.Join(inside, "huge", weights), 1<<30))
	check(t, os.WriteFile(filepath.Join(filepath.Dir(folder("pickle", weights)), "adapter_model.bin"), nil, 0o666))
	for ref, want := range map[string]string{
		outside: "escapes", "../" + filepath.Base(outside): "escapes", "linked": "escapes", "linked-weights": "escapes", "linked-template": "escapes",
		"owner/name": "no such file", "fifo": "not a regular file", "fifo/" + template: "is a file",
		"empty": "empty/" + weights, "huge": "too large", "pickle": "pickle (adapter_model.bin)",
	} {
		_, err := openAdapter(t, base, ref, options)
		wantError(t, err, ref, want)
	}

	good := must(openAdapter(t, base, "good", options))
	check(t, root.RemoveAll("good"))
	if got := string(must(os.ReadFile(good.TemplateFile))); got != "own" {
		t.Errorf("the template is %q", got)
	}
	check(t, good.RemoveFiles())
	if left := must(os.ReadDir(private)); len(left) > 0 {
		t.Errorf("%v are left behind", left)
	}
}
