// Launching kernels, the same way on a card and on the emulator.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "runtime.h"

// Returns from the calling function if `call` fails.
#define BORA_TRY(call)                                                \
  do {                                                                \
    if (const bora_status bora_failure = (call)) return bora_failure; \
  } while (false)

namespace bora {

constexpr int kWarpSize = 32;
constexpr unsigned kFullWarp = 0xffffffff;

template <typename T, typename U>
__host__ __device__ constexpr T ceil_div(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

// The block's dynamic shared memory. Kernels use no other kind.
template <typename T>
__device__ __forceinline__ T* shared_memory() {
#ifdef BORA_EMULATED
  return static_cast<T*>(emu::shared_base());
#else
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
#endif
}

// How many blocks a multiprocessor's shared memory holds. The driver takes 1 kB for each.
inline int resident_blocks(const bora_card& card, int shared_bytes) {
  return card.shared_bytes_per_multiprocessor / (shared_bytes + 1024);
}

struct LaunchShape {
  LaunchShape(dim3 grid, dim3 block, size_t shared_bytes = 0)
      : grid(grid), block(block), shared_bytes(shared_bytes) {}
  dim3 grid, block;
  size_t shared_bytes;
  bool starts_early = false;
};

// From Hopper on, this lets a kernel start while the one before it still runs, which hides the
// launch. Every thread must call ptx::follow_previous_kernel before it loads, stores or returns.
inline LaunchShape early(LaunchShape shape) {
  shape.starts_early = true;
  return shape;
}

// Lets `kernel` use this much shared memory on the current card: above 48 kB it has to ask. Also
// says whether the code that this card runs for it can wait for the previous kernel.
bora_status prepare_kernel(const void* kernel, size_t shared_bytes, bool* can_wait);

// Queues a kernel. The emulator knows it by `name` in messages, counters and planted faults.
template <typename... Parameters, typename... Arguments>
bora_status launch([[maybe_unused]] const char* name, void (*kernel)(Parameters...),
                   LaunchShape shape, cudaStream_t stream, const Arguments&... arguments) {
  bool can_wait;
  BORA_TRY(prepare_kernel(reinterpret_cast<const void*>(kernel), shape.shared_bytes, &can_wait));
  cudaLaunchConfig_t config{shape.grid, shape.block, shape.shared_bytes, stream, nullptr, 0};
#ifdef BORA_EMULATED
  emu::name_next_launch(name);
#else
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &overlap, config.numAttrs = shape.starts_early && can_wait;
#endif
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace bora
