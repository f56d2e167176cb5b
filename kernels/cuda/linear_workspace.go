//go:build cuda || emulated

package cuda

// #include "hopper/wgmma.h"
// #include "linear/blas.h"
import "C"

import (
	"fmt"
	"unsafe"

	"bora/kernels/cuda/internal/tuner"
)

// productWorkspace is the memory in which products run, one after another.
type productWorkspace struct {
	size    tuner.Workspace
	parts   [tuner.WorkspaceParts]unsafe.Pointer
	buffers C.bora_product_buffers
	// asInt8 is a q4 layer seen as s0. It lives here so that a step allocates nothing.
	asInt8 *C.bora_linear
}

// grow replaces the parts that are too small. What they were in stays allocated.
func (w *productWorkspace) grow(g *gpu, size tuner.Workspace, allocate func(bytes int64) (unsafe.Pointer, error)) error {
	before := w.size
	w.asInt8 = new(C.bora_linear)
	for part, bytes := range size {
		if bytes <= w.size[part] {
			continue
		}
		memory, err := allocate(bytes)
		if err != nil {
			return err
		}
		w.parts[part], w.size[part] = memory, bytes
		w.buffers.activations, w.buffers.sums = w.parts[tuner.ActivationsPart], w.parts[tuner.SumsPart]
		w.buffers.token_scales = (*C.float)(w.parts[tuner.TokenScalesPart])
		w.buffers.token_sums = (*C.int32_t)(w.parts[tuner.TokenSumsPart])
	}
	if w.size == before || w.size[tuner.SumsPart] == 0 {
		return nil
	}
	// cuBLASLt also reads the rows of its plan that a step does not write.
	return g.zero(w.parts[tuner.ActivationsPart], w.size[tuner.ActivationsPart])
}

// connect names the tensors that the next products read and write.
func (w *productWorkspace) connect(dst, src *tensor) {
	w.buffers.input, w.buffers.input_type = src.memory, C.int(src.dtype)
	w.buffers.output, w.buffers.output_type = dst.memory, C.int(dst.dtype)
	w.buffers.bare = nil
}

func (w *productWorkspace) quantizeInput(l *linear, rows int) error {
	return check("quantizing activations", C.bora_product_input(l.layer, &w.buffers, C.int(rows), l.runner.gpu.stream))
}

// multiply takes the quantized input to the output.
func (w *productWorkspace) multiply(l *linear, c *tuner.Variant, rows int) error {
	g := l.runner.gpu
	layer, err := w.weightsFor(l, c)
	if err != nil {
		return err
	}
	switch c.Kernel {
	case tuner.Own:
		schedule := C.bora_schedule{tile: C.int(c.Index), stages: C.int(c.Stages), splits: C.int(c.Splits), whole_channels: C.int(c.WholeChannels)}
		return check("multiplying", C.bora_product(layer, &w.buffers, C.int(rows), schedule, g.stream))
	case tuner.WGMMA:
		status := C.bora_wgmma_product(layer, &w.buffers, C.int(rows), C.int(c.Index), g.card.multiprocessors, w.parts[tuner.LibraryPart], g.stream)
		return check("multiplying with wgmma", status)
	}
	if err := w.librarySums(g, layer, c); err != nil {
		return err
	}
	return check("finishing a product", C.bora_product_finish(layer, &w.buffers, C.int(rows), 1, 0, g.stream))
}

// weightsFor returns a layer in the form that a variant reads, until the next call.
func (w *productWorkspace) weightsFor(l *linear, c *tuner.Variant) (*C.bora_linear, error) {
	if c.Weights == tuner.Stored {
		return l.layer, nil
	}
	*w.asInt8 = *l.layer
	w.asInt8.format, w.asInt8.weights = C.BORA_FORMAT_S0, (*C.uint8_t)(l.int8Copy)
	if c.Weights == tuner.Copy {
		return w.asInt8, nil
	}
	w.asInt8.weights = (*C.uint8_t)(w.parts[tuner.ExpandedPart])
	return w.asInt8, l.expand(w.parts[tuner.ExpandedPart])
}

func (w *productWorkspace) librarySums(g *gpu, layer *C.bora_linear, c *tuner.Variant) error {
	plan := g.products.plans[planKey{int(layer.padded_channels), int(layer.padded_cols), c.Rows}]
	if status := C.bora_blas_sums(plan, C.int(c.Index), layer, &w.buffers, w.parts[tuner.LibraryPart], g.stream); status != 0 {
		return fmt.Errorf("cuBLASLt failed with status %d", status)
	}
	return nil
}
