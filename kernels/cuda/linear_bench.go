//go:build cuda || emulated

package cuda

// #include "linear/linear.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
	"unsafe"

	"bora/quant"
)

const (
	probePeriod = C.BORA_PROBE_PERIOD
	// halfTolerance is how far a product under none may be from the plain one, as a
	// share of the largest value. Integer products must have the same bits.
	halfTolerance = 1e-3

	// A measurement repeats its work for about this long.
	measurementTime        = 500 * time.Microsecond
	minRepeats, maxRepeats = 2, 32
	timingRounds           = 3
)

// productBench runs the layers of one shape on scratch memory, to check and time
// their candidates. Its input is a probe, whose rows repeat.
type productBench struct {
	gpu       *gpu
	scratch   scratchMemory
	workspace productWorkspace
	// Timing takes the layers in turn, so that their weights are as cold as in a step.
	layers []*linear
	turn   int

	input, output unsafe.Pointer
	// expected holds one period of the first layer's result, once it is needed.
	expected, peaks unsafe.Pointer
}

// newProductBench returns a bench that must be closed even if there is an error.
func newProductBench(layers []*linear, rows int) (*productBench, error) {
	l, g := layers[0], layers[0].runner.gpu
	b := &productBench{gpu: g, scratch: scratchMemory{gpu: g}, layers: slices.Clone(layers)}
	rows = max(rows, probePeriod)
	b.input = b.scratch.allocate(4 * int64(rows) * int64(l.layer.cols))
	b.output, b.peaks = b.scratch.allocate(b.outputBytes(rows)), b.scratch.allocate(8)
	if b.scratch.err != nil {
		return b, b.scratch.err
	}
	if err := g.zero(b.output, b.outputBytes(rows)); err != nil {
		return b, err
	}
	return b, check("making a probe", C.bora_fill_probe((*C.float)(b.input), C.int(rows), l.layer.cols, g.stream))
}

func (b *productBench) close() { b.scratch.free() }

func (b *productBench) outputBytes(rows int) int64 {
	return 4 * int64(rows) * int64(b.layers[0].width())
}

// allocate leaves the bench usable when it fails.
func (b *productBench) allocate(bytes int64) (unsafe.Pointer, error) {
	memory, err := b.scratch.allocate(bytes), b.scratch.err
	b.scratch.err = nil
	return memory, err
}

// load makes room for a candidate and quantizes the input.
func (b *productBench) load(c *candidate, rows int) error {
	var size workspaceSize
	size.cover(b.layers[0], c, rows)
	if err := b.workspace.grow(b.gpu, size, b.allocate); err != nil {
		return err
	}
	b.workspace.buffers.output = (*C.float)(b.output)
	return b.workspace.quantizeInput(b.layers[0], b.input, rows)
}

// expect computes the expected rows with the plain product.
func (b *productBench) expect() (err error) {
	l, w := b.layers[0], &b.workspace
	if b.expected, err = b.allocate(b.outputBytes(probePeriod)); err != nil {
		return err
	}
	// The plain product leaves sums, as a split one does.
	if err := b.load(&candidate{splits: 2}, probePeriod); err != nil {
		return err
	}
	w.buffers.output = (*C.float)(b.expected)
	return errors.Join(
		b.gpu.zero(b.expected, b.outputBytes(probePeriod)),
		check("the plain product", C.bora_plain_sums(l.layer, &w.buffers, probePeriod, b.gpu.stream)),
		check("the plain product", C.bora_product_finish(l.layer, &w.buffers, probePeriod, 1, b.gpu.stream)))
}

// errDisagrees is wrapped by verify's error for a wrong result.
var errDisagrees = errors.New("its result differs from the plain product's")

// verify compares every element of a candidate's result, and leaves it loaded.
func (b *productBench) verify(c *candidate, rows int) error {
	l := b.layers[0]
	if err := b.load(c, rows); err != nil {
		return err
	}
	// What an earlier candidate left behind must not pass for this one's work.
	for _, part := range []int{sumsPart, expandedPart} {
		if used := part == sumsPart && c.splits != 1 || part == expandedPart && c.expands; used {
			if err := b.gpu.zero(b.workspace.parts[part], b.workspace.size[part]); err != nil {
				return err
			}
		}
	}
	peaks := make([]float32, 2)
	if err := errors.Join(
		b.gpu.zero(b.output, b.outputBytes(rows)),
		b.gpu.zero(b.peaks, 8),
		b.workspace.multiply(l, c, rows),
		check("comparing products", C.bora_compare_probe((*C.float)(b.output), (*C.float)(b.expected),
			C.int(rows), C.int(l.width()), (*C.float)(b.peaks), b.gpu.stream)),
		b.gpu.download(asBytes(peaks), b.peaks),
	); err != nil {
		return err
	}
	if difference, largest := peaks[0], peaks[1]; difference != 0 && !(l.profile == quant.None && difference <= halfTolerance*largest) {
		return fmt.Errorf("%w by %g, among values of up to %g", errDisagrees, difference, largest)
	}
	return nil
}

// time measures work once, given a guess at its duration. Work that a step would
// replay from a graph is timed in one, or the host's launches would be the limit.
func (b *productBench) time(guess time.Duration, replayed bool, work func(*linear) error) (time.Duration, error) {
	repeats := min(max(int(measurementTime/max(guess, 1)), minRepeats), maxRepeats)
	next := func() error {
		b.turn++
		return work(b.layers[b.turn%len(b.layers)])
	}
	if !replayed {
		return b.gpu.time(repeats, next)
	}
	graph, err := b.gpu.capture(func() (err error) {
		for i := 0; i < repeats && err == nil; i++ {
			err = next()
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	defer C.bora_free_graph(graph)
	total, err := b.gpu.time(1, func() error { return check("replaying products", C.bora_replay(graph, b.gpu.stream)) })
	return total / time.Duration(repeats), err
}

// settledTime is the least of a few measurements.
func (b *productBench) settledTime(replayed bool, work func(*linear) error) (time.Duration, error) {
	best := time.Duration(math.MaxInt64)
	for range timingRounds {
		took, err := b.time(best, replayed, work)
		if err != nil {
			return 0, err
		}
		best = min(best, took)
	}
	return best, nil
}

// outgrowCache adds copies of the first layer until the L2 cache cannot hold them all.
func (b *productBench) outgrowCache() error {
	first := b.layers[0]
	weights, groups := first.weightBytes()
	copies := min(maxRepeats, int(4*int64(b.gpu.card.l2_bytes)/weights)+1) - len(b.layers)
	if copies <= 0 {
		return nil
	}
	stride := alignUp(int(weights+groups), 256)
	block, err := b.allocate(int64(copies * stride))
	if err != nil {
		return err
	}
	for i := range copies {
		memory := unsafe.Add(block, i*stride)
		twin, layer := *first, *first.layer
		twin.layer = &layer
		twin.placeWeights(memory)
		b.layers = append(b.layers, &twin)
		status := C.bora_copy(memory, unsafe.Pointer(first.layer.weights), C.int64_t(weights+groups), b.gpu.stream)
		if err := check("copying weights", status); err != nil {
			return err
		}
	}
	return nil
}

// timeLibrary times cuBLASLt's sums alone. For q4 it first replaces the bench's
// layers by expanded copies.
func (b *productBench) timeLibrary(rows int) (time.Duration, error) {
	first := b.layers[0]
	var candidates []candidate
	if first.profile != quant.None {
		candidates = first.runner.libraryCandidates(first, rows)
	}
	if len(candidates) == 0 {
		return 0, fmt.Errorf("cuBLASLt is missing or has no int8 product for %s: %w", first.shape.name, errors.ErrUnsupported)
	}
	if first.profile == quant.Q4 {
		if err := b.expandLayers(); err != nil {
			return 0, err
		}
	}
	best := time.Duration(math.MaxInt64)
	for i := range candidates {
		if err := b.load(&candidates[i], rows); err != nil {
			return 0, err
		}
		took, err := b.settledTime(false, func(l *linear) error {
			return b.workspace.librarySums(l.layer, &candidates[i], b.gpu.stream)
		})
		if err != nil {
			return 0, err
		}
		best = min(best, took)
	}
	return best, nil
}

func (b *productBench) expandLayers() error {
	packed := b.layers[0]
	expanded, layer := *packed, *packed.layer
	expanded.profile, expanded.layer, layer.format = quant.S0, &layer, C.BORA_FORMAT_S0
	weights, _ := expanded.weightBytes()
	memory, err := b.allocate(weights)
	if err != nil {
		return err
	}
	expanded.placeWeights(memory)
	b.layers = []*linear{&expanded}
	if err := check("expanding q4 weights", C.bora_expand_q4(packed.layer, layer.weights, b.gpu.stream)); err != nil {
		return err
	}
	return b.outgrowCache()
}
