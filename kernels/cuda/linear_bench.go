//go:build cuda || emulated

package cuda

// #include "linear/linear.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/tuner"
	"bora/quant"
)

const (
	probePeriod = C.BORA_PROBE_PERIOD
	// halfTolerance is how far a product under none may be from the plain one before either is
	// rounded to the output's type, as a share of the largest value. They add in different orders.
	halfTolerance = 1e-3
)

// outputRounding is the most that rounding to a type moves a value, as a share of the result:
// half a step, so 2^-p with p significant bits. Two values that all but agree may round
// to neighbours, so each element is allowed this much of both, on top of halfTolerance.
var outputRounding = map[device.DType]float32{device.F32: 0x1p-24, device.F16: 0x1p-11, device.BF16: 0x1p-8}

// productBench is the tuner.Bench of one shape. It works in scratch memory, and its
// input is a probe, whose rows repeat.
type productBench struct {
	gpu       *gpu
	shape     *productShape
	scratch   scratchMemory
	workspace productWorkspace
	// layers are the shape's. Checks use the first.
	layers []*linear
	// cold returns the next layer to time. It is nil until something is timed.
	cold func() *linear

	input, output tensor
	// expected holds one period of the first layer's result, once it is needed.
	expected, peaks unsafe.Pointer
}

// withBench calls use with a bench for up to so many rows.
func (s *productShape) withBench(rows int, use func(*productBench) error) error {
	l, g := s.layers[0], s.layers[0].runner.gpu
	b := &productBench{gpu: g, shape: s, scratch: scratchMemory{gpu: g}, layers: s.layers}
	defer b.scratch.free()
	rows = max(rows, probePeriod)
	b.input, b.output = tensor{width: int(l.layer.cols), dtype: s.input}, tensor{width: l.width(), dtype: s.output}
	b.input.memory, b.output.memory = b.scratch.allocate(b.input.bytes(rows)), b.scratch.allocate(b.output.bytes(rows))
	if b.peaks = b.scratch.allocate(8); b.scratch.err != nil {
		return b.scratch.err
	}
	if err := cmp.Or(
		g.zero(b.output.memory, b.output.bytes(rows)),
		check("making a probe", C.bora_fill_probe(b.input.memory, C.int(s.input), C.int(rows), l.layer.cols, g.stream)),
	); err != nil {
		return err
	}
	return use(b)
}

// allocate leaves the bench usable when it fails.
func (b *productBench) allocate(bytes int64) (unsafe.Pointer, error) {
	memory, err := b.scratch.allocate(bytes), b.scratch.err
	b.scratch.err = nil
	return memory, err
}

// load makes room for a variant and quantizes the input.
func (b *productBench) load(c *tuner.Variant) error {
	var size tuner.Workspace
	size.Cover(b.shape.Shape, c)
	if err := b.workspace.grow(b.gpu, size, b.allocate); err != nil {
		return err
	}
	b.workspace.connect(&b.output, &b.input)
	return b.workspace.quantizeInput(b.layers[0], c.Rows)
}

// expect computes the expected rows with the plain product.
func (b *productBench) expect() error {
	l, w := b.layers[0], &b.workspace
	// The plain product leaves sums, as a split one does.
	if err := b.load(&tuner.Variant{Rows: probePeriod, Splits: 2}); err != nil {
		return err
	}
	var err error
	if b.expected, err = b.allocate(b.output.bytes(probePeriod)); err != nil {
		return err
	}
	w.buffers.output = b.expected
	return errors.Join(
		b.gpu.zero(b.expected, b.output.bytes(probePeriod)),
		check("the plain product", C.bora_plain_sums(l.layer, &w.buffers, probePeriod, b.gpu.stream)),
		check("the plain product", C.bora_product_finish(l.layer, &w.buffers, probePeriod, 1, 0, b.gpu.stream)))
}

// Verify launches a variant and, if steps would, also replays it.
func (b *productBench) Verify(c *tuner.Variant) error {
	if b.expected == nil {
		if err := b.expect(); err != nil {
			return err
		}
	}
	if err := b.load(c); err != nil {
		return err
	}
	multiply := func() error { return b.workspace.multiply(b.layers[0], c, c.Rows) }
	err := b.compare(c, multiply)
	if err == nil && b.shape.Replayed(c) {
		err = b.withGraph(multiply, func(replay func() error) error { return b.compare(c, replay) })
	}
	return b.judge(err)
}

// judge tells a variant's own failure from a fault. CUDA refuses a launch or a capture and
// carries on, but after a fault every call fails, so the card is asked which it was.
func (b *productBench) judge(err error) error {
	if err == nil || errors.Is(err, device.ErrOutOfMemory) {
		return err
	}
	if fault := check("running on the GPU", C.bora_recover(b.gpu.stream)); fault != nil {
		return fault
	}
	return fmt.Errorf("%w: %w", tuner.ErrUnfit, err)
}

// compare holds what multiply queues to the expected rows. Integer products must have the same bits.
func (b *productBench) compare(c *tuner.Variant, multiply func() error) error {
	var tolerance, rounding float32
	if b.shape.Profile == quant.None {
		tolerance, rounding = halfTolerance, outputRounding[b.output.dtype]
	}
	// What an earlier variant left behind must not pass for this one's work.
	var used tuner.Workspace
	used.Cover(b.shape.Shape, c)
	peaks := make([]float32, 2)
	if err := cmp.Or(
		b.gpu.zero(b.workspace.parts[tuner.SumsPart], used[tuner.SumsPart]),
		b.gpu.zero(b.workspace.parts[tuner.ExpandedPart], used[tuner.ExpandedPart]),
		b.gpu.zero(b.output.memory, b.output.bytes(c.Rows)),
		b.gpu.zero(b.peaks, 8),
		multiply(),
		check("comparing products", C.bora_compare_probe(b.output.memory, b.expected, C.int(b.output.dtype),
			C.int(c.Rows), C.int(b.output.width), C.float(rounding), (*C.float)(b.peaks), b.gpu.stream)),
		b.gpu.download(asBytes(peaks), b.peaks),
	); err != nil {
		return err
	}
	if difference, largest := peaks[0], peaks[1]; difference != 0 && !(difference <= tolerance*largest) {
		return fmt.Errorf("its result differs from the plain product's by %g, among values of up to %g", difference, largest)
	}
	return nil
}

// withGraph records what queue puts on the stream, and lets use replay it.
func (b *productBench) withGraph(queue func() error, use func(replay func() error) error) error {
	graph, err := b.gpu.capture(queue)
	if err != nil {
		return err
	}
	defer C.bora_free_graph(graph)
	return use(func() error { return check("replaying products", C.bora_replay(graph, b.gpu.stream)) })
}

func (b *productBench) TimeProduct(c *tuner.Variant, rows, repeats int) (time.Duration, error) {
	took, err := b.time(c, repeats, func(l *linear) error { return b.workspace.multiply(l, c, rows) })
	return took, b.judge(err)
}

func (b *productBench) TimeInput(rows, repeats int) (time.Duration, error) {
	return b.time(&tuner.Variant{Rows: rows}, repeats, func(l *linear) error { return b.workspace.quantizeInput(l, rows) })
}

// timeLibrary times one of cuBLASLt's algorithms with nothing fused. A q4 layer gets an int8 copy if it has none.
func (b *productBench) timeLibrary(c tuner.Variant) (time.Duration, error) {
	if b.shape.Profile == quant.Q4 {
		c.Weights = tuner.Copy
	}
	if first := *b.layers[0]; c.Weights == tuner.Copy && first.int8Copy == nil {
		var err error
		if first.int8Copy, err = b.allocate(first.paddedWeights()); err != nil {
			return 0, err
		}
		if err := first.expand(first.int8Copy); err != nil {
			return 0, err
		}
		b.layers, b.cold = []*linear{&first}, nil
	}
	return tuner.Settled(func(repeats int) (time.Duration, error) {
		return b.time(&c, repeats, func(l *linear) error {
			layer, err := b.workspace.weightsFor(l, &c)
			return cmp.Or(err, b.workspace.librarySums(b.gpu, layer, &c))
		})
	})
}

// time is the only way in which a product is timed, and gives work a cold layer at each
// repeat. It replays a graph where steps do, since a launch costs each variant differently.
func (b *productBench) time(c *tuner.Variant, repeats int, work func(*linear) error) (mean time.Duration, err error) {
	if b.cold == nil {
		if err := b.outgrowCache(); err != nil {
			return 0, err
		}
	}
	if err := b.load(c); err != nil {
		return 0, err
	}
	all := func() (err error) {
		for i := 0; i < repeats && err == nil; i++ {
			err = work(b.cold())
		}
		return err
	}
	measure := func(run func() error) error {
		total, err := b.gpu.time(1, run)
		mean = total / time.Duration(repeats)
		return err
	}
	if b.shape.Replayed(c) {
		err = b.withGraph(all, measure)
	} else {
		err = measure(all)
	}
	return mean, err
}

// outgrowCache sets cold to take the layers in turn or, if the L2 cache could hold
// them, enough copies of the first.
func (b *productBench) outgrowCache() error {
	twin, turn := *b.layers[0], 0
	weights, groups := twin.weightBytes()
	count := tuner.ColdCopies(weights, int64(b.gpu.card.l2_bytes))
	if len(b.layers) >= count {
		b.cold = func() *linear {
			turn++
			return b.layers[turn%len(b.layers)]
		}
		return nil
	}

	// Each copy is the stored form and then the int8 one, both aligned as allocations are.
	storedBytes, int8Bytes := int64(alignUp(int(weights+groups), 256)), int64(0)
	if twin.int8Copy != nil {
		int8Bytes = twin.paddedWeights()
	}
	stride := storedBytes + int8Bytes
	total := int64(count) * stride
	block, err := b.allocate(total)
	if err != nil {
		return err
	}
	err = cmp.Or(
		b.gpu.zero(block, stride),
		b.gpu.copy(block, unsafe.Pointer(twin.layer.weights), weights+groups),
		b.gpu.copy(unsafe.Add(block, storedBytes), twin.int8Copy, int8Bytes))
	for done := stride; done < total && err == nil; done *= 2 {
		err = b.gpu.copy(unsafe.Add(block, done), block, min(done, total-done))
	}
	twin.layer = new(*twin.layer)
	b.cold = func() *linear {
		memory := unsafe.Add(block, int64(turn%count)*stride)
		turn++
		twin.placeWeights(memory)
		twin.int8Copy = unsafe.Add(memory, storedBytes)
		return &twin
	}
	return err
}
