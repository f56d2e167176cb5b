package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The first release read every tokenizer as transformers' AutoTokenizer does. So where Load would refuse
// the tokenizer of a checkpoint that it stored, it keeps to those ids, with which the weights were served.
const asStored = "this stored checkpoint keeps the ids that it had, which are those of transformers"

// buildByClass replaces the rules of a tokenizer.json that could not be built for the given cause.
// It returns that cause if the first release had no class for the file either.
func (s *settings) buildByClass(data []byte, cause error) (*Tokenizer, error) {
	var file, byClass huggingFaceFile
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	isByteLevel := func(step *component) bool { return step.Type == "ByteLevel" }
	rules := s.classRules()
	if s.Class == "LlamaTokenizer" && rules == "" && !slices.ContainsFunc(slices.Concat(file.PreTokenizer.steps(), file.Decoder.steps()), isByteLevel) {
		rules = s.llamaRules()
	}
	if rules == "" || strings.HasPrefix(s.modelType, "mistral") || strings.HasPrefix(s.modelType, "ministral") {
		return nil, cause
	}
	byClass.Model = &modelFile{Vocab: file.Model.Vocab, Merges: file.Model.Merges}
	byClass.AddedTokens, byClass.PostProcessor = file.AddedTokens, file.PostProcessor
	if err := json.Unmarshal([]byte(rules), &byClass); err != nil {
		return nil, err
	}
	s.warn("%v, so its class's rules apply: %s", cause, asStored)
	return s.build(&byClass)
}

// llamaRules are LlamaTokenizer's part of a tokenizer.json.
func (s *settings) llamaRules() string {
	scheme, stripped := "first", 1
	if !trueUnlessSet(s.AddPrefixSpace) {
		scheme, stripped = "never", 0
	} else if s.Legacy {
		scheme = "always"
	}
	return fmt.Sprintf(`{"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": %q, "split": false},
		"decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
		{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": %d}]},
		"model": {"byte_fallback": true}}`, scheme, stripped)
}
