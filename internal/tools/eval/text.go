package eval

import (
	"fmt"
	"slices"

	"bora/internal/textfile"
	"bora/tokenizer"
)

// ReadText tokenizes a text file, the same whatever its byte order mark and line
// endings. It returns at most maxTokens tokens, or all if that is 0, and apart
// from them the special tokens that the tokenizer puts before a text.
func ReadText(path string, t *tokenizer.Tokenizer, maxTokens int) (text, prefix []int32, err error) {
	if maxTokens < 0 {
		return nil, nil, fmt.Errorf("--max-tokens is %d: it must not be negative", maxTokens)
	}
	content, err := textfile.Read(path)
	if err != nil {
		return nil, nil, err
	}
	if text, err = t.Encode(string(content), false); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if maxTokens > 0 {
		text = text[:min(maxTokens, len(text))]
	}
	// A tokenizer may also add tokens after a text, and those open no window.
	probe, err := t.Encode("a", true)
	if end := slices.IndexFunc(probe, func(id int32) bool { return !t.IsSpecial(id) }); end > 0 {
		prefix = probe[:end]
	}
	return text, prefix, err
}
