package reply

import (
	"bora/internal/engine"
	"bora/internal/grammar"
)

// guide is the engine.Guide of one candidate.
type guide struct {
	*layout
	endTokens []int32
	trail     trail
	// spare takes a second grammar's mask, while the reply may be a value or calls.
	spare []uint32
}

func (g *guide) read(p *place, token int32) {
	if p.part == calling {
		p.calls.advance(g.calls, token, "")
	} else if p.part == answering && g.constrained {
		p.value.advance(g.value, token, "")
	}
	p.read(g.layout, token)
}

func (g *guide) Allow(reply []int32, mask []uint32) (engine.Verdict, error) {
	g.trail.follow(reply, g.read)
	p := &g.trail.now
	switch {
	case p.part == thinking && g.budget >= 0 && int(p.thoughtTokens) >= g.budget:
		clear(mask)
		allow(mask, p.tags.closing[min(int(p.thoughtTokens)-g.budget, len(p.tags.closing)-1)])
	case p.part == thinking && g.constrained:
		// The reply may not end before it has its value.
		allowAllBut(mask, g.endTokens)
	case p.part == thinking:
		return engine.Free, nil
	case p.part == calling || g.constrained:
		return engine.Masked, g.constrain(p, mask)
	case len(g.forbidden) > 0:
		allowAllBut(mask, g.forbidden)
	case p.part == answering && g.calls == nil:
		return engine.FreeFromNowOn, nil
	default:
		return engine.Free, nil
	}
	return engine.Masked, nil
}

// constrain allows what the living grammars do, and the end where one of them is complete.
func (g *guide) constrain(p *place, mask []uint32) error {
	complete, filled := false, false
	add := func(language *grammar.Grammar, c cursor) error {
		if !c.lives {
			return nil
		}
		complete = complete || language.Complete(c.state)
		if !filled {
			filled = true
			_, err := language.Mask(c.state, mask)
			return err
		}
		if g.spare == nil {
			g.spare = make([]uint32, len(mask))
		}
		_, err := language.Mask(c.state, g.spare)
		for i, bits := range g.spare {
			mask[i] |= bits
		}
		return err
	}
	if err := add(g.value, p.value); err != nil {
		return err
	}
	if err := add(g.calls, p.calls); err != nil {
		return err
	}
	if !filled {
		clear(mask)
	}
	if p.part == opening && g.mayThink && !p.afterThought && isBlank(p.held) {
		for _, tags := range g.thoughts {
			allow(mask, tags.open.token)
		}
	}
	for _, token := range g.endTokens {
		if forbid(mask, token); complete {
			allow(mask, token)
		}
	}
	return nil
}

// allow and forbid pass over noToken, and over ids that cannot be sampled.
func allow(mask []uint32, token int32) {
	if word := uint32(token) / 32; int(word) < len(mask) {
		mask[word] |= 1 << (token % 32)
	}
}

func forbid(mask []uint32, token int32) {
	if word := uint32(token) / 32; int(word) < len(mask) {
		mask[word] &^= 1 << (token % 32)
	}
}

func allowAllBut(mask []uint32, tokens []int32) {
	for i := range mask {
		mask[i] = ^uint32(0)
	}
	for _, token := range tokens {
		forbid(mask, token)
	}
}
