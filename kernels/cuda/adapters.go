//go:build cuda || emulated

package cuda

// #include "linear/adapters.h"
import "C"

import (
	"cmp"
	"errors"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
	"bora/quant"
)

// Each of these compiles only if Go and C agree.
var (
	_ [unsafe.Sizeof(step.AdapterTile{})]byte = [C.sizeof_bora_adapter_tile]byte{}
	_ [device.MaxAdaptedParts]byte            = [C.BORA_MAX_ADAPTED_PARTS]byte{}
)

// adapters is a runner's state for them, all zero unless its plan has slots.
type adapters struct {
	parts device.AdaptedParts
	// common is what every layer's kernels are told.
	common C.bora_adapted
	// staging holds a whole slot, so that filling one need not wait for the stream.
	staging pinned
	tiler   *step.AdapterTiler
	// tiles are the current step's, by extent, and uploads their source for each flight.
	tiles   [2]unsafe.Pointer
	uploads [device.MaxInFlight]pinned
}

// adaptedLayer is what a layer needs in a step that has adapters.
type adaptedLayer struct {
	// input is the layer's norm before float16 weights. A needs no rotation that way.
	input *linear
	// arguments and buffers live here so that a step allocates nothing.
	arguments *C.bora_adapted
	buffers   *C.bora_product_buffers
}

func (l *linear) makeAdaptable(spec device.LinearSpec) error {
	a, cols := &l.runner.adapters, int(l.layer.cols)
	if l.runner.plan.Adapters.Count == 0 || spec.Adaptable == nil {
		return nil
	}
	parts, err := a.parts.Add(spec, int(l.layer.channels), cols)
	if err != nil {
		return err
	}
	l.adapted = &adaptedLayer{
		input:     &linear{runner: l.runner, layer: &C.bora_linear{format: C.BORA_FORMAT_NONE, cols: l.layer.cols, padded_cols: l.layer.padded_cols}},
		arguments: &C.bora_adapted{first_part: C.int(len(a.parts) - len(parts)), parts: C.int(len(parts))},
		buffers:   &C.bora_product_buffers{},
	}
	for i, part := range parts {
		l.adapted.arguments.part_rows[i+1] = C.int(part.FirstRow + part.Rows)
	}
	err = l.adapted.input.loadColumnVectors(spec.Norm, &quant.Matrix{Cols: cols})
	l.bytes += l.adapted.input.bytes
	return err
}

func (a *adapters) directoryBytes() int { return alignUp(len(a.parts)*C.sizeof_bora_update, 256) }

func (r *runner) maxAdapterTiles(extent device.Extent) int {
	return step.MaxAdapterTiles(r.maxRows(extent), r.plan.Adapters.Count)
}

// prepareAdapters sets aside the slots and the workspace, once the products are chosen.
func (r *runner) prepareAdapters(calls []applyCall) error {
	a := &r.adapters
	if r.shape.Adapters = r.plan.Adapters.Count; r.shape.Adapters == 0 {
		return nil
	}
	if err := cmp.Or(r.allocateSlots(), r.allocateAdapterWorkspace(calls)); err != nil {
		return err
	}
	a.tiler, a.common.multiprocessors = step.NewAdapterTiler(r.plan), r.gpu.card.multiprocessors
	for _, call := range calls {
		l := call.layer.(*linear)
		if l.adapted == nil {
			continue
		}
		own, arguments := l.adapted.arguments, a.common
		arguments.first_part, arguments.parts, arguments.part_rows = own.first_part, own.parts, own.part_rows
		*own = arguments
		// CUDA loads a kernel at its first launch. No tile is in use yet.
		own.tiles = (*C.bora_adapter_tile)(a.tiles[device.PerToken])
		if err := cmp.Or(l.shrink(1), l.expandUpdates(call.dst, 1)); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) allocateSlots() error {
	a, slots := &r.adapters, r.plan.Adapters
	bytes := int64(a.directoryBytes())
	for _, part := range a.parts {
		bytes += part.UpdateBytes(slots.MaxRank)
	}
	bytes = int64(alignUp(int(bytes)+1, 256))
	memory, err := r.allocateWeights(int64(slots.Count) * bytes)
	if err != nil {
		return err
	}
	a.common.slots, a.common.slot_bytes = (*C.uint8_t)(memory), C.int64_t(bytes)
	a.common.groups = C.int(alignUp(slots.MaxRank, C.BORA_RANK_GROUP) / C.BORA_RANK_GROUP)
	return cmp.Or(r.gpu.zero(memory, int64(slots.Count)*bytes), a.staging.open(int(bytes)))
}

func (r *runner) allocateAdapterWorkspace(calls []applyCall) (err error) {
	workspace := func(bytes int) (memory unsafe.Pointer) {
		if err == nil {
			memory, err = r.allocateWorkspace(int64(bytes))
		}
		return memory
	}
	// The halves have been shrunk by the time that the bare product takes their place.
	a, values := &r.adapters, 1
	for _, call := range calls {
		if l := call.layer.(*linear); l.adapted != nil {
			values = max(values, r.maxRows(call.src.extent)*int(max(l.layer.padded_cols, l.layer.padded_channels)))
		}
	}
	const splitBytes = 4 * step.AdapterTileRows * C.BORA_RANK_GROUP
	tiles := r.maxAdapterTiles(device.PerToken)
	a.common.halves, a.common.token_scales = (*C.uint16_t)(workspace(4*values)), (*C.float)(workspace(4*r.plan.MaxRows))
	a.common.shrunk = (*C.float)(workspace(tiles * device.MaxAdaptedParts * int(a.common.groups) * C.BORA_MAX_SHRINK_SPLITS * splitBytes))
	tileBytes := (tiles + r.maxAdapterTiles(device.PerOutput)) * C.sizeof_bora_adapter_tile
	memory := workspace(tileBytes)
	if err != nil {
		return err
	}
	a.tiles = [2]unsafe.Pointer{memory, unsafe.Add(memory, tiles*C.sizeof_bora_adapter_tile)}
	for i := range a.uploads {
		if err := a.uploads[i].open(tileBytes); err != nil {
			return err
		}
	}
	return r.gpu.zero(memory, int64(tileBytes))
}

func (a *adapters) close() {
	a.staging.close()
	for i := range a.uploads {
		a.uploads[i].close()
	}
}

// SetAdapter waits for the card only if the previous adapter is still on its way there.
func (r *runner) SetAdapter(slot int, updates []device.Update) error {
	a := &r.adapters
	if r.forward == nil {
		return errors.New("an adapter is set before Prepare")
	}
	if err := a.parts.Check(r.plan.Adapters, slot, updates); err != nil {
		return err
	}
	if err := cmp.Or(r.gpu.enter(), a.staging.await()); err != nil {
		return err
	}
	directory, end := unsafe.Slice((*C.bora_update)(addressOf(a.staging.bytes)), len(updates)), a.directoryBytes()
	place := func(factor []uint16) (offset C.int64_t) {
		offset, end = C.int64_t(end), end+copy(a.staging.bytes[end:], asBytes(factor))
		return offset
	}
	for i, u := range updates {
		directory[i] = C.bora_update{a: place(u.A), b: place(u.B), rank: C.int32_t(u.Rank), scale: C.float(u.Scale)}
	}
	memory := unsafe.Add(unsafe.Pointer(a.common.slots), (slot-1)*int(a.common.slot_bytes))
	if err := check("copying an adapter to the GPU", C.bora_upload(memory, addressOf(a.staging.bytes), C.int64_t(end), r.gpu.stream)); err != nil {
		return err
	}
	return a.staging.release(r.gpu.stream)
}

// uploadAdapterTiles says whether the next step has adapters, and if so queues its
// tiles. The step that last used their source has been waited for.
func (r *runner) uploadAdapterTiles(batch *device.Batch) (adapted bool, err error) {
	a := &r.adapters
	if a.tiler == nil {
		return false, nil
	}
	source, perToken := a.uploads[r.submitted%device.MaxInFlight].bytes, r.maxAdapterTiles(device.PerToken)
	tiles := unsafe.Slice((*step.AdapterTile)(addressOf(source)), len(source)/C.sizeof_bora_adapter_tile)
	if !a.tiler.Pack([2][]step.AdapterTile{tiles[:perToken], tiles[perToken:]}, batch) {
		return false, nil
	}
	return true, check("uploading a step's adapters", C.bora_upload(a.tiles[device.PerToken], addressOf(source), C.int64_t(len(source)), r.gpu.stream))
}

// applyAdapted runs the same product as a step without adapters, and then redoes the end
// of the adapted rows alone. Where the product rounds or activates its results, it also
// leaves those rows bare for that.
func (p *pass) applyAdapted(dst, src *tensor, l *linear, rows int) {
	w, a, tiles := &p.products.workspace, l.adapted, step.MaxAdapterTiles(rows, p.plan.Adapters.Count)
	scratch := unsafe.Pointer(a.arguments.halves)
	if w.connect(dst, src); l.layer.activation != C.BORA_ACTIVATION_IDENTITY || dst.dtype != device.F32 {
		w.buffers.bare = (*C.float)(scratch)
	}
	a.arguments.tiles = (*C.bora_adapter_tile)(p.adapters.tiles[src.extent])
	a.arguments.product, a.arguments.product_scales = w.buffers.bare, w.buffers.token_scales
	*a.buffers = C.bora_product_buffers{input: src.memory, input_type: C.int(src.dtype), activations: scratch, token_scales: a.arguments.token_scales}

	p.fail(w.quantizeInput(l, rows))
	p.fail(check("normalizing an adapter's input", C.bora_tiles_input(a.input.layer, a.buffers, a.arguments.tiles, C.int(tiles), p.gpu.stream)))
	p.fail(l.shrink(tiles))
	p.fail(w.multiply(l, l.shape.Bucket(rows).Current(), rows))
	p.fail(l.expandUpdates(dst, tiles))
}

func (l *linear) shrink(tiles int) error {
	return check("multiplying by an adapter's A", C.bora_shrink(l.layer, l.adapted.arguments, C.int(tiles), l.runner.gpu.stream))
}

func (l *linear) expandUpdates(dst *tensor, tiles int) error {
	status := C.bora_expand_updates(l.layer, l.adapted.arguments, dst.memory, C.int(dst.dtype), C.int(tiles), l.runner.gpu.stream)
	return check("multiplying by an adapter's B", status)
}
