// The tiles of Hopper's product, and their launch. CMake defines BORA_CUTLASS where it finds it.
#include "hopper/wgmma.h"

#include "launch.cuh"

#ifdef BORA_CUTLASS

#include <iterator>

#include "hopper/product.cuh"

namespace bora::hopper {
namespace {

// The descriptors of both matrices are among the parameters, so a graph keeps its own copies.
template <typename Kernel>
__global__ void __cluster_dims__(kClusterBlocks, 1, 1)
    __launch_bounds__(Kernel::MaxThreadsPerBlock, 1)
        wgmma_kernel(const __grid_constant__ typename Kernel::Params params) {
  extern __shared__ __align__(kSwizzleAlignment) char swizzled_shared[];
  Kernel()(params, swizzled_shared);
}

template <typename P>
bora_status multiply(const bora_linear& layer, const bora_product_buffers& buffers, int rows,
                     int multiprocessors, void* workspace, bora_stream stream) {
  using Kernel = typename P::Kernel;
  const auto arguments = P::arguments(layer, buffers, rows, multiprocessors);
  if (!Kernel::can_implement(arguments) ||
      Kernel::get_workspace_size(arguments) > P::workspace_bytes(multiprocessors)) {
    return cudaErrorInvalidValue;
  }
  // Stream-K leaves its locks set, so they are zeroed on the stream, where a graph records it too.
  if (Kernel::initialize_workspace(arguments, workspace, stream) != cutlass::Status::kSuccess) {
    return cudaErrorInvalidValue;
  }
  const typename Kernel::Params params = Kernel::to_underlying_arguments(arguments, workspace);
  return launch(
      "wgmma", wgmma_kernel<Kernel>,
      early({Kernel::get_grid_shape(params), Kernel::get_block_shape(), Kernel::SharedStorageSize}),
      stream, params);
}

struct Variant {
  bora_wgmma_tile tile;
  decltype(&multiply<Pingpong<128>>) run;
  size_t (*workspace_bytes)(int multiprocessors);
};

template <typename P>
constexpr Variant variant(const char* name) {
  return {{name, P::kRows, P::kChannels}, multiply<P>, P::workspace_bytes};
}

// The tuner prefers the earlier of two that tie. Its timings are too brief to meet the card's limit
// on power, under which a taller tile is faster, as it loads less for each multiplication.
const Variant kVariants[] = {
    variant<Pingpong<192>>("wgmma192x128"),
    variant<Pingpong<160>>("wgmma160x128"),
    variant<Pingpong<128>>("wgmma128x128"),
    variant<SharedProduct<192>>("wgmma192x128/shared"),
    variant<SharedProduct<256>>("wgmma256x128"),
    variant<StreamK<128>>("wgmma128x128/streamk"),
    variant<StreamK<192>>("wgmma192x128/streamk"),
    variant<StreamK<256>>("wgmma256x128/streamk"),
};

bool aligned(const void* matrix) {
  return reinterpret_cast<uintptr_t>(matrix) % kCopyAlignment == 0;
}

}  // namespace
}  // namespace bora::hopper

using namespace bora::hopper;

int bora_wgmma_tile_count(void) { return std::size(kVariants); }

bora_wgmma_tile bora_wgmma_tile_at(int index) { return kVariants[index].tile; }

size_t bora_wgmma_workspace_bytes(int index, int multiprocessors) {
  return kVariants[index].workspace_bytes(multiprocessors);
}

bora_status bora_wgmma_product(const bora_linear* layer, const bora_product_buffers* buffers,
                               int rows, int tile_index, int multiprocessors, void* workspace,
                               bora_stream stream) {
  // CUTLASS only prints a descriptor that the driver refuses, and the kernel would then fault.
  if (layer->format != BORA_FORMAT_S0 || rows < 1 || !aligned(layer->weights) ||
      !aligned(buffers->activations) || !aligned(workspace)) {
    return cudaErrorInvalidValue;
  }
  return kVariants[tile_index].run(*layer, *buffers, rows, multiprocessors, workspace, stream);
}

#else

int bora_wgmma_tile_count(void) { return 0; }

bora_wgmma_tile bora_wgmma_tile_at(int) { return {}; }

size_t bora_wgmma_workspace_bytes(int, int) { return 0; }

bora_status bora_wgmma_product(const bora_linear*, const bora_product_buffers*, int, int, int,
                               void*, bora_stream) {
  return cudaErrorInvalidValue;
}

#endif
