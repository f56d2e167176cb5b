package cpu

// #include "adapted.h"
import "C"

import (
	"errors"
	"fmt"

	"bora/internal/device"
)

// recorder is the device.Ops that writes a forward pass down for C. It checks
// the shapes, because the kernels do not.
type recorder struct {
	attention device.Attention
	ops       []C.Op
	device.Demands
	// reported is Report's tensor.
	reported *tensor
	err      error
}

func (r *recorder) add(name string, fits bool, op C.Op) {
	if !fits && r.err == nil {
		r.err = fmt.Errorf("operation %d of the forward pass, %s, does not fit its tensors of %d and %d columns", len(r.ops), name, op.dst.width, op.src.width)
	}
	if r.Vocabulary > 0 && r.err == nil {
		r.err = fmt.Errorf("%s follows Sample, which ends a forward pass", name)
	}
	r.ops = append(r.ops, op)
}

func (r *recorder) Embed(dst device.Tensor, tokens, positions device.Table) {
	op := C.Op{kind: C.OP_EMBED, dst: dst.(*tensor).c, tokens: tokens.(*table).floats}
	fits := !bool(op.dst.per_output) && op.tokens.cols == op.dst.width
	r.Tokens = min(r.Tokens, int(op.tokens.rows))
	if positions != nil {
		op.positions = positions.(*table).floats
		fits = fits && op.positions.cols == op.dst.width
		r.Positions = min(r.Positions, int(op.positions.rows))
	}
	r.add("Embed", fits, op)
}

func (r *recorder) Apply(dst, src device.Tensor, layer device.Linear) {
	l := layer.(*linear)
	op := C.Op{kind: C.OP_APPLY, dst: dst.(*tensor).c, src: src.(*tensor).c, linear: l.layer, adapted: l.adapted}
	r.add("Apply", op.dst.per_output == op.src.per_output && op.src.width == l.layer.cols && dst.Width() == l.width, op)
}

func (r *recorder) Attend(dst, qkv device.Tensor, layer int) {
	a := r.attention
	op := C.Op{kind: C.OP_ATTEND, dst: dst.(*tensor).c, src: qkv.(*tensor).c, argument: C.int(layer)}
	r.add("Attend", layer >= 0 && layer < a.Layers && !bool(op.src.per_output) &&
		dst.Width() == a.Heads*a.HeadDim && qkv.Width() == (a.Heads+2*a.KVHeads)*a.HeadDim, op)
}

func (r *recorder) Gather(dst, src device.Tensor) {
	op := C.Op{kind: C.OP_GATHER, dst: dst.(*tensor).c, src: src.(*tensor).c}
	r.add("Gather", bool(op.dst.per_output && !op.src.per_output) && dst.Width() == src.Width(), op)
}

func (r *recorder) Sample(logits device.Tensor, vocabulary int) {
	op := C.Op{kind: C.OP_SAMPLE, dst: logits.(*tensor).c, argument: C.int(vocabulary)}
	r.add("Sample", bool(op.dst.per_output) && vocabulary >= 1 && vocabulary <= logits.Width() && r.Vocabulary+r.Scores == 0, op)
	r.Vocabulary = vocabulary
}

func (r *recorder) Report(scores device.Tensor) {
	r.reported = scores.(*tensor)
	if (!r.reported.c.per_output || r.Vocabulary+r.Scores > 0) && r.err == nil {
		r.err = errors.New("a forward pass reports once, a PerOutput tensor, and only if it does not sample")
	}
	r.Scores = scores.Width()
}
