//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"cmp"
	"errors"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// Each of these compiles only if Go and C agree on a size or a value.
var (
	_ [unsafe.Sizeof(step.Header{})]byte     = [C.sizeof_bora_header]byte{}
	_ [unsafe.Sizeof(step.Row{})]byte        = [C.sizeof_bora_row]byte{}
	_ [unsafe.Sizeof(step.Output{})]byte     = [C.sizeof_bora_output]byte{}
	_ [unsafe.Sizeof(step.Item{})]byte       = [C.sizeof_bora_item]byte{}
	_ [unsafe.Sizeof(step.Merge{})]byte      = [C.sizeof_bora_merge]byte{}
	_ [unsafe.Sizeof(step.Result{})]byte     = [C.sizeof_bora_result]byte{}
	_ [unsafe.Sizeof(device.PageCopy{})]byte = [C.sizeof_bora_page_copy]byte{}
	_ [unsafe.Sizeof(device.Masking{})]byte  = [C.sizeof_bora_masking]byte{}
	_ [step.TileRows]byte                    = [C.BORA_TILE_ROWS]byte{}
	_ [step.Schedules]byte                   = [C.BORA_SCHEDULES]byte{}
	_ [device.PageTokens]byte                = [C.BORA_PAGE_TOKENS]byte{}
	_ [device.PerOutput]byte                 = [C.BORA_PER_OUTPUT]byte{}
	_ [device.F16][device.BF16]byte          = [C.BORA_F16][C.BORA_BF16]byte{}
)

func (r *runner) Prepare(forward func(device.Ops)) error {
	if r.view != nil {
		return errors.New("a runner is prepared only once")
	}
	card := r.gpu.card
	residency := C.bora_attention_residency(&card, C.int(r.plan.Attention.HeadDim), r.plan.Attention.KV == device.KVInt8)
	r.shape = step.Shape{Plan: r.plan, ResidentBlocks: int(residency * card.multiprocessors), Demands: device.NoDemands()}
	found := survey{shape: &r.shape}
	forward(&found)
	if found.err != nil {
		return found.err
	}
	if err := r.describeLayers(); err != nil {
		return err
	}
	if err := r.allocateStep(); err != nil {
		return err
	}
	if err := r.prepareMasks(found.logits); err != nil {
		return err
	}
	if err := r.prepareProducts(found.applies); err != nil {
		return err
	}
	if err := r.prepareAdapters(found.applies); err != nil {
		return err
	}
	if err := r.loadKernels(forward); err != nil {
		return err
	}
	if err := r.captureGraphs(forward); err != nil {
		return err
	}
	r.forward = forward
	return r.gpu.synchronize()
}

// describeLayers makes what attention's kernels are told of each layer.
func (r *runner) describeLayers() error {
	r.layers = make([]C.bora_layer, r.plan.Attention.Layers)
	for i := range r.layers {
		r.layers[i] = C.bora_layer{index: C.int(i), window: C.int(r.shape.Window(i))}
	}
	for i, norm := range r.plan.Attention.HeadNorms {
		gains := asBytes(norm.BalancedGains())
		memory, err := r.allocateWeights(int64(len(gains)))
		if err != nil {
			return err
		}
		if err := r.gpu.upload(memory, gains); err != nil {
			return err
		}
		r.layers[i].gains, r.layers[i].epsilon = (*C.float)(memory), C.float(norm.Epsilon)
	}
	return nil
}

// allocateStep sets aside all that a step needs, apart from the products' workspace.
func (r *runner) allocateStep() (err error) {
	workspace := func(needed bool, bytes int) (memory unsafe.Pointer) {
		if needed && err == nil {
			memory, err = r.allocateWorkspace(int64(bytes))
		}
		return memory
	}
	a, layout, rows := r.plan.Attention, r.shape.Layout(), r.plan.MaxRows
	attends, partialRows := r.shape.Attends != [2]bool{}, r.shape.MaxPartials()*a.KVHeads*step.TileRows
	samplingBlocks := min(int(r.gpu.card.multiprocessors), r.plan.MaxOutputs)
	packed, frequencies := workspace(true, layout.DeviceBytes), workspace(a.RopeFrequencies != nil, 4*a.HeadDim/2)
	r.view = &C.bora_step{
		layers: C.int(a.Layers), heads: C.int(a.Heads), kv_heads: C.int(a.KVHeads), head_dim: C.int(a.HeadDim),
		int8_pages: a.KV == device.KVInt8, page_stride: C.int(r.pageBytes() / 16), scale: C.float(a.Scale),
		growth_beta: C.float(a.QueryGrowth.Beta), growth_period: C.int(min(a.QueryGrowth.Period, r.plan.MaxContext)),
		attention_wave: C.int(r.shape.ItemsPerWave()), sampling_blocks: C.int(samplingBlocks), max_context: C.int(r.plan.MaxContext),

		frequencies:     (*C.float)(frequencies),
		tokens:          (*C.int32_t)(workspace(true, 4*rows)),
		rotations:       (*C.float)(workspace(true, 4*rows*a.HeadDim)),
		queries:         (*C.uint16_t)(workspace(attends, 2*rows*a.Heads*a.HeadDim)),
		query_scales:    (*C.float)(workspace(attends && a.KV == device.KVInt8, 4*rows*a.Heads)),
		partial_values:  (*C.float)(workspace(attends, 4*partialRows*a.HeadDim)),
		partial_weights: (*C.float)(workspace(attends, 4*partialRows*2)),
		scores:          (*C.float)(workspace(true, 4*samplingBlocks*r.shape.Vocabulary)),
		histories:       (*C.int32_t)(workspace(r.shape.Vocabulary > 0, 4*samplingBlocks*2*r.plan.MaxContext)),
		results:         (*C.bora_result)(workspace(true, r.plan.MaxOutputs*C.sizeof_bora_result)),
	}
	if err != nil {
		return err
	}
	r.placeSections(packed, layout)
	for i := range r.flights {
		if err := r.flights[i].open(&r.shape); err != nil {
			return err
		}
	}
	r.samples = make([]device.Sample, 0, r.plan.MaxOutputs)
	// A zero header is an empty step, which loadKernels runs.
	return cmp.Or(r.gpu.zero(packed, int64(layout.Bytes)), r.gpu.upload(frequencies, asBytes(a.RopeFrequencies)))
}

func (r *runner) placeSections(packed unsafe.Pointer, layout step.Layout) {
	r.view.header = (*C.bora_header)(packed)
	r.view.rows = (*C.bora_row)(unsafe.Add(packed, layout.Rows))
	r.view.outputs = (*C.bora_output)(unsafe.Add(packed, layout.Outputs))
	r.view.copies = (*C.bora_page_copy)(unsafe.Add(packed, layout.Copies))
	for schedule := range step.Schedules {
		r.view.items[schedule] = (*C.bora_item)(unsafe.Add(packed, layout.Items[schedule]))
		r.view.merges[schedule] = (*C.bora_merge)(unsafe.Add(packed, layout.Merges[schedule]))
	}
	r.view.words = (*C.uint32_t)(unsafe.Add(packed, layout.Words))
}

// withoutProducts leaves out the one operation that would change tensors in an empty step.
type withoutProducts struct{ *pass }

func (withoutProducts) Apply(_, _ device.Tensor, _ device.Linear) {}

// loadKernels launches the kernels on an empty step. CUDA loads each at its
// first launch, which takes time and memory that a step should not.
func (r *runner) loadKernels(forward func(device.Ops)) error {
	empty := r.bucket(min(1, r.plan.MaxOutputs))
	empty.fail(check("beginning a step", C.bora_begin_step(r.view, 1, 1, r.gpu.stream)))
	forward(withoutProducts{&empty})
	if empty.maskings = r.masks.maskings; empty.maskings != nil {
		empty.Sample(r.masks.logits, r.shape.Vocabulary)
	}
	return cmp.Or(empty.err, r.gpu.synchronize())
}
