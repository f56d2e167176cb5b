package cpu

/*
#include "cpu.h"

static size_t input_bytes(const Path* path, const Linear* layer, int rows) { return path->input_bytes(layer, rows); }
static size_t scratch_bytes(const Path* path, const Op* op) { return path->scratch_bytes(op); }
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"bora/internal/device"
)

// runner records the forward pass once, so that a step is a single call into C.
type runner struct {
	*processor
	plan device.Plan

	// dense and sparse are the workspace: what every step uses, and what is
	// sized for the worst step.
	weights, dense, sparse, pages, hostPages arena
	tableBytes                               int64
	// pinner holds the Go memory that C keeps pointers to.
	pinner runtime.Pinner

	step      *C.Step
	kv        pagePool
	copies    pageCopies
	validator device.Validator
	adapters  adapters
	batchBuffers
	results
}

func (p *processor) NewRunner(plan device.Plan) (device.Runner, error) {
	if err := errors.Join(checkPlan(plan), plan.Adapters.Check()); err != nil {
		return nil, err
	}
	return &runner{
		processor: p, plan: plan,
		weights: arena{owner: p, huge: true}, dense: arena{owner: p, huge: true},
		sparse: arena{owner: p}, pages: arena{owner: p, huge: true}, hostPages: arena{owner: p, huge: true},
	}, nil
}

func checkPlan(plan device.Plan) error {
	if plan.MaxRows < 1 || plan.MaxOutputs < 0 || plan.MaxOutputs > plan.MaxRows || plan.MaxContext < 1 {
		return fmt.Errorf("cannot plan for %d rows, %d outputs and a context of %d", plan.MaxRows, plan.MaxOutputs, plan.MaxContext)
	}
	switch a := plan.Attention; {
	case a.Layers == 0:
		return nil
	case a.HeadDim < 2 || a.HeadDim > C.MAX_HEAD_DIM || a.HeadDim%2 != 0:
		return fmt.Errorf("head_dim is %d: the CPU needs an even one of at most %d", a.HeadDim, C.MAX_HEAD_DIM)
	}
	return plan.Attention.Check()
}

func (r *runner) Prepare(forward func(device.Ops)) error {
	record := recorder{attention: r.plan.Attention, Demands: device.NoDemands()}
	forward(&record)
	if record.err != nil {
		return record.err
	}
	if err := r.prepareAdapters(); err != nil {
		return err
	}
	record.Adapters = r.plan.Adapters.Count
	r.validator, r.reported = device.Validator{Plan: r.plan, Demands: record.Demands}, record.reported
	ops := allocate[C.Op](&r.sparse, len(record.ops))
	copy(ops, record.ops)

	var inputBytes, scratchBytes int
	for i := range ops {
		scratchBytes = max(scratchBytes, roundUp(int(C.scratch_bytes(r.kernels, &ops[i])), alignment))
		if ops[i].kind == C.OP_APPLY {
			inputBytes = max(inputBytes, int(C.input_bytes(r.kernels, ops[i].linear, C.int(r.plan.MaxRows))))
		}
	}
	r.allocateBatch()
	attention, cache := r.plan.Attention, r.newCache()
	step := C.Step{
		pool: r.pool, amx: C.bool(r.amx), zen: C.bool(r.zen), cache: cache, ops: first[C.Op](ops), op_count: C.int(len(ops)),
		rows: first[C.Row](r.rows), outputs: first[C.Output](r.outputs), choices: first[C.Choice](r.choices),
		angles:        first[C.float](allocate[float32](&r.dense, r.plan.MaxRows*2*int(cache.padded_dim))),
		ranges:        first[C.Range](allocate[C.Range](&r.sparse, r.plan.MaxRows*attention.Heads)),
		inputs:        (*C.uint8_t)(r.dense.bytes(inputBytes)),
		scratch:       (*C.uint8_t)(r.sparse.bytes(r.threads * scratchBytes)),
		scratch_bytes: C.size_t(scratchBytes),
		histories:     first[C.int32_t](r.histories),
		max_context:   C.int(r.plan.MaxContext),
	}
	steps := allocate[C.Step](&r.sparse, 1)
	if err := errors.Join(r.dense.takeError(), r.sparse.takeError()); err != nil {
		return err
	}
	steps[0] = step
	r.step = &steps[0]
	return nil
}

// newCache returns the shape of the KV pool; kv.h has the layout.
func (r *runner) newCache() C.Cache {
	a := r.plan.Attention
	paddedDim := roundUp(a.HeadDim, 2*int(r.kernels.lanes))
	headBytes := 2 * device.PageTokens * (4 + a.KV.Bytes()*paddedDim)
	layers := allocate[C.AttentionLayer](&r.sparse, a.Layers)
	for i := range layers {
		layers[i].window = C.int(min(a.WindowOf(i), r.plan.MaxContext))
		if a.HeadNorms != nil {
			gains := allocate[float32](&r.sparse, 2*a.HeadDim+int(r.kernels.lanes))
			copy(gains, a.HeadNorms[i].BalancedGains())
			layers[i].gains, layers[i].epsilon = first[C.float](gains), C.float(a.HeadNorms[i].Epsilon)
		}
	}
	return C.Cache{
		page_bytes: C.size_t(a.Layers * a.KVHeads * headBytes), head_bytes: C.size_t(headBytes),
		heads: C.int(a.Heads), kv_heads: C.int(a.KVHeads), head_dim: C.int(a.HeadDim), padded_dim: C.int(paddedDim),
		int8: a.KV == device.KVInt8, scale: C.float(a.Scale), layers: first[C.AttentionLayer](layers),
		growth_beta: C.float(a.QueryGrowth.Beta), growth_period: C.int(min(a.QueryGrowth.Period, r.plan.MaxContext)),
		frequencies: pin[C.float](&r.pinner, append([]float32(nil), a.RopeFrequencies...)),
	}
}

func (r *runner) Memory() device.Memory {
	return device.Memory{Weights: r.weights.used + r.tableBytes, Workspace: r.dense.used + r.sparse.used, Pages: r.pages.used}
}

func (r *runner) Close() error {
	r.step = nil
	r.pinner.Unpin()
	r.settings.Unpin()
	return errors.Join(r.weights.close(), r.dense.close(), r.sparse.close(), r.pages.close(), r.hostPages.close())
}

type tensor struct {
	c       C.Tensor
	values  []float32
	maxRows int
}

func (r *runner) NewTensor(extent device.Extent, width int) (device.Tensor, error) {
	if width < 1 {
		return nil, fmt.Errorf("a tensor cannot have %d columns", width)
	}
	rows, memory := r.plan.MaxRows, &r.dense
	if extent == device.PerOutput {
		rows, memory = r.plan.MaxOutputs, &r.sparse
	}
	// An odd number of cache lines spreads a column over the cache's sets, and
	// leaves room to read a vector past any column.
	const lineFloats = 64 / int(unsafe.Sizeof(float32(0)))
	stride := roundUp(width, C.ROW_ALIGNMENT) + lineFloats
	values := allocate[float32](memory, rows*stride)
	if err := memory.takeError(); err != nil {
		return nil, err
	}
	c := C.Tensor{data: first[C.float](values), width: C.int(width), stride: C.int(stride), per_output: extent == device.PerOutput}
	return &tensor{c: c, values: values, maxRows: rows}, nil
}

func (t *tensor) Width() int { return int(t.c.width) }

func (t *tensor) Read(rows []float32) error {
	return t.eachRow(rows, func(theirs, ours []float32) { copy(theirs, ours) })
}

func (t *tensor) Write(rows []float32) error {
	return t.eachRow(rows, func(theirs, ours []float32) { copy(ours, theirs) })
}

func (t *tensor) eachRow(rows []float32, move func(theirs, ours []float32)) error {
	width := t.Width()
	if len(rows)%width != 0 || len(rows)/width > t.maxRows {
		return fmt.Errorf("%d values are not whole rows of a %d by %d tensor", len(rows), t.maxRows, width)
	}
	for row := range len(rows) / width {
		move(rows[row*width:][:width], t.values[row*int(t.c.stride):][:width])
	}
	return nil
}
