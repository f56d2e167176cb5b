//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// runner holds one model. This file has its memory, prepare.go its set-up and
// submit.go its steps.
type runner struct {
	gpu      *gpu
	plan     device.Plan
	products runnerProducts
	adapters adapters

	allocations []unsafe.Pointer
	memory      device.Memory

	// Set by Prepare.
	forward func(device.Ops)
	shape   step.Shape
	view    *C.bora_step
	layers  []C.bora_layer
	// A step without adapters replays graphs that have none of their kernels.
	graphs, adaptedGraphs graphs
	// reported is nil unless the forward pass reports.
	reported *tensor
	masks    masks
	flights  [device.MaxInFlight]flight
	// Set by AllocatePages.
	pool      unsafe.Pointer
	packer    *step.Packer
	validator device.Validator
	// host is nil until NewHostPool.
	host *hostPool

	submitted, waited int
	pass              pass
	samples           []device.Sample
}

func (g *gpu) NewRunner(plan device.Plan) (device.Runner, error) {
	if err := cmp.Or(checkPlan(plan), plan.Adapters.Check()); err != nil {
		return nil, err
	}
	plan.Attention.RopeFrequencies = slices.Clone(plan.Attention.RopeFrequencies)
	return &runner{gpu: g, plan: plan}, nil
}

func checkPlan(plan device.Plan) error {
	switch a := plan.Attention; {
	case plan.MaxRows < 1 || plan.MaxOutputs < 0 || plan.MaxOutputs > plan.MaxRows || plan.MaxContext < 1:
		return fmt.Errorf("a plan cannot have %d rows, %d outputs and a context of %d", plan.MaxRows, plan.MaxOutputs, plan.MaxContext)
	// The kernels number the slots of a step's listed pages with 32 bits.
	case plan.MaxContext > math.MaxInt32/plan.MaxRows-2*device.PageTokens:
		return fmt.Errorf("a context of %d is too long for steps of %d rows: the most is %d",
			plan.MaxContext, plan.MaxRows, math.MaxInt32/plan.MaxRows-2*device.PageTokens)
	case a.HeadDim != 64 && a.HeadDim != 128:
		return fmt.Errorf("head_dim is %d, and the CUDA back end has kernels for 64 and 128 only", a.HeadDim)
	}
	return plan.Attention.Check()
}

// own allocates memory that Close frees, and adds it to a count.
func (r *runner) own(bytes int64, count *int64) (unsafe.Pointer, error) {
	memory, err := r.gpu.allocate(bytes)
	if err != nil {
		return nil, err
	}
	r.allocations = append(r.allocations, memory)
	*count += bytes
	return memory, nil
}

func (r *runner) allocateWeights(bytes int64) (unsafe.Pointer, error) {
	return r.own(bytes, &r.memory.Weights)
}

func (r *runner) allocateWorkspace(bytes int64) (unsafe.Pointer, error) {
	return r.own(bytes, &r.memory.Workspace)
}

func (r *runner) maxRows(extent device.Extent) int {
	if extent == device.PerOutput {
		return r.plan.MaxOutputs
	}
	return r.plan.MaxRows
}

// pageBytes includes a page's token ids, and starts every page on a cache line.
func (r *runner) pageBytes() int {
	return alignUp(int(r.plan.Attention.PageBytes())+4*device.PageTokens, 128)
}

func (r *runner) AllocatePages(count int) error {
	if r.forward == nil || r.packer != nil {
		return errors.New("pages are allocated once, after Prepare")
	}
	if count < 1 {
		return fmt.Errorf("a pool cannot have %d pages", count)
	}
	if count > math.MaxInt32/device.PageTokens {
		return fmt.Errorf("a pool of %d pages: %w", count, device.ErrOutOfMemory)
	}
	bytes := int64(count) * int64(r.pageBytes())
	pool, err := r.own(bytes, &r.memory.Pages)
	if err != nil {
		return err
	}
	// NaN, so that a kernel which used an unwritten slot would be wrong at once, not some day.
	if err := r.gpu.fill(pool, 0xff, bytes); err != nil {
		return err
	}
	r.validator = device.Validator{Plan: r.plan, Demands: r.shape.Demands, Pages: count}
	r.pool, r.packer = pool, step.NewPacker(r.shape, uint64(uintptr(pool)))
	return r.gpu.synchronize()
}

func (r *runner) Memory() device.Memory { return r.memory }

func (r *runner) Close() error {
	if r.gpu == nil {
		return nil
	}
	err := r.gpu.enter()
	// A fault has been reported by the call that met it, or is of no interest any more.
	_ = r.gpu.synchronize()
	err = errors.Join(err, r.host.close())
	r.freeGraphs()
	r.adapters.close()
	r.masks.close()
	for i := range r.flights {
		r.flights[i].close()
	}
	for _, memory := range r.allocations {
		r.gpu.free(memory)
	}
	*r = runner{}
	return err
}
