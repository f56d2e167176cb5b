package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestShardsAreChosenOverConsolidatedWeights(t *testing.T) {
	model := shardedModel()
	model["consolidated.safetensors"] = weightsFile("a", 8)
	for range 2 {
		weights := must(must(Resolve(t.Context(), model.write(t), Options{})).OpenWeights())
		if len(weights.Tensors) != 2 || len(weights.Tensors["a"].Data) != 1<<20 {
			t.Errorf("the tensors are %v", slices.Collect(maps.Keys(weights.Tensors)))
		}
		check(t, weights.Close())
		delete(model, indexFile)
	}
}

func TestEvictedTensorsStayValid(t *testing.T) {
	weights := must(must(Resolve(t.Context(), shardedModel().write(t), Options{})).OpenWeights())
	defer weights.Close()
	before := slices.Clone(weights.Tensors["a"].Data)
	weights.Evict()
	if !slices.Equal(weights.Tensors["a"].Data, before) {
		t.Error("the tensor changed")
	}
}

func TestFoldersThatAreNotCheckpoints(t *testing.T) {
	adapter := `{"base_model_name_or_path": "owner/base"}`
	indexOf := func(name string) string { return `{"weight_map": {"a": "` + name + `"}}` }
	for _, c := range []struct {
		folder files
		want   string
	}{
		{files{}, "no config.json"},
		{files{ConfigFile: "{}"}, "neither model.safetensors nor its shards"},
		{files{AdapterConfigFile: adapter, adapterWeightsFile: ""}, `LoRA adapter, not a whole model: give its base model, "owner/base"`},
		{files{ConfigFile: "{}", AdapterConfigFile: adapter, adapterWeightsFile: ""}, "owner/base"},
		{files{"model.Q4_0.gguf": ""}, "GGUF"},
		{files{ConfigFile: "{}", "model.Q4_0.gguf": ""}, "GGUF"},
		{files{ConfigFile: "{}", "pytorch_model.bin": ""}, "PyTorch pickle"},
		{files{"params.json": "{}", "consolidated.safetensors": ""}, "consolidated"},
		{files{ConfigFile: "{}", shard1: ""}, "1 of the shards"},
		{files{ConfigFile: "{}", shard1: "", "model-00002-of-00003.safetensors": ""}, "different sets"},
		{files{ConfigFile: "{}", indexFile: indexOf(shard2)}, shard2 + " is missing"},
		{files{ConfigFile: "{}", indexFile: "{}"}, "no weight_map"},
		{files{ConfigFile: "{}", indexFile: indexOf("../other/model.safetensors")}, "not a file of its own folder"},
		{files{ConfigFile: "{}", indexFile: indexOf("/models/model.safetensors")}, "not a file of its own folder"},
	} {
		wantError(t, resolveError(t, c.folder.write(t)), c.want)
	}
	dir := files{"a.gguf": "", "model.safetensors": ""}.write(t)
	wantError(t, resolveError(t, filepath.Join(dir, "a.gguf")), "GGUF")
	wantError(t, resolveError(t, filepath.Join(dir, "model.safetensors")), "name the folder")
	wantError(t, resolveError(t, filepath.Join(dir, "absent")), "no such folder")
}

func TestAnAdapterIsNamedWhateverConfigLiesBesideIt(t *testing.T) {
	folder := files{ConfigFile: "{}", AdapterConfigFile: `{"base_model_name_or_path": "owner/base"}`, adapterWeightsFile: ""}
	refuse := func(string) error { return errGGUF }
	_, err := Resolve(t.Context(), folder.write(t), Options{CheckConfig: refuse})
	wantError(t, err, "LoRA adapter", "owner/base")

	folder[singleWeightsFile] = ""
	dir := folder.write(t)
	if adapter, ok := errors.AsType[*AdapterError](resolveError(t, dir)); !ok || adapter.Base != dir {
		t.Errorf("an adapter beside a model gives %+v", adapter)
	}
	_, err = Resolve(t.Context(), dir, Options{AdapterDir: dir})
	check(t, err)
}

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n"

func withHeader(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func TestDamagedWeightFiles(t *testing.T) {
	for _, c := range []struct{ content, want string }{
		{lfsPointer, "Git LFS pointer"},
		{"", "empty"},
		{weightsFile("b", 100)[:120], "cut short"},
		{"<html>not found</html>", "not a safetensors file"},
		{weightsFile("a", 8), "so does an earlier shard"},
		{weightsFile("b", 100)[:20], "cut short"},
		{weightsFile("b", 100) + "\n", "is damaged"},
		{withHeader(`{"b":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}}`, "x"), `"F4"`},
		{withHeader(`{"b":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}`, "xx"), "should lie at [0 1]"},
		{withHeader(`{"b":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, ""), "impossible shape"},
		{wrappingOffsets, "damaged"},
	} {
		model := shardedModel()
		model[shard2] = c.content
		_, err := must(Resolve(t.Context(), model.write(t), Options{})).OpenWeights()
		wantError(t, err, shard2, c.want)
	}
}

func TestACutShardIsReportedWithBothSizes(t *testing.T) {
	model, whole := shardedModel(), weightsFile("b", 4000)
	model[shard2] = whole[:len(whole)-1000]
	_, err := must(Resolve(t.Context(), model.write(t), Options{})).OpenWeights()
	wantError(t, err, shard2, fmt.Sprintf("should have %d bytes, and has %d", len(whole), len(whole)-1000))
}

var wrappingOffsets = withHeader(`{"b":{"dtype":"U8","shape":[18446744073709551615],"data_offsets":[0,18446744073709551615]}}`, "")

func FuzzWeights(f *testing.F) {
	for _, seed := range []string{weightsFile("a", 8), lfsPointer, wrappingOffsets, withHeader("null", "")} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		tensors, _ := ParseSafetensors(content)
		for name, tensor := range tensors {
			size := typeBytes[tensor.DType]
			for _, extent := range tensor.Shape {
				size *= extent
			}
			if size != len(tensor.Data) {
				t.Errorf("%s has shape %v and %d bytes", name, tensor.Shape, len(tensor.Data))
			}
		}
	})
}

// The expected bytes follow the format's description, so that the writer is not judged by our own reader.
func TestWrittenSafetensorsAreAligned(t *testing.T) {
	const header = `{"a":{"dtype":"F8_E4M3","shape":[3],"data_offsets":[4,7]},"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}  `
	tensors := map[string]Tensor{"a": {DType: F8E4M3, Shape: []int{3}, Data: []byte("aaa")}, "b": {DType: F32, Data: []byte("bbbb")}}
	var file strings.Builder
	if check(t, WriteSafetensors(&file, tensors)); file.String() != "\x70\x00\x00\x00\x00\x00\x00\x00"+header+"bbbbaaa" {
		t.Errorf("wrote %q", file.String())
	}
	tensors["c"] = Tensor{DType: F16, Shape: []int{2}, Data: []byte("c")}
	wantError(t, WriteSafetensors(&file, tensors), "tensor c has 1 bytes", "needs 4")
}

func TestReadJSONAsEditorsSaveIt(t *testing.T) {
	const clean = "{\r\n\"name\": \"é\"\r\n}\r\n"
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))
	read := func(content string) (value struct{ Name string }, err error) {
		err = ReadJSON(filepath.Join(files{ConfigFile: content}.write(t), ConfigFile), &value)
		return value, err
	}
	for _, content := range []string{clean, "\uFEFF" + clean, utf16} {
		if value, err := read(content); value.Name != "é" {
			t.Errorf("%q gives %+v, %v", content, value, err)
		}
	}
	for content, want := range map[string]string{lfsPointer: "Git LFS pointer", "{\n\"name\": 1,}": "line 2", "": "line 1"} {
		_, err := read(content)
		wantError(t, err, ConfigFile, want)
	}
}

func startWriting(t *testing.T, destination string) *Writer {
	t.Helper()
	writer, err := NewWriter(destination, 10)
	check(t, err)
	for _, name := range []string{"a", "b", "c"} {
		check(t, writer.Add(name, Tensor{DType: U8, Shape: []int{4}, Data: []byte(name + "123")}))
	}
	return writer
}

func TestKilledWriterLeavesNothingWhole(t *testing.T) {
	for _, exists := range []bool{false, true} {
		parent := t.TempDir()
		destination := filepath.Join(parent, "model")
		if exists {
			check(t, os.Mkdir(destination, 0o777))
		}
		killed := startWriting(t, destination)
		check(t, killed.CopyAs("stale.json", filepath.Join(files{"stale.json": ""}.write(t), "stale.json")))
		_, err := NewWriter(destination, 10)
		wantError(t, err, "another process")
		check(t, killed.staging.Close()) // All that a killed process does.
		for _, dir := range []string{destination, killed.staging.Path()} {
			if resolveError(t, dir) == nil {
				t.Errorf("%s is taken for a checkpoint", dir)
			}
		}

		writer := startWriting(t, destination)
		check(t, writer.Commit(map[string]int{}))
		check(t, writer.Close())
		if got := must(filepath.Glob(filepath.Join(destination, "*"))); len(got) != 5 || len(must(os.ReadDir(parent))) != 1 {
			t.Errorf("want only a config, an index, checksums and two shards, got %q", got)
		}
		weights := must(must(Resolve(t.Context(), destination, Options{})).OpenWeights())
		if got := string(weights.Tensors["c"].Data); got != "c123" {
			t.Errorf("the last tensor holds %q", got)
		}
		check(t, weights.Close())
	}
}

func TestWriterDestroysNothing(t *testing.T) {
	precious := files{ConfigFile: "precious"}
	dir := precious.write(t)
	_, err := NewWriter(dir, 10)
	wantError(t, err, "not empty")
	_, err = NewWriter(filepath.Join(dir, ConfigFile), 10)
	wantError(t, err, "not a directory")
	precious.wantIn(t, dir, ConfigFile)

	// The destination fills while the writer works.
	for _, destination := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new")} {
		writer := startWriting(t, destination)
		check(t, os.CopyFS(destination, os.DirFS(dir)))
		if writer.Commit(map[string]int{}) == nil {
			t.Error("Commit succeeded")
		}
		check(t, writer.Close())
		precious.wantIn(t, destination, ConfigFile)
	}
}
