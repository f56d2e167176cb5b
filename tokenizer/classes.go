package tokenizer

import (
	"fmt"

	"bora/tokenizer/internal/split"
)

// class is a tokenizer class of transformers. A tokenizer.json is what the model was
// trained with, so of a class it takes only the names of tokens that it has.
type class struct {
	named map[string]string // defaults
	// rules has what a vocab.json lacks of a tokenizer.json, with a verb for
	// add_prefix_space. It is empty for a class that has no such file.
	rules string
}

const endOfText = "<|endoftext|>"

var (
	gpt2Class = class{
		named: map[string]string{"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText},
		rules: `{"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": %t}, "decoder": {"type": "ByteLevel"}}`,
	}
	qwenClass = class{
		named: map[string]string{"eos_token": endOfText, "unk_token": endOfText, "pad_token": endOfText},
		rules: fmt.Sprintf(`{"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
			{"type": "Split", "pattern": {"Regex": %q}, "behavior": "Isolated"},
			{"type": "ByteLevel", "add_prefix_space": %%t, "use_regex": false}]}, "decoder": {"type": "ByteLevel"}}`, split.QwenPattern),
	}
	llamaClass = class{named: map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}}
)

// class chooses as AutoTokenizer does.
func (s *settings) class() class {
	switch {
	case s.modelType == "qwen2", s.Class == "Qwen2Tokenizer", s.Class == "" && s.modelType == "qwen3":
		return qwenClass
	case s.Class == "GPT2Tokenizer", s.Class == "" && s.modelType == "gpt2":
		return gpt2Class
	case s.Class == "LlamaTokenizer":
		return llamaClass
	}
	return class{}
}

// classRules is empty for a class that has none.
func (s *settings) classRules() string {
	if s.class().rules == "" {
		return ""
	}
	return fmt.Sprintf(s.class().rules, s.AddPrefixSpace != nil && *s.AddPrefixSpace)
}

// nameDefaults names the class's tokens that are usable, where the settings are silent.
func (s *settings) nameDefaults(usable func(content string) bool) {
	for name, content := range s.class().named {
		if _, set := s.named[name]; !set && usable(content) {
			s.named[name] = specialToken(content)
		}
	}
}
