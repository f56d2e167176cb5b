package predict

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"bora/internal/device"
	"bora/internal/invalid"
	"bora/internal/turns"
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
	known map[string]*knownBreakers
}

// newSamplerTokens takes a nil tokenizer too, with which no text is a token's.
func newSamplerTokens(t *tokenizer.Tokenizer, endTokens []int32) *samplerTokens {
	protected := slices.Clone(endTokens)
	for id := int32(0); t != nil && int(id) < t.Size(); id++ {
		if text := t.TokenText(id); strings.HasSuffix(text, "\n") && strings.Trim(text, "\r\n") == "" {
			protected = append(protected, id)
		}
	}
	return &samplerTokens{
		tokenizer: t, protected: protected[:min(len(protected), device.MaxProtected)],
		known: map[string]*knownBreakers{},
	}
}

// knownBreakers is a list that has been translated.
type knownBreakers struct {
	breakers *sampler.Breakers
	// reused says that it was asked for again since room was last made.
	reused bool
}

// breakers translates dry_sequence_breakers. Equal lists share one result.
func (s *samplerTokens) breakers(ctx context.Context, texts []string) (found *sampler.Breakers, err error) {
	if s.tokenizer == nil {
		return nil, nil
	}
	key := fmt.Sprintf("%q", texts)
	if found = s.recall(key); found != nil {
		return found, nil
	}
	err = turns.Take(ctx, func(ctx context.Context) error {
		// A request that was ahead in the queue may have brought the same list.
		if found = s.recall(key); found != nil {
			return nil
		}
		sequences, err := s.spellings(ctx, texts)
		if err != nil {
			return err
		}
		if found, err = sampler.NewBreakers(sequences); err != nil {
			return errBreakers(err)
		}
		s.remember(key, found)
		return nil
	})
	return found, err
}

func errBreakers(cause error) error {
	return invalid.Field("dry_sequence_breakers", "%v: give fewer, or begin them with a rarer character", cause)
}

func (s *samplerTokens) recall(key string) *sampler.Breakers {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	known := s.known[key]
	if known == nil {
		return nil
	}
	known.reused = true
	return known.breakers
}

// remember first evicts the lists that were never reused, so that a burst of new lists spares those in use.
func (s *samplerTokens) remember(key string, found *sampler.Breakers) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.known) == rememberedBreakers {
		maps.DeleteFunc(s.known, func(_ string, known *knownBreakers) bool { return !known.reused })
		if len(s.known) > rememberedBreakers/2 {
			for _, known := range s.known {
				known.reused = false
			}
		}
	}
	s.known[key] = &knownBreakers{breakers: found}
}

// breakerText is a text, with the tokens of text[n:] for each n that has been asked for.
type breakerText struct {
	text  string
	tails map[int][]int32
}

// spellings follows llama.cpp. A token that holds one of the texts is a breaker,
// and so is one that ends with a text's beginning, followed by the tokens of the rest.
func (s *samplerTokens) spellings(ctx context.Context, texts []string) (sequences [][]int32, err error) {
	const tokensBetweenPolls = 256
	var byFirstByte [256][]breakerText
	// mayBegin is false for two bytes with which no text begins.
	mayBegin := new([256][256]bool)
	for _, text := range slices.Compact(slices.Sorted(slices.Values(texts))) {
		if text == "" {
			continue
		}
		byFirstByte[text[0]] = append(byFirstByte[text[0]], breakerText{text, map[int][]int32{}})
		for second := range 256 {
			mayBegin[text[0]][second] = mayBegin[text[0]][second] || len(text) == 1 || text[1] == byte(second)
		}
	}
	long := 0
	for id := range int32(s.tokenizer.Size()) {
		if id%tokensBetweenPolls == 0 {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
		token, whole := s.tokenizer.TokenText(id), false
		for at := range len(token) {
			end := token[at:]
			if len(end) > 1 && !mayBegin[end[0]][end[1]] {
				continue
			}
			for _, b := range byFirstByte[end[0]] {
				if strings.HasPrefix(end, b.text) {
					whole = true
				} else if strings.HasPrefix(b.text, end) {
					tail, err := s.tail(ctx, b, len(end))
					if err != nil {
						return nil, err
					}
					if tail != nil {
						sequences, long = append(sequences, slices.Concat([]int32{id}, tail)), long+1
					}
				}
			}
		}
		if long > sampler.MaxBreakerWords {
			return nil, errBreakers(sampler.ErrTooManyBreakers)
		}
		if whole {
			sequences = append(sequences, []int32{id})
		}
	}
	return sequences, nil
}

// tail encodes only on demand, since few of a text's beginnings are the end of any token.
func (s *samplerTokens) tail(ctx context.Context, b breakerText, from int) ([]int32, error) {
	tail, known := b.tails[from]
	if known {
		return tail, nil
	}
	b.tails[from] = s.continuation(ctx, b.text, from)
	return b.tails[from], ctx.Err()
}

// continuation returns tokens that spell text[from:] in the middle of a text, or
// nil. Encoding it alone may put a space before it, or begin within a character.
func (s *samplerTokens) continuation(ctx context.Context, text string, from int) []int32 {
	for _, within := range []string{text[from:], "\n" + text[from:], text} {
		ids, err := s.tokenizer.EncodeSegments(ctx, []tokenizer.Segment{{Text: within}}, false)
		var spelled string
		for i := len(ids) - 1; err == nil && i >= 0; i-- {
			if spelled = s.tokenizer.TokenText(ids[i]) + spelled; spelled == text[from:] {
				return ids[i:]
			}
		}
	}
	return nil
}
