package sampler

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	// MaxBreakerWords bounds a table.
	MaxBreakerWords = 1 << 15
	// MaxBreakerTail bounds the tokens of a breaker after its first.
	MaxBreakerTail = 63
	// tailBits is the width of a tail's number in an entry.
	tailBits = 12
	// maxTokens bounds the ids, which have the rest of an entry.
	maxTokens = 1 << (32 - tailBits)
)

// Breakers are sequences of tokens past which no repeat of DRY reaches back. A breaker
// that is a single token is never penalized. Nil has none. They never change, so a device
// may keep its copy, and requests that share them spare a GPU another.
//
// They are laid out as one table of words, which both back ends read. It holds the
// breakers of one token as a set, and the longer ones as a first token, the head, and a
// tail. The words are
//
//	the lengths of the next two parts
//	set:     bit t % 32 of word t / 32 for token t
//	entries: head << 12 | the tail's number, ascending
//	bounds:  tail i is the words from bounds[i] up to bounds[i+1]
//	the tails' tokens
type Breakers struct{ words []uint32 }

// NewBreakers ignores empty sequences. There is room for tens of thousands, of up to 64 tokens.
func NewBreakers(sequences [][]int32) (*Breakers, error) {
	var set, entries, bounds, tails []uint32
	var key []byte
	numbers := map[string]uint32{}
	for _, sequence := range sequences {
		if len(sequence) == 0 {
			continue
		}
		if len(sequence) > 1+MaxBreakerTail || slices.Min(sequence) < 0 || slices.Max(sequence) >= maxTokens {
			return nil, fmt.Errorf("a breaker must have at most %d tokens, with ids from 0 to %d", 1+MaxBreakerTail, maxTokens-1)
		}
		head, tail := uint32(sequence[0]), sequence[1:]
		if len(tail) == 0 {
			set = append(set, make([]uint32, max(0, int(head/32)+1-len(set)))...)
			set[head/32] |= 1 << (head % 32)
			continue
		}
		key = key[:0]
		for _, token := range tail {
			key = binary.LittleEndian.AppendUint32(key, uint32(token))
		}
		number, known := numbers[string(key)]
		if !known {
			number = uint32(len(bounds))
			numbers[string(key)], bounds = number, append(bounds, uint32(len(tails)))
			for _, token := range tail {
				tails = append(tails, uint32(token))
			}
		}
		entries = append(entries, head<<tailBits|number)
	}
	slices.Sort(entries)
	entries, bounds = slices.Compact(entries), append(bounds, uint32(len(tails)))
	firstTail := 2 + len(set) + len(entries) + len(bounds)
	if len(numbers) > 1<<tailBits || firstTail+len(tails) > MaxBreakerWords {
		return nil, ErrTooManyBreakers
	}
	for i := range bounds {
		bounds[i] += uint32(firstTail)
	}
	return &Breakers{slices.Concat([]uint32{uint32(len(set)), uint32(len(entries))}, set, entries, bounds, tails)}, nil
}

// ErrTooManyBreakers is the error for breakers that do not fit a table.
var ErrTooManyBreakers = errors.New("the breakers can be split into tokens in too many ways")

var noBreakers = []uint32{0, 0}

// Words returns the table, which must not be changed.
func (b *Breakers) Words() []uint32 {
	if b == nil || b.words == nil {
		return noBreakers
	}
	return b.words
}

// has reports whether a token is a breaker by itself.
func (b *Breakers) has(token int32) bool {
	words := b.Words()
	return uint32(token)/32 < words[0] && words[2+token/32]>>(token%32)&1 == 1
}

// Longest returns the length of the longest breaker with which tokens begin, or 0.
func (b *Breakers) Longest(tokens []int32) (length int) {
	if b.has(tokens[0]) {
		length = 1
	}
	words, head := b.Words(), uint32(tokens[0])
	entries, bounds := words[2+words[0]:][:words[1]], words[2+words[0]+words[1]:]
	i, _ := slices.BinarySearch(entries, head<<tailBits)
	for ; i < len(entries) && entries[i]>>tailBits == head; i++ {
		number := entries[i] % (1 << tailBits)
		tail := words[bounds[number]:bounds[number+1]]
		if len(tail) < len(tokens) && slices.EqualFunc(tail, tokens[1:1+len(tail)], func(a uint32, b int32) bool { return int32(a) == b }) {
			length = max(length, 1+len(tail))
		}
	}
	return length
}
