package tokenizer

import (
	"maps"
	"runtime"
	"testing"
)

func TestOnlyEqualFilesShareATokenizer(t *testing.T) {
	const vocabulary = `{"added_tokens": [{"content": "<t>"}], "decoder": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0, "b": 1}, "merges": []}}`
	load := func(changed map[string][]byte) *Tokenizer {
		files := map[string][]byte{"tokenizer.json": []byte(vocabulary), "config.json": []byte(`{"model_type": "llama"}`)}
		maps.Copy(files, changed)
		return mustLoad(t, folderOf(t, files))
	}
	// Only one that is derived stays in use, as in a server.
	first := load(nil).WithMarkup("<t>")
	runtime.GC()
	if first == first.original || load(map[string][]byte{"config.json": []byte(`{"model_type": "llama", "num_labels": 1}`)}) != first.original {
		t.Error("a copy was built anew")
	}
	for _, change := range [][2]string{
		{"tokenizer.json", vocabulary + " "},
		{"tokenizer_config.json", `{"eos_token": "a"}`},
		{"special_tokens_map.json", `{"eos_token": "a"}`},
		{"added_tokens.json", `{"<u>": 3}`},
		{"tekken.json", `{}`},
		{"merges.txt", "a b"},
		{"config.json", `{"model_type": "qwen2"}`},
		{"config.json", `{"model_type": "llama", "tokenizer_class": "LlamaTokenizer"}`},
		{"config.json", `{"model_type": "llama", "quantization_config": {"quant_method": "bora"}}`},
	} {
		if load(map[string][]byte{change[0]: []byte(change[1])}) == first.original {
			t.Errorf("%s makes no difference", change)
		}
	}
}
