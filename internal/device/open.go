package device

// The back ends export nothing, since no other module can use a Device. Importing one sets its function here.
var (
	// OpenCPU starts kernels/cpu with so many threads, the caller's included. 0 means as many
	// as the process's affinity and its container's CPU quota allow.
	OpenCPU func(threads int) (Device, error)
	// OpenGPU opens a card with kernels/cuda. It is nil without the build tag cuda or emulated.
	OpenGPU func(options GPUOptions) (Device, error)
)

// GPUOptions choose and configure a card.
type GPUOptions struct {
	// Index counts the cards that CUDA_VISIBLE_DEVICES leaves.
	Index int
	// NoGraphs launches every kernel of every step instead of replaying graphs.
	NoGraphs bool
	// NoTiming uses the default products: nothing is timed, and no choice is read or
	// saved. Any variant can still be forced.
	NoTiming bool
	// NoTuning does the same, and never loads cuBLASLt.
	NoTuning bool
	// NoInt8Copy holds q4 weights only as q4, however much memory is free.
	NoInt8Copy bool
	// KVTokens is the size of a KV pool that such a copy must leave room for, or 0.
	KVTokens int
	// WideActivations keeps every tensor in float32, whatever a plan allows.
	WideActivations bool
	// NoWGMMA leaves out Hopper's wgmma product.
	NoWGMMA bool
}
