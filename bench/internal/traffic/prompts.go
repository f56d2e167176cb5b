// Package traffic makes what the profiler sends: prompts that no cache can
// help with, chats that grow, and live chats. Prompts is safe for concurrent
// use; a chat belongs to one goroutine.
package traffic

import (
	"math/rand/v2"
	"sync/atomic"
)

// assumedVocabulary stands in for one that the server does not tell. Every
// tokenizer has a token for each byte.
const assumedVocabulary = 256

// Prompts are random token ids, different in every run.
type Prompts struct {
	first, count uint64 // the range of ids
	serial       atomic.Uint64
}

// NewPrompts uses ids below vocabulary, which is 0 if unknown. It leaves out
// the first eighth, where tokenizers keep their control tokens.
func NewPrompts(vocabulary int) *Prompts {
	if vocabulary <= 0 {
		vocabulary = assumedVocabulary
	}
	prompts := &Prompts{first: uint64(vocabulary / 8), count: uint64(vocabulary - vocabulary/8)}
	prompts.serial.Store(rand.Uint64() >> 1)
	return prompts
}

// Next returns a prompt of length tokens. It opens with a serial number, lowest
// digit first, so prompts part ways as early as the vocabulary allows.
func (p *Prompts) Next(length int) []int32 {
	serial := p.serial.Add(1)
	ids := make([]int32, length)
	for i := range ids {
		digit := serial % p.count
		if serial == 0 {
			digit = rand.Uint64N(p.count)
		}
		serial /= p.count
		ids[i] = int32(p.first + digit)
	}
	return ids
}
