package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func init() { retryDelay = time.Millisecond }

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

// files maps names to contents.
type files map[string]string

func (f files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range f {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666))
	}
	return dir
}

func (f files) wantIn(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != f[name] {
			t.Errorf("%s differs from the original (%v)", name, err)
		}
	}
}

// weightsFile returns a safetensors file with one tensor of varied bytes.
func weightsFile(name string, size int) string {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i * i >> 3)
	}
	var file strings.Builder
	must(0, WriteSafetensors(&file, map[string]Tensor{name: {DType: U8, Shape: []int{size}, Data: data}}))
	return file.String()
}

const (
	shard1 = "model-00001-of-00002.safetensors"
	shard2 = "model-00002-of-00002.safetensors"
)

func shardedModel() files {
	return files{
		ConfigFile: "{}", GenerationFile: "{ }", "tokenizer.json": "{  }",
		indexFile: `{"weight_map": {"a": "` + shard1 + `", "b": "` + shard2 + `"}}`,
		shard1:    weightsFile("a", 1<<20), shard2: weightsFile("b", 100),
	}
}

func resolveError(t *testing.T, ref string) error {
	_, err := Resolve(t.Context(), ref, Options{})
	return err
}
