package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"bora/tokenizer/internal/split"
)

// addedToken is an entry of added_tokens: a string that is looked for before BPE.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LeftStrip  bool   `json:"lstrip"`
	RightStrip bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`
	// unmatched is set for a token that no text spells.
	unmatched bool
}

func spelt(content string) func(addedToken) bool {
	return func(a addedToken) bool { return a.Content == content }
}

// isTag reports whether it stands in angle or square brackets.
func (a *addedToken) isTag() bool {
	content := strings.TrimSpace(a.Content)
	return len(content) > 2 && strings.ContainsAny(content[:1], "<[") && strings.ContainsAny(content[len(content)-1:], ">]")
}

// canBeMarkup is false for a word, white space or a lone character. Those are text,
// even where a template writes them.
func (a *addedToken) canBeMarkup() bool {
	isSign := func(r rune) bool {
		return !split.IsWordCharacter(r) && !unicode.IsSpace(r) && string(r) != spaceMarker
	}
	return utf8.RuneCountInString(a.Content) > 1 && strings.ContainsFunc(a.Content, isSign)
}

// addedTokens is a trie of added tokens. Its zero value is empty.
type addedTokens struct {
	roots [256]*trieNode
}

type trieNode struct {
	children map[byte]*trieNode
	token    *addedToken
	// prepended counts the leading bytes that the normalizer put before the
	// token. They match a space, whoever wrote it.
	prepended int
}

// add makes pattern, which is not empty, stand for token.
func (a *addedTokens) add(pattern string, token *addedToken) {
	if a.roots[pattern[0]] == nil {
		a.roots[pattern[0]] = &trieNode{}
	}
	node := a.roots[pattern[0]]
	for _, b := range []byte(pattern[1:]) {
		if node.children == nil {
			node.children = map[byte]*trieNode{}
		}
		if node.children[b] == nil {
			node.children[b] = &trieNode{}
		}
		node = node.children[b]
	}
	node.token = token
	node.prepended = max(0, strings.Index(pattern, token.Content))
}

// longestAt returns the longest token allowed at byte start, or nil.
func (a *addedTokens) longestAt(input markedText, start int, isControl func(int32) bool) (token *addedToken, end int) {
	node := a.roots[input.text[start]]
	for next := start + 1; node != nil; next++ {
		if node.token != nil && (!isControl(node.token.ID) || input.trusted(start+node.prepended, next)) {
			token, end = node.token, next
		}
		if next == len(input.text) {
			break
		}
		node = node.children[input.text[next]]
	}
	return token, end
}

// extract passes the added tokens of input to onToken, and the stretches
// between them to onText. first says that a stretch opens the whole text.
func (a *addedTokens) extract(input markedText, first bool, isControl func(int32) bool, onToken func(int32), onText func(markedText, bool) error) error {
	text, done := input.text, 0
	emitUpTo := func(end int) error {
		if end <= done {
			return nil
		}
		return onText(input.slice(done, end), first && done == 0 && !input.stripped)
	}
	for at := 0; at < len(text); at++ {
		if a.roots[text[at]] == nil {
			continue
		}
		token, end := a.longestAt(input, at, isControl)
		if token == nil {
			continue
		}
		start := at
		at = end - 1
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		if token.LeftStrip && start > done {
			start = done + len(strings.TrimRightFunc(text[done:start], unicode.IsSpace))
		}
		if token.RightStrip {
			end = len(text) - len(strings.TrimLeftFunc(text[max(end, done):], unicode.IsSpace))
		}
		if err := emitUpTo(start); err != nil {
			return err
		}
		onToken(token.ID)
		done = end
	}
	return emitUpTo(len(text))
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return split.IsWordCharacter(last) || split.IsWordCharacter(next)
}
