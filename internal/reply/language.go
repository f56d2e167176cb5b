package reply

import (
	"slices"
	"strings"
	"sync"

	"bora/internal/grammar"
	"bora/internal/prompt"
	"bora/internal/toolcall"
	"bora/tokenizer"
)

// Language is how one model writes: its tokens, the tags of its thoughts and the format of its
// calls. All of the model's requests share it.
type Language struct {
	tokenizer *tokenizer.Tokenizer
	// sampled is the number of ids that the model can choose from.
	sampled  int32
	thoughts []*thoughtTags
	// Many servers never need these two, so the first request that does makes them.
	format     func() *toolcall.Format
	vocabulary func() *grammar.Vocabulary
}

// mark is a piece of markup. Where the vocabulary has a token for it, only that token counts, so
// that a model can also quote it.
type mark struct {
	text string
	// token is noToken for a mark that is written as text.
	token int32
}

const noToken = -1

type thoughtTags struct {
	open, close mark
	// closing spells close.
	closing []int32
	// opensAsText says that open counts even as ordinary text, as many fine-tunes write it.
	opensAsText bool
}

// NewLanguage takes the number of ids that the model samples from. template may be nil.
func NewLanguage(t *tokenizer.Tokenizer, template *prompt.ChatTemplate, sampled int) *Language {
	l := &Language{tokenizer: t, sampled: int32(sampled)}
	for _, opening := range prompt.ThoughtOpenings {
		tags := &thoughtTags{open: l.mark(opening), close: l.mark(prompt.ThoughtClosing(opening))}
		// Text such as <reasoning> is more likely a layout that the prompt asked for.
		tags.opensAsText = tags.open.token == noToken && (opening == "<think>" || opening == "[THINK]")
		if tags.closing = []int32{tags.close.token}; tags.close.token == noToken {
			tags.closing, _ = t.Encode(tags.close.text, false) // It is valid UTF-8.
			// SentencePiece puts a space before a text.
			tags.closing = slices.DeleteFunc(tags.closing, func(id int32) bool { return t.TokenText(id) == " " })
		}
		l.thoughts = append(l.thoughts, tags)
	}
	l.format = sync.OnceValue(func() *toolcall.Format {
		if template == nil {
			return nil
		}
		return toolcall.Recognize(template.ShowCalls)
	})
	l.vocabulary = sync.OnceValue(l.newVocabulary)
	return l
}

func (l *Language) token(text string) (int32, bool) {
	id, known := l.tokenizer.TokenID(text)
	return id, known && id < l.sampled
}

func (l *Language) mark(text string) mark {
	if id, known := l.token(text); known {
		return mark{text, id}
	}
	return mark{text, noToken}
}

// newVocabulary leaves markup out of the text that a constraint can be met with.
func (l *Language) newVocabulary() *grammar.Vocabulary {
	texts := make([][]byte, l.sampled)
	for id := range l.sampled {
		if text := []byte(l.tokenizer.TokenText(id)); len(text) > 0 && !l.tokenizer.IsControl(id) {
			texts[id] = text
		}
	}
	var markup []string
	if format := l.format(); format != nil {
		markup = format.Marks()
	}
	for _, tags := range l.thoughts {
		markup = append(markup, tags.open.text, tags.close.text)
	}
	for _, text := range markup {
		if id, known := l.token(text); known {
			texts[id] = nil
		}
	}
	return grammar.NewVocabulary(texts)
}

// lastOpened returns the tags of the last thought that a prompt opens.
func (l *Language) lastOpened(promptText string) *thoughtTags {
	return slices.MaxFunc(l.thoughts, func(a, b *thoughtTags) int {
		return strings.LastIndex(promptText, a.open.text) - strings.LastIndex(promptText, b.open.text)
	})
}

// endsInClosedThought is so where a template turns thinking off, by writing an empty thought.
func (l *Language) endsInClosedThought(promptText string) bool {
	promptText = strings.TrimRight(promptText, spaces)
	return slices.ContainsFunc(l.thoughts, func(tags *thoughtTags) bool { return strings.HasSuffix(promptText, tags.close.text) })
}
