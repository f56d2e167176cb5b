package rank

import (
	"strings"
	"sync"
	"unicode"
)

const (
	// A run of so many bytes, about five words, seldom comes twice by chance.
	runBytes = 20
	// At most so many runs of a candidate are looked for, spread evenly over it.
	mostRuns = 16
	// A candidate is a copy if copiedShare of its runs occur in the input, and a loop if
	// loopedShare of them occur earlier in the candidate itself.
	copiedShare, loopedShare = 0.75, 0.5
	// A short candidate is compared with so many of the latest messages.
	recentMessages = 64
)

// echoes finds the candidates of a chat or a conversation that copy an earlier message, or loop.
// A model finds such text far likelier than anything new. It is nil for a raw prompt.
type echoes struct {
	// Both are folded, and only once they are needed.
	input    func() string
	messages func() map[string]bool
}

func newEchoes(subject *Subject) *echoes {
	if subject.Chat == nil && subject.Conversation == nil {
		return nil
	}
	return &echoes{
		input: sync.OnceValue(func() string { return fold(subject.Input.Text) }),
		messages: sync.OnceValue(func() map[string]bool {
			chat, short := subject.Chat, map[string]bool{}
			if chat == nil {
				chat = subject.Conversation.Chat()
			}
			for _, message := range chat.Messages[max(len(chat.Messages)-recentMessages, 0):] {
				if len(message.Content) <= 4*runBytes {
					short[fold(message.Content)] = true
				}
			}
			return short
		}),
	}
}

// fold leaves out white space and letter case.
func fold(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

func (e *echoes) parrots(c Candidate) bool {
	if e == nil {
		return false
	}
	text := fold(c.Text)
	if len(text) < 2*runBytes {
		return !c.Growing && e.messages()[text]
	}
	runs, copied, looped := min(len(text)/runBytes, mostRuns), 0.0, 0.0
	for i := range runs {
		start := i * (len(text) - runBytes) / (runs - 1)
		run := text[start : start+runBytes]
		if strings.Contains(e.input(), run) {
			copied++
		}
		if strings.Index(text, run) < start {
			looped++
		}
	}
	return copied >= copiedShare*float64(runs) || looped >= loopedShare*float64(runs)
}
