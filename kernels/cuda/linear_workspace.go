//go:build cuda || emulated

package cuda

// #include "linear/blas.h"
import "C"

import (
	"fmt"
	"unsafe"

	"bora/quant"
)

// The parts of a workspace.
const (
	activationsPart = iota
	tokenScalesPart
	tokenSumsPart
	sumsPart
	expandedPart
	libraryPart
	workspaceParts
)

// workspaceSize is the bytes in each part of a workspace.
type workspaceSize [workspaceParts]int64

// cover makes the size enough for a candidate at up to so many rows.
func (s *workspaceSize) cover(l *linear, c *candidate, rows int) {
	n, k, m := int64(l.layer.padded_channels), int64(l.layer.padded_cols), int64(rows)
	need := workspaceSize{activationsPart: m * k, tokenScalesPart: 4 * m, tokenSumsPart: 4 * m}
	if l.profile == quant.None {
		need[activationsPart] *= 4
	}
	if c.splits > 1 {
		need[sumsPart] = 4 * int64(c.splits) * m * n
	}
	if c.plan != nil {
		need[sumsPart], need[libraryPart] = 4*m*n, int64(C.bora_blas_workspace_bytes(c.plan, c.algorithm))
	}
	if c.expands {
		need[expandedPart] = n * k
	}
	for part, bytes := range need {
		s[part] = max(s[part], bytes)
	}
}

// productWorkspace is the memory in which products run, one after another.
type productWorkspace struct {
	size    workspaceSize
	parts   [workspaceParts]unsafe.Pointer
	buffers C.bora_product_buffers
	// expanded is a q4 layer seen as s0. It lives here so that a step allocates nothing.
	expanded *C.bora_linear
}

// grow replaces the parts that are too small. What they were in stays allocated.
func (w *productWorkspace) grow(g *gpu, size workspaceSize, allocate func(bytes int64) (unsafe.Pointer, error)) error {
	w.expanded = new(C.bora_linear)
	for part, bytes := range size {
		if bytes <= w.size[part] {
			continue
		}
		memory, err := allocate(bytes)
		if err != nil {
			return err
		}
		w.parts[part], w.size[part] = memory, bytes
		w.buffers.activations, w.buffers.sums = w.parts[activationsPart], w.parts[sumsPart]
		w.buffers.token_scales = (*C.float)(w.parts[tokenScalesPart])
		w.buffers.token_sums = (*C.int32_t)(w.parts[tokenSumsPart])
	}
	if w.size[sumsPart] == 0 {
		return nil
	}
	// cuBLASLt also reads the rows of its plan that a step does not write.
	return g.zero(w.parts[activationsPart], w.size[activationsPart])
}

func (w *productWorkspace) quantizeInput(l *linear, input unsafe.Pointer, rows int) error {
	return check("quantizing activations", C.bora_product_input(l.layer, &w.buffers, (*C.float)(input), C.int(rows), l.runner.gpu.stream))
}

// multiply takes the quantized input to buffers.output.
func (w *productWorkspace) multiply(l *linear, c *candidate, rows int) error {
	layer, stream := l.layer, l.runner.gpu.stream
	if c.expands {
		layer = w.asExpanded(l)
		if err := check("expanding q4 weights", C.bora_expand_q4(l.layer, layer.weights, stream)); err != nil {
			return err
		}
	}
	if c.plan == nil {
		return check("multiplying", C.bora_product(layer, &w.buffers, C.int(rows), c.tile, c.splits, stream))
	}
	if err := w.librarySums(layer, c, stream); err != nil {
		return err
	}
	return check("finishing a product", C.bora_product_finish(layer, &w.buffers, C.int(rows), 1, stream))
}

func (w *productWorkspace) asExpanded(l *linear) *C.bora_linear {
	*w.expanded = *l.layer
	w.expanded.format, w.expanded.weights = C.BORA_FORMAT_S0, (*C.uint8_t)(w.parts[expandedPart])
	return w.expanded
}

// libraryError is a cublasStatus_t other than success.
type libraryError int

func (e libraryError) Error() string { return fmt.Sprintf("cuBLASLt failed with status %d", int(e)) }

func (w *productWorkspace) librarySums(layer *C.bora_linear, c *candidate, stream C.bora_stream) error {
	if status := C.bora_blas_sums(c.plan, c.algorithm, layer, &w.buffers, w.parts[libraryPart], stream); status != 0 {
		return libraryError(status)
	}
	return nil
}
