package engine

import (
	"fmt"
	"math"
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

// Guide constrains one candidate's tokens.
type Guide interface {
	// Allow says which tokens may follow reply, the candidate's tokens so far. After a ban's
	// rewinding, reply is shorter than before or differs at its end. It never holds an end token.
	//
	// mask has a bit for each id that can be sampled: bit id%32 of word id/32. It arrives holding
	// anything. Allow keeps neither slice. An error or a panic fails this request alone.
	//
	// The Guides of a request are called by one goroutine at a time, never the engine's. If the
	// request fails or is cancelled, a call that has begun may outlast Generate.
	Allow(reply []int32, mask []uint32) (Verdict, error)
}

// Verdict is a Guide's answer.
type Verdict int

const (
	// Free allows any token. The mask is not read.
	Free Verdict = iota
	// Masked allows the tokens whose bits are set.
	Masked
	// FreeFromNowOn is Free, and the Guide is not asked again unless a ban rewinds to before here.
	FreeFromNowOn
)

// question asks a Guide about an output of a held step. It has all that the asking goroutine reads.
type question struct {
	output int
	state  *guided
	reply  []int32
	biases []sampler.TokenBias
}

// answer is a Guide's Verdict, with the output's bans taken out of its mask.
type answer struct {
	verdict Verdict
	// mask is nil unless the verdict is Masked and some token is left.
	mask []uint32
	// unbiased says that only end tokens are allowed, and that their bans give way.
	unbiased bool
	err      error
}

// ask overwrites scratch, which becomes the answer's mask.
func (q *question) ask(scratch []uint32, vocabulary int, endTokens []int32) (a answer) {
	defer func() {
		if fault := recover(); fault != nil {
			a = answer{err: fmt.Errorf("constraining a reply panicked: %v", fault)}
		}
	}()
	if a.verdict, a.err = q.state.guide.Allow(q.reply, scratch); a.err != nil || a.verdict != Masked {
		return a
	}
	scratch[len(scratch)-1] &= math.MaxUint32 >> (32*device.MaskWords(vocabulary) - vocabulary)
	bannedEnds, bannedOthers := make([]int32, 0, 8), false
	for _, bias := range q.biases {
		word, bit := int(bias.Token/32), uint32(1)<<(bias.Token%32)
		if bias.Bias >= -math.MaxFloat32 || word >= len(scratch) || scratch[word]&bit == 0 {
			continue
		}
		if scratch[word] &^= bit; slices.Contains(endTokens, bias.Token) {
			bannedEnds = append(bannedEnds, bias.Token)
		} else {
			bannedOthers = true
		}
	}
	switch {
	case !allowsNothing(scratch):
		a.mask = scratch
	case len(bannedEnds) > 0 && !bannedOthers:
		for _, token := range bannedEnds {
			scratch[token/32] |= 1 << (token % 32)
		}
		a.mask, a.unbiased = scratch, true
	}
	return a
}

// maskRun is a part of a mask. Go compares arrays with vector instructions, and slices word by word.
type maskRun [128]uint32

func sameMask(a, b []uint32) bool {
	for ; min(len(a), len(b)) >= len(maskRun{}); a, b = a[len(maskRun{}):], b[len(maskRun{}):] {
		if *(*maskRun)(a) != *(*maskRun)(b) {
			return false
		}
	}
	return slices.Equal(a, b)
}

func allowsNothing(mask []uint32) bool {
	return mask[0] == 0 && sameMask(mask[1:], mask[:len(mask)-1])
}
