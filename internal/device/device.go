// Package device is the interface between the forward pass and the back ends:
// only what a decoder-only transformer needs, not a tensor library.
//
// A Device and everything made from it belong to one goroutine at a time, which
// must be locked to its thread while it calls them.
package device

import (
	"errors"
	"time"

	"bora/quant"
)

// ErrOutOfMemory is wrapped by the error of an allocation that does not fit.
var ErrOutOfMemory = errors.New("out of device memory")

// Device is one GPU, or the CPU.
type Device interface {
	Info() Info
	// FreeBytes is the memory that can still be allocated.
	FreeBytes() (int64, error)
	// Quantize converts floating-point weights to the stored layout. Weights
	// that are not finite, or that overflow float16 under quant.None, are an error.
	Quantize(source Floats, profile quant.Profile) (*quant.Matrix, error)
	// NewRunner makes room for one model. Several can share a device; their
	// steps run in the order of submission.
	NewRunner(plan Plan) (Runner, error)
	// Close frees the device. Its runners must be closed first.
	Close() error
}

// Info describes a device.
type Info struct {
	// Kind is "cpu" or "cuda".
	Kind string
	// Name is the card's or the processor's product name.
	Name string
	// Detail is for the start-up message, such as "avx2, 2 threads" or "sm_80".
	Detail string
	// Async says that Submit returns before the step has run, so that the host
	// gains by preparing the next one meanwhile.
	Async bool
	// StepRows is the number of rows per step that suits the device.
	StepRows int
}

// Plan fixes the sizes of a Runner, so that no step has to allocate.
type Plan struct {
	// MaxRows bounds a batch's rows, and so its spans, groups and copies.
	MaxRows int
	// MaxOutputs bounds a batch's outputs. It is at most MaxRows.
	MaxOutputs int
	// MaxContext bounds a sequence's length in tokens.
	MaxContext int
	Attention  Attention
	Adapters   AdapterSlots
	// NarrowActivations lets a back end hold in 16 bits the tensors that one
	// operation writes and only Apply or Attend reads. Read and Write then convert.
	NarrowActivations bool
	// Brief says that the runner will run only a step or two, so that timing its
	// kernels or recording graphs would not pay.
	Brief bool
	// Untuned says that the runner's speed does not matter, so that it keeps its default kernels.
	Untuned bool
}

// Runner holds one model's weights, activations and KV pages, and runs its
// steps. It is set up in order: the Load and New calls, Prepare, AllocatePages.
type Runner interface {
	// LoadTable loads an embedding table, held at 16 bits or better. It may keep the source's memory.
	LoadTable(source Floats) (Table, error)
	LoadLinear(spec LinearSpec) (Linear, error)
	NewTensor(extent Extent, width int) (Tensor, error)
	// Prepare fixes the forward pass, sets aside its workspace and chooses its
	// kernels. forward must issue the same operations on every call: a back end
	// may call it once per step, or record it and replay the record.
	Prepare(forward func(Ops)) error
	// AllocatePages sets aside the KV pool, whose pages are 0 to count-1. A page
	// may hold anything, NaN included, in the slots not yet written.
	AllocatePages(count int) error
	// NewHostPool adds up to count pages in the host's memory, once, after AllocatePages.
	// It returns at once, however many they are.
	NewHostPool(count int) (HostPool, error)

	// SetAdapter fills a slot, counted from 1, for the steps submitted after it. It
	// takes an Update for each part of each Adaptable layer, in the order of loading,
	// keeps no reference to them and allocates no device memory. It comes after
	// Prepare, and a slot changes nothing until then.
	SetAdapter(slot int, updates []Update) error

	// Submit starts a step and keeps no reference to the batch. At most
	// MaxInFlight steps may be submitted and not yet waited for.
	Submit(batch *Batch) error
	// Masks comes after Prepare. Any goroutine may fill them, from when a held step is the only
	// one in flight until Resume. Nothing may write them at any other time.
	Masks() Masks
	// Resume lets a held step sample, with a Masking for each output. The steps before it must
	// have been waited for. Until then the runner takes no other step, and its host pool no transfer.
	// The masks up to the last that is used go to the device, so they should be filled in order.
	Resume(maskings []Masking) error
	// Wait blocks until the oldest step has run and returns one Sample per
	// output, or none if the forward pass neither samples nor reports. They are
	// valid until the next Submit or Wait. After an error from either, only Close
	// is of use. Wait does not wait for later steps, of this runner or another.
	Wait() ([]Sample, error)

	// Memory says where the runner's memory went.
	Memory() Memory
	Close() error
}

// Timed is a Runner whose Prepare timed its kernels.
type Timed interface {
	// ProductTime is how long the linear layers of PerToken tensors take together
	// in a step of 1 to MaxRows rows, or 0 if that is not known.
	ProductTime(rows int) time.Duration
}

// MaxInFlight is the number of steps that a Runner can hold at once.
const MaxInFlight = 2

// Memory is a runner's device memory in bytes.
type Memory struct {
	Weights, Workspace, Pages int64
}

// Ops are the operations of a forward pass over the submitted batch. A failure
// surfaces from Submit or Wait.
type Ops interface {
	// Embed sets each row of dst to its token's row of tokens, plus its
	// position's row of positions unless that is nil.
	Embed(dst Tensor, tokens, positions Table)
	// Apply runs a linear layer. dst and src differ and have the same extent.
	Apply(dst, src Tensor, layer Linear)
	// Attend takes rows of [queries | keys | values], head after head. It rotates
	// queries and keys, stores every row's keys and values in its page, and only
	// then attends from the stored ones. It may overwrite qkv. If dst is
	// PerOutput, only the outputs' rows attend.
	Attend(dst, qkv Tensor, layer int)
	// Gather copies each output's row of src (PerToken) to dst (PerOutput).
	Gather(dst, src Tensor)
	// Sample chooses each output's token from the first vocabulary columns of
	// logits (PerOutput), as sampler.Params.Sample does; logprobs are normalized
	// over the same columns. It may overwrite logits. Whatever they hold, NaN
	// included, the token is below vocabulary. It ends a pass.
	Sample(logits Tensor, vocabulary int)
	// Report hands Wait each output's row of scores (PerOutput). It ends a pass
	// that has no Sample.
	Report(scores Tensor)
}

// Extent says how many rows a tensor has in a step.
type Extent int

const (
	// PerToken tensors have a row for each row of the batch.
	PerToken Extent = iota
	// PerOutput tensors have a row for each of the batch's outputs, maybe none.
	PerOutput
)

// Tensor is a float32 activation buffer. Read and Write wait for the submitted
// steps, so serving never calls them. They move whole rows starting at the first.
type Tensor interface {
	Width() int
	Read(rows []float32) error
	Write(rows []float32) error
}

// Table is a loaded embedding table.
type Table interface {
	Bytes() int64
}

// Linear is a loaded linear layer.
type Linear interface {
	Bytes() int64
}
