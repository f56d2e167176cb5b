package model_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	_ "bora/kernels/cpu"
)

// exact is what float16 weights and KV may cost. It is well inside the promised
// mean of 0.02, so that a small mistake in the forward pass still shows.
var exact = accuracy.Difference{Mean: 0.003, Worst: 0.02}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("the error is %v, want one with %q", err, word)
		}
	}
}

// openCPU uses one thread, which is the cheapest for small models.
func openCPU(t testing.TB) device.Device { return openThreads(t, 1) }

func openThreads(t testing.TB, threads int) device.Device {
	runtime.LockOSThread()
	dev, err := device.OpenCPU(threads)
	check(t, err)
	t.Cleanup(func() { check(t, dev.Close()) })
	return dev
}

func open(t testing.TB, ref string) *model.Source {
	t.Helper()
	return openWith(t, ref, "")
}

func openWith(t testing.TB, ref, lora string) *model.Source {
	t.Helper()
	source, err := model.Open(t.Context(), ref, model.OpenOptions{LoRA: lora})
	check(t, err)
	t.Cleanup(func() { check(t, source.Close()) })
	return source
}

func openError(t *testing.T, ref, lora string) error {
	source, err := model.Open(t.Context(), ref, model.OpenOptions{LoRA: lora})
	if err == nil {
		check(t, source.Close())
	}
	return err
}

func copyFolder(t testing.TB, from string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(from)))
	return dir
}

// absent, as a value in the changes of editJSON, removes its key.
const absent = "(absent)"

func editJSON(t testing.TB, path, changes string) {
	t.Helper()
	var object, overrides map[string]any
	check(t, json.Unmarshal(must(os.ReadFile(path)), &object))
	check(t, json.Unmarshal([]byte(changes), &overrides))
	maps.Copy(object, overrides)
	maps.DeleteFunc(object, func(_ string, value any) bool { return value == absent })
	check(t, os.WriteFile(path, must(json.Marshal(object)), 0o666))
}

// variant copies a fixture and changes its config.json.
func variant(t testing.TB, fixture, changes string) string {
	t.Helper()
	dir := copyFolder(t, testmodel.Fixture(fixture))
	editJSON(t, filepath.Join(dir, "config.json"), changes)
	return dir
}

type tensors = map[string]checkpoint.Tensor

func editTensors(t testing.TB, path string, edit func(tensors)) {
	all := must(checkpoint.ParseSafetensors(must(os.ReadFile(path))))
	edit(all)
	file := must(os.Create(path))
	check(t, errors.Join(checkpoint.WriteSafetensors(file, all), file.Close()))
}

func rename(all tensors, replacer *strings.Replacer) {
	before := maps.Clone(all)
	clear(all)
	for name, tensor := range before {
		all[replacer.Replace(name)] = tensor
	}
}
