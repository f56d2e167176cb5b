//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"cmp"
	"unsafe"

	"bora/internal/device"
)

// masks is what a held step needs to sample. One copy of them is enough on either side, since
// they are filled only when the steps before have been waited for.
type masks struct {
	device.Masks
	logits *tensor
	// pinned holds each output's masking, and from wordsOffset the masks. maskings begins the
	// same layout on the card.
	pinned
	wordsOffset int
	maskings    *C.bora_masking
	// stream lets the upload pass the forward pass, which it would otherwise follow.
	stream C.bora_stream
}

// prepareMasks takes the tensor that the forward pass samples from, or nil.
func (r *runner) prepareMasks(logits *tensor) error {
	m, outputs := &r.masks, r.plan.MaxOutputs
	if m.logits, m.Vocabulary = logits, r.shape.Vocabulary; logits == nil || outputs == 0 {
		return nil
	}
	words := outputs * device.MaskWords(m.Vocabulary)
	m.wordsOffset = alignUp(outputs*C.sizeof_bora_masking, 128)
	memory, err := r.allocateWorkspace(int64(m.wordsOffset + 4*words))
	if err != nil {
		return err
	}
	m.maskings, r.view.masks = (*C.bora_masking)(memory), (*C.uint32_t)(unsafe.Add(memory, m.wordsOffset))
	var stream C.bora_stream
	if err := check("making a stream", C.bora_new_stream(&stream)); err != nil {
		return err
	}
	m.stream = stream
	if err := m.open(m.wordsOffset + 4*words); err != nil {
		return err
	}
	m.Words = unsafe.Slice((*uint32)(addressOf(m.bytes[m.wordsOffset:])), words)
	return nil
}

func (m *masks) close() {
	if m.stream != nil {
		// A fault has been reported by the call that met it, or is of no interest any more.
		C.bora_synchronize(m.stream)
		C.bora_close_stream(m.stream)
	}
	m.pinned.close()
}

func (r *runner) Masks() device.Masks { return r.masks.Masks }

func (r *runner) Resume(maskings []device.Masking) error {
	used, err := r.validator.AcceptMasks(maskings, r.submitted-r.waited)
	if err != nil {
		return err
	}
	if err := r.gpu.enter(); err != nil {
		return err
	}
	m := &r.masks
	if used > 0 {
		copy(m.bytes, asBytes(maskings))
		bytes := m.wordsOffset + 4*used*device.MaskWords(m.Vocabulary)
		r.pass.maskings = m.maskings
		r.pass.fail(cmp.Or(
			check("uploading masks", C.bora_upload(unsafe.Pointer(m.maskings), addressOf(m.bytes), C.int64_t(bytes), m.stream)),
			m.release(m.stream),
			check("ordering a step after its masks", C.bora_follow(r.gpu.stream, m.idle)),
		))
	}
	if r.pass.held = false; r.pass.err == nil {
		r.pass.Sample(m.logits, m.Vocabulary)
	}
	if r.pass.err != nil {
		return r.pass.err
	}
	return r.endStep()
}
