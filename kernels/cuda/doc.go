// Package cuda is the back end for NVIDIA cards of compute capability 8.0 and
// later. It binds the kernels under src, which the build tag cuda takes from
// nvcc (make cuda) and the tag emulated runs on the CPU (make emulated). With
// neither tag the package is empty. docs/cuda.md describes both builds.
//
// A device and everything made from it belong to one goroutine at a time, which
// must be locked to its thread. Only Telemetry may be called from others.
//
// The runtime is reached through our own small library, src/runtime.h.
//
// # A step
//
// The host packs a batch into one of two pinned buffers, and one copy uploads it.
// A fault would end the process's context, so every page, position and id is
// checked first. A small kernel fills in the tokens that the previous step sampled.
// Up to 64 decoding rows are one graph launch. Any other step replays all but its
// last dozen kernels from the graph of its bucket, unless that would add 32 rows.
// Steps with adapters have graphs of their own, so that others launch nothing more.
// Even there the products are the same, and only adapted rows take the extra kernels.
// DRY's tables stay on the card between steps; a step with more than 64 different
// ones samples in rounds. One copy brings back the tokens, logprobs or scores.
//
// A held step replays its trunk and stops before Sample. Its masks go up in one copy, on
// a stream of their own, while the pass still runs. Neighbouring candidates with equal
// masks share an upload. A step without masks runs a sampling kernel that has no code for them.
//
// A KV page is one block, so a host pool moves it with one copy, on another stream.
// That stream waits for the steps submitted before a transfer; steps never wait for it.
//
// A linear layer is an input kernel (norm, scale, rotation, rounding) and a product
// with an epilogue. Package tuner chooses among the product's variants. Attention
// is split over blocks to suit the batch, which is why a row's last bits depend on
// its neighbours. Each file under src opens with its own design.
//
// From Hopper on, most of a step's kernels start while the one before them still runs
// (see early in src/launch.cuh). Such a kernel must call ptx::follow_previous_kernel
// before it touches memory, and scripts/check-sass.awk holds it to that.
//
// After changing a main loop, read its disassembly: the compiler readily moves
// loads and q4's expansion to the loop's end, where no IMMA hides them. For comparison,
// one iteration of the product's main loop has this many instructions on sm_80, at the
// tile's best pipeline depth:
//
//	tile   8x32  16x32  32x64  64x128  96x128  128x128  128x256  160x256  160x128  192x128
//	IMMA      4      8     16      32      48       64       64       80       40       48
//	s0       50     57     68      88     106      129      120      144               101
//	q4      119    126    140     159     176      197      191               161      171
//
// # The emulator
//
// g++ compiles the shipped .cu files, host code included. The emulated card has
// sm_89's limits, 4 multiprocessors and 512 MB, and does not tune. It reports races
// in both memories, missing cp.async waits, accesses that are out of bounds,
// misaligned or uninitialized, divergent warps, launch limits, a pinned buffer
// reused too early, and values frozen in a graph. It cannot show time, register
// pressure, the rounding of tensor cores and fast intrinsics, the driver's own
// behaviour, or a mistake inside a PTX wrapper. To keep a kernel runnable on it:
//
//   - Put inline PTX in src/ptx.cuh, with a twin in emulator/ptx.cc.
//   - Use shared_memory<T>(), not __shared__, and the full mask in warp-wide instructions.
//   - Mark device functions __forceinline__: GCC does not instrument structs that pass through calls.
//   - Launch with bora::launch, and never let a block wait for another.
//   - Add a missing intrinsic to emulator/include/device_functions.h.
//
// Go's cache does not look inside a library, so after editing a kernel run
// make emulated-library before go test -tags emulated.
package cuda
