package toolcall

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"bora/internal/prompt"
)

// Delta is what one call has gained.
type Delta struct {
	// Index counts a reply's calls from 0.
	Index int
	// ID and Name are set in a call's first Delta.
	ID, Name  string
	Arguments string
}

// Parser reads the calls of one reply as they arrive. The format's grammar has already held
// the text to its shape, so the parser only finds each name, and the object after it.
type Parser struct {
	format *Format
	seed   uint64
	calls  []prompt.ToolCall
	within func(p *Parser, b byte) (isArgument bool)
	// text is the markup so far, without spaces, or else the name or the arguments so far.
	text []byte

	depth             int
	inString, escaped bool
}

// NewParser returns a parser whose calls' ids follow from seed.
func (f *Format) NewParser(seed uint64) *Parser {
	return &Parser{format: f, seed: seed, within: (*Parser).beforeName}
}

// Write takes the next text, and returns what the calls gain by it. A call shows once its name is whole.
func (p *Parser) Write(text string) (deltas []Delta) {
	known, from := len(p.calls), len(p.text)
	if p.depth == 0 {
		from = 0
	}
	addArguments := func(more []byte) {
		if index := len(p.calls) - 1; len(deltas) == 0 {
			deltas = append(deltas, Delta{Index: index})
		}
		deltas[len(deltas)-1].Arguments += string(more)
	}
	for i := range len(text) {
		closes := p.within(p, text[i]) && p.depth == 0
		if len(p.calls) > known {
			deltas, known = append(deltas, Delta{Index: known, ID: p.calls[known].ID, Name: p.calls[known].Name}), known+1
		}
		if closes {
			addArguments(p.text[from:])
			p.calls[known-1].Arguments, p.text, from = string(p.text), p.text[:0], 0
		}
	}
	if p.depth > 0 && from < len(p.text) {
		addArguments(p.text[from:])
	}
	return deltas
}

// Calls are those so far, of which the last may be unfinished.
func (p *Parser) Calls() []prompt.ToolCall {
	calls := slices.Clone(p.calls)
	if p.depth > 0 {
		calls[len(calls)-1].Arguments = string(p.text)
	}
	return calls
}

func (p *Parser) beforeName(b byte) bool {
	if b != ' ' && b != '\n' {
		p.text = append(p.text, b)
	}
	if bytes.HasSuffix(p.text, []byte(p.format.namedAfter)) {
		p.text, p.within = p.text[:0], (*Parser).inName
	}
	return false
}

func (p *Parser) inName(b byte) bool {
	if isNameByte(b) {
		p.text = append(p.text, b)
		return false
	}
	p.calls = append(p.calls, prompt.ToolCall{ID: newID(p.seed, len(p.calls)), Name: string(p.text)})
	p.text, p.within = p.text[:0], (*Parser).inArguments
	return false
}

func (p *Parser) inArguments(b byte) bool {
	switch {
	case p.depth == 0 && b != '{':
		return false
	case p.escaped:
		p.escaped = false
	case p.inString:
		p.inString, p.escaped = b != '"', b == '\\'
	case b == '"':
		p.inString = true
	case b == '{':
		p.depth++
	case b == '}':
		if p.depth--; p.depth == 0 {
			p.within = (*Parser).beforeName
		}
	}
	p.text = append(p.text, b)
	return true
}

// newID gives nine letters and digits, the only kind of id that Mistral's templates take. An id
// that the model wrote itself is not used, since models repeat theirs.
func newID(seed uint64, call int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	sum := sha256.Sum256(binary.AppendUvarint(binary.LittleEndian.AppendUint64(nil, seed), uint64(call)))
	id := sum[:9]
	for i, b := range id {
		id[i] = alphabet[int(b)%len(alphabet)]
	}
	return string(id)
}
