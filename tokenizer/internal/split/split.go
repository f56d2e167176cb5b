// Package split cuts text into the words that BPE merges one by one: the
// pre-tokenizers of tokenizer.json. A Step is safe for concurrent use.
package split

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// Emit takes a word. first says that it opens the whole text.
type Emit func(word string, first bool) error

// Step passes the words of text, which is valid UTF-8 and not empty, to emit.
type Step func(text string, first bool, emit Emit) error

// Chain returns an Emit that runs steps in order and hands the result to last.
func Chain(steps []Step, last Emit) Emit {
	if len(steps) == 0 {
		return last
	}
	rest := Chain(steps[1:], last)
	return func(word string, first bool) error { return steps[0](word, first, rest) }
}

// byLength cuts where firstWord, the length of a text's first word, says.
func byLength(firstWord func(string) int) Step {
	return func(text string, first bool, emit Emit) error {
		for ; text != ""; first = false {
			length := firstWord(text)
			if err := emit(text[:length], first); err != nil {
				return err
			}
			text = text[length:]
		}
		return nil
	}
}

// Digits parts numerals from other text, and from each other if individually.
func Digits(individually bool) Step {
	return byLength(func(text string) int {
		kind, width := classAt(text, 0)
		switch {
		case kind != number:
			return skip(text, width, anything&^number)
		case individually:
			return width
		}
		return skip(text, width, number)
	})
}

// Prefix puts prefix before each word that lacks it, or only before the first.
func Prefix(prefix string, onlyFirst bool) Step {
	return func(text string, first bool, emit Emit) error {
		if (first || !onlyFirst) && !strings.HasPrefix(text, prefix) {
			text = prefix + text
		}
		return emit(text, first)
	}
}

// ReplaceSpaces writes marker for each space.
func ReplaceSpaces(marker string) Step {
	return func(text string, first bool, emit Emit) error {
		return emit(strings.ReplaceAll(text, " ", marker), first)
	}
}

// Before starts a word at each marker, which is one character.
func Before(marker string) Step {
	return byLength(func(text string) int {
		if next := strings.Index(text[1:], marker); next >= 0 {
			return 1 + next
		}
		return len(text)
	})
}

// Pattern makes a word of each match and of each gap between matches. The
// patterns of the known families run as scanners, in linear time.
func Pattern(pattern string) (Step, error) {
	if firstWord, ok := scanners[pattern]; ok {
		return byLength(firstWord), nil
	}
	return backtracking(pattern)
}

const matchTimeout = 2 * time.Second

// The library's own error quotes the whole text.
var errTimeout = errors.New("the tokenizer's split pattern takes too long on this text")

func backtracking(pattern string) (Step, error) {
	expression, err := regexp2.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("split pattern: %w", err)
	}
	expression.MatchTimeout = matchTimeout
	return func(text string, first bool, emit Emit) error {
		runes, done := []rune(text), 0
		emitUpTo := func(end int) error {
			if end == done {
				return nil
			}
			start := done
			done = end
			return emit(string(runes[start:end]), first && start == 0)
		}
		match, err := expression.FindRunesMatch(runes)
		for ; match != nil; match, err = expression.FindNextMatch(match) {
			for _, end := range [...]int{match.RuneIndex, match.RuneIndex + match.RuneLength} {
				if err := emitUpTo(end); err != nil {
					return err
				}
			}
		}
		if err != nil {
			return errTimeout
		}
		return emitUpTo(len(runes))
	}, nil
}
