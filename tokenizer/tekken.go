package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"bora/tokenizer/internal/bpe"
	"bora/tokenizer/internal/split"
)

// tekkenFile is tekken.json. Special tokens take the first ids, and the
// vocabulary's ranks follow them.
type tekkenFile struct {
	Config *tekkenConfig `json:"config"`
	Vocab  []struct {
		Rank  int    `json:"rank"`
		Bytes []byte `json:"token_bytes"`
	} `json:"vocab"`
	SpecialTokens []struct {
		Rank    int    `json:"rank"`
		Content string `json:"token_str"`
	} `json:"special_tokens"`
}

type tekkenConfig struct {
	Pattern       string `json:"pattern"`
	VocabSize     int    `json:"default_vocab_size"`
	SpecialTokens int    `json:"default_num_special_tokens"`
	Version       string `json:"version"`
}

// mendTekkenPattern deals with the tokenizer.json of Mistral Small 3.1 and its like,
// which was converted with Llama 3's split pattern in place of Tekken's.
func (s *settings) mendTekkenPattern(f *huggingFaceFile) {
	steps := f.PreTokenizer.steps()
	if len(steps) == 0 || steps[0].Type != "Split" || steps[0].Pattern.Regex == split.TekkenPattern || !trueUnlessSet(s.FixMistralRegex) {
		return
	}
	var tekken struct {
		Config tekkenConfig `json:"config"`
	}
	// A damaged file does no harm here, since the vocabulary shows by itself whether it is Tekken's.
	err := s.read("tekken.json", &tekken)
	pattern := &steps[0].Pattern.Regex
	right := *pattern
	switch own := tekken.Config; {
	case err == nil && own.Pattern != "" && own.VocabSize == len(f.Model.Vocab):
		right = own.Pattern
	// Tekken's pattern has no rule for English contractions, with which Llama 3's opens.
	case isTekkens(f.Model.Vocab) && strings.HasPrefix(*pattern, "(?i:'s|"):
		right = split.TekkenPattern
	}
	if right != *pattern {
		*pattern = right
		s.warn(`tokenizer.json has Tekken's vocabulary but another split pattern, so Tekken's is used, as in mistral-common; ` +
			`"fix_mistral_regex": false in tokenizer_config.json keeps the file's`)
	}
}

// isTekkens knows Tekken's vocabulary by its 1,000 special tokens, after which comes byte 0.
func isTekkens(vocab map[string]int32) bool { return vocab["[INST]"] == 3 && vocab["\u0100"] == 1000 }

// impliedSpecialTokens are those of files up to version 7, which list none.
var impliedSpecialTokens = []string{
	"<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]",
	"[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]",
	"[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]",
}

func (f *tekkenFile) specialTokens() ([]string, error) {
	const lastImpliedVersion, maxSpecialTokens = 7, 1 << 16
	var names []string
	for i, special := range f.SpecialTokens {
		if special.Rank != i || special.Content == "" {
			return nil, fmt.Errorf("special token %d is empty or out of order", i)
		}
		names = append(names, special.Content)
	}
	if f.SpecialTokens == nil {
		var version int
		if _, err := fmt.Sscanf(f.Config.Version, "v%d", &version); err != nil || version > lastImpliedVersion {
			return nil, fmt.Errorf("a tekken.json of version %q must list its special_tokens", f.Config.Version)
		}
		names = append(names, impliedSpecialTokens...)
	}
	if count := f.Config.SpecialTokens; count < len(names) || count > maxSpecialTokens {
		return nil, fmt.Errorf("default_num_special_tokens is %d, outside %d to %d", count, len(names), maxSpecialTokens)
	}
	for len(names) < f.Config.SpecialTokens {
		names = append(names, fmt.Sprintf("<SPECIAL_%d>", len(names)))
	}
	return names, nil
}

func (f *tekkenFile) build() (*Tokenizer, error) {
	specials, err := f.specialTokens()
	if err != nil {
		return nil, err
	}
	size := f.Config.VocabSize
	if low, high := len(specials)+256, len(specials)+len(f.Vocab); size < low || size > high {
		return nil, fmt.Errorf("default_vocab_size is %d, outside %d to %d", size, low, high)
	}
	if f.Config.Pattern == "" {
		return nil, errors.New("config has no pattern")
	}
	byPattern, err := split.Pattern(f.Config.Pattern)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{tokens: make([]token, size), ids: make(map[string]int32, size), preTokenizer: []split.Step{byPattern}}
	words := make(map[string]int32, size)
	options := bpe.Options{ByteLevel: true, WholeWords: true, Unknown: bpe.None}
	for rank, entry := range f.Vocab[:size-len(specials)] {
		id, word := int32(len(specials)+rank), string(entry.Bytes)
		if entry.Rank != rank || rank < 256 && word != string([]byte{byte(rank)}) {
			return nil, fmt.Errorf("vocab entry %d is out of order", rank)
		}
		if rank < 256 {
			options.Bytes[rank] = id
		}
		t.tokens[id] = token{text: word, whole: utf8.ValidString(word)}
		t.ids[word], words[word] = id, id
	}
	for i, name := range specials {
		t.tokens[i] = token{text: name, special: true, whole: true}
		t.ids[name] = int32(i)
		t.rawTokens.add(name, &addedToken{ID: int32(i), Content: name, Special: true})
		if name == "<s>" {
			t.before = []int32{int32(i)}
		}
	}
	// Any two tokens that spell a third merge, at that third's rank.
	const typicalMergesPerToken = 2
	t.model = bpe.New(words, size, typicalMergesPerToken*size, options)
	for word, id := range words {
		for cut := 1; cut < len(word); cut++ {
			if left, ok := words[word[:cut]]; ok {
				if right, ok := words[word[cut:]]; ok {
					t.model.AddMerge(left, right, id, id)
				}
			}
		}
	}
	return t, nil
}
