package predict

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"

	"bora/internal/breakers"
	"bora/internal/device"
	"bora/internal/invalid"
	"bora/sampler"
	"bora/tokenizer"
)

// rememberedBreakers is how many lists are kept, since each takes a pass over the vocabulary.
const rememberedBreakers = 128

// samplerTokens finds the tokens that DRY and XTC treat specially. It is safe for concurrent use.
type samplerTokens struct {
	tokenizer *tokenizer.Tokenizer
	// protected is for sampler.XTC: the end tokens, and those of line breaks alone.
	protected []int32

	mutex sync.Mutex
	known map[string]*sampler.Breakers
}

// newSamplerTokens takes a nil tokenizer too, with which no text is a token's.
func newSamplerTokens(t *tokenizer.Tokenizer, endTokens []int32) *samplerTokens {
	protected := slices.Clone(endTokens)
	for id := int32(0); t != nil && int(id) < t.Size(); id++ {
		if text := t.TokenBytes(id); bytes.HasSuffix(text, []byte("\n")) && len(bytes.Trim(text, "\r\n")) == 0 {
			protected = append(protected, id)
		}
	}
	return &samplerTokens{
		tokenizer: t, protected: protected[:min(len(protected), device.MaxProtected)],
		known: map[string]*sampler.Breakers{},
	}
}

// breakers translates dry_sequence_breakers. Equal lists share one result.
func (s *samplerTokens) breakers(texts []string) (*sampler.Breakers, error) {
	if s.tokenizer == nil {
		return nil, nil
	}
	key := fmt.Sprintf("%q", texts)
	s.mutex.Lock()
	found := s.known[key]
	s.mutex.Unlock()
	if found != nil {
		return found, nil
	}
	sequences, err := s.spellings(texts)
	if err == nil {
		found, err = sampler.NewBreakers(sequences)
	}
	if err != nil {
		return nil, invalid.Field("dry_sequence_breakers", "%v: give fewer, or begin them with a rarer character", err)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.known) == rememberedBreakers {
		clear(s.known)
	}
	s.known[key] = found
	return found, nil
}

// spellings follows llama.cpp. A token that holds one of the texts is a breaker,
// and so is one that ends with a text's beginning, followed by the tokens of the rest.
func (s *samplerTokens) spellings(texts []string) (sequences [][]int32, err error) {
	var byFirstByte [256][]string
	// tails[text][n] are the tokens of text[n:].
	tails, long := map[string][][]int32{}, 0
	for _, text := range texts {
		if text == "" || tails[text] != nil {
			continue
		}
		byFirstByte[text[0]], tails[text] = append(byFirstByte[text[0]], text), make([][]int32, len(text))
		for n := 1; n < len(text); n++ {
			tails[text][n] = s.continuation(text, n)
		}
	}
	for id := range int32(s.tokenizer.Size()) {
		token, whole := string(s.tokenizer.TokenBytes(id)), false
		for at := range len(token) {
			for _, text := range byFirstByte[token[at]] {
				if end := token[at:]; strings.HasPrefix(end, text) {
					whole = true
				} else if strings.HasPrefix(text, end) && tails[text][len(end)] != nil {
					sequences, long = append(sequences, append([]int32{id}, tails[text][len(end)]...)), long+1
				}
			}
		}
		if long > breakers.MaxWords {
			return nil, breakers.ErrTooMany
		}
		if whole {
			sequences = append(sequences, []int32{id})
		}
	}
	return sequences, nil
}

// continuation returns tokens that spell text[from:] in the middle of a text, or
// nil. Encoding it alone may put a space before it, or begin within a character.
func (s *samplerTokens) continuation(text string, from int) []int32 {
	for _, within := range []string{text[from:], "\n" + text[from:], text} {
		ids, err := s.tokenizer.EncodeSegments([]tokenizer.Segment{{Text: within}}, false)
		var spelled string
		for i := len(ids) - 1; err == nil && i >= 0; i-- {
			if spelled = string(s.tokenizer.TokenBytes(ids[i])) + spelled; spelled == text[from:] {
				return ids[i:]
			}
		}
	}
	return nil
}
