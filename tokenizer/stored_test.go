package tokenizer

import (
	"encoding/json"
	"slices"
	"testing"
)

func TestWhatTheFirstReleaseStoredKeepsItsIDs(t *testing.T) {
	const text = "Hello, there <a>"
	for _, c := range []struct {
		base, settings, warning string
		// lackedRule gives the file a pre-tokenizer that only the class's rules get past.
		lackedRule bool
	}{
		{"tekken", `{"added_tokens_decoder": {"900": {"content": "<a>"}}}`, "the next free id is 480", false},
		{"qwen", `{"tokenizer_class": "Qwen2Tokenizer"}`, "its class's rules apply", true},
		{"metaspace", `{"tokenizer_class": "LlamaTokenizer"}`, "its class's rules apply", true},
	} {
		var file map[string]any
		if err := json.Unmarshal(mustRead(t, "testdata/"+c.base+"/tokenizer.json"), &file); err != nil {
			t.Fatal(err)
		}
		sound := map[string][]byte{"tokenizer.json": mustMarshal(t, file)}
		if c.lackedRule {
			file["pre_tokenizer"] = map[string]string{"type": "Punctuation"}
		} else {
			sound["added_tokens.json"] = []byte(`{"<a>": 480}`)
		}
		folder := func(config string) string {
			return folderOf(t, map[string][]byte{"tokenizer.json": mustMarshal(t, file), "tokenizer_config.json": []byte(c.settings), "config.json": []byte(config)})
		}
		stored := mustLoad(t, folder(`{"quantization_config": {"quant_method": "bora"}}`))
		if got, want := mustEncode(t, stored, text, true), mustEncode(t, mustLoad(t, folderOf(t, sound)), text, true); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", c.base, got, want)
		}
		wantWarning(t, stored, c.warning)
		for _, config := range []string{`{}`, `{"quantization_config": {"quant_method": "bora", "calibrated": false}}`} {
			if _, err := Load(folder(config)); err == nil {
				t.Errorf("%s is not refused beside %s", c.base, config)
			}
		}
	}
}
