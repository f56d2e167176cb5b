//go:build cuda || emulated

package cuda

import (
	"errors"
	"fmt"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// maxVocabulary keeps the sampling kernel's fixed-point sums within 64 bits.
const maxVocabulary = 1 << 23

// applyCall is one Apply of the forward pass.
type applyCall struct {
	dst, src *tensor
	layer    device.Linear
}

// survey is the Ops of a dry run. It checks the forward pass once, so that the
// steps need not, and notes what it will need.
type survey struct {
	shape   *step.Shape
	applies []applyCall
	// logits is Sample's tensor.
	logits *tensor
	err    error
}

func (s *survey) require(ok bool, format string, arguments ...any) bool {
	if !ok {
		s.err = errors.Join(s.err, fmt.Errorf(format, arguments...))
	}
	return ok
}

// tensorUses is what a forward pass does with a tensor.
type tensorUses uint8

const (
	written tensorUses = 1 << iota
	read
	// attended is the input or the result of Attend.
	attended
	needsFloat32
)

// note adds to a tensor's uses, and gives it the type that they allow. Attention's
// operands are float16 anyway, and its result is a mean of them. Any other tensor, such
// as the MLP's inner one, may pass float16's 65,504, and gets bfloat16 and its range.
func (t *tensor) note(uses tensorUses) {
	if !t.mayNarrow {
		return
	}
	switch t.uses |= uses; t.uses {
	case written | read | attended:
		t.dtype = device.F16
	case written | read:
		t.dtype = device.BF16
	default:
		t.dtype = device.F32
	}
}

// tensors is operands for an operation that takes only float32.
func (s *survey) tensors(operation string, first, second device.Tensor) (a, b *tensor, ok bool) {
	if a, b, ok = s.operands(operation, first, second); ok {
		a.note(needsFloat32)
		b.note(needsFloat32)
	}
	return a, b, ok
}

// operands returns an operation's two tensors, if both are this back end's.
func (s *survey) operands(operation string, first, second device.Tensor) (a, b *tensor, ok bool) {
	a, _ = first.(*tensor)
	b, _ = second.(*tensor)
	s.require(s.logits == nil, "%s follows Sample, which ends a forward pass", operation)
	return a, b, s.require(a != nil && b != nil, "%s: a tensor is not from this device", operation)
}

func (s *survey) Embed(dst device.Tensor, tokens, positions device.Table) {
	d, _, ok := s.tensors("Embed", dst, dst)
	if !ok {
		return
	}
	bound := func(source device.Table, limit *int) {
		t, _ := source.(*table)
		if s.require(t != nil && t.cols == d.width && d.extent == device.PerToken, "Embed: a table does not fit dst") {
			*limit = min(*limit, t.rows)
		}
	}
	bound(tokens, &s.shape.Tokens)
	if positions != nil {
		bound(positions, &s.shape.Positions)
	}
}

func (s *survey) Apply(dst, src device.Tensor, layer device.Linear) {
	if d, from, ok := s.operands("Apply", dst, src); ok {
		s.require(d != from && d.extent == from.extent, "Apply: dst and src must differ and have the same extent")
		s.applies = append(s.applies, applyCall{d, from, layer})
		from.note(read)
		d.note(written)
		if l, _ := layer.(*linear); l != nil && l.layer.accumulate != 0 {
			d.note(needsFloat32)
		}
	}
}

func (s *survey) Attend(dst, qkv device.Tensor, layer int) {
	if d, from, ok := s.operands("Attend", dst, qkv); ok {
		a := s.shape.Plan.Attention
		s.require(from.extent == device.PerToken && from.width == (a.Heads+2*a.KVHeads)*a.HeadDim && d.width == a.Heads*a.HeadDim,
			"Attend: tensors of %d and %d columns do not fit the plan's heads", d.width, from.width)
		s.require(layer >= 0 && layer < a.Layers, "Attend: there is no layer %d among %d", layer, a.Layers)
		s.shape.Attends[d.extent] = true
		from.note(read | attended)
		d.note(written | attended)
	}
}

func (s *survey) Gather(dst, src device.Tensor) {
	if d, from, ok := s.tensors("Gather", dst, src); ok {
		s.require(d.extent == device.PerOutput && from.extent == device.PerToken && d.width == from.width,
			"Gather: dst must be PerOutput and src PerToken, of the same width")
	}
}

func (s *survey) Sample(logits device.Tensor, vocabulary int) {
	if l, _, ok := s.tensors("Sample", logits, logits); ok {
		s.require(l.extent == device.PerOutput && s.shape.Vocabulary == 0, "Sample: a pass samples once, from a PerOutput tensor")
		s.require(vocabulary >= 1 && vocabulary <= min(l.width, maxVocabulary),
			"Sample: a vocabulary of %d is not from 1 to %d", vocabulary, min(l.width, maxVocabulary))
		s.shape.Vocabulary, s.logits = vocabulary, l
	}
}

func (s *survey) Report(scores device.Tensor) {
	if t, _, ok := s.tensors("Report", scores, scores); ok {
		s.require(t.extent == device.PerOutput && s.shape.Vocabulary+s.shape.Scores == 0, "Report: a pass that does not sample reports once, a PerOutput tensor")
		s.shape.Scores = t.width
	}
}
