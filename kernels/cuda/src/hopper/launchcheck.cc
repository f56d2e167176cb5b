// Runs the host's side of the wgmma product without a card. The linker's --wrap puts this file in
// the place of the driver, and it holds each descriptor to the rules in cuda.h. Any other call of
// the runtime fails here, as one that waits or allocates would in a graph's capture.
#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "hopper/wgmma.h"

#define REQUIRE(condition)                                                       \
  if (!(condition)) {                                                            \
    std::fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
    std::exit(1);                                                                \
  }

namespace {

constexpr size_t kHopperSharedBytes = 227 * 1024;

struct Matrix {
  void* address;
  uint64_t rows, cols, stride;

  bool operator==(const Matrix&) const = default;
};

struct Zeroing {
  uintptr_t address;
  size_t bytes;
  cudaStream_t stream;
};

std::vector<Matrix> described;
std::vector<cudaLaunchConfig_t> launches;
std::vector<Zeroing> zeroings;
// How many products had their columns shared among blocks.
int streamed;

CUresult encode(CUtensorMap*, CUtensorMapDataType type, cuuint32_t rank, void* address,
                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                const cuuint32_t* steps, CUtensorMapInterleave interleave,
                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  REQUIRE(type == CU_TENSOR_MAP_DATA_TYPE_UINT8 && rank == 3 && sizes[2] == 1);
  REQUIRE(reinterpret_cast<uintptr_t>(address) % 16 == 0);
  REQUIRE(strides[0] % 16 == 0 && strides[1] % 16 == 0);
  for (int i = 0; i < 3; ++i) REQUIRE(sizes[i] > 0 && box[i] > 0 && box[i] <= 256 && steps[i] == 1);
  REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE);
  REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_128B && box[0] == 128);
  // This is the one that fills with zeros.
  REQUIRE(fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  described.push_back({address, sizes[1], sizes[0], strides[0]});
  return CUDA_SUCCESS;
}

// The workspace holds the partial sums of some tiles and then their locks, which must be zeroed.
void check_locks(const bora_wgmma_tile& tile, unsigned tiles, unsigned blocks, uintptr_t workspace,
                 size_t workspace_bytes) {
  REQUIRE(zeroings.size() == 1 && zeroings[0].stream == launches[0].stream);
  const size_t offset = zeroings[0].address - workspace, tile_bytes = 4 * tile.rows * tile.channels;
  const size_t shared_tiles = offset / tile_bytes;
  REQUIRE(offset % tile_bytes == 0 && offset + zeroings[0].bytes <= workspace_bytes);
  // Each of two warpgroups has a lock, and the tiles that are left whole make full waves.
  REQUIRE(zeroings[0].bytes >= shared_tiles * 2 * sizeof(int));
  REQUIRE(shared_tiles > 0 && shared_tiles <= tiles && (tiles - shared_tiles) % blocks == 0);
  ++streamed;
}

void check(int tile_index, int channels, int cols, int rows, int multiprocessors) {
  alignas(16) static uint8_t weights[16], activations[16], workspace[16];
  const auto stream = reinterpret_cast<cudaStream_t>(0x100);
  bora_linear layer = {};
  layer.format = BORA_FORMAT_S0, layer.weights = weights;
  layer.padded_channels = channels, layer.padded_cols = cols;
  bora_product_buffers buffers = {};
  buffers.activations = activations;
  const bora_wgmma_tile tile = bora_wgmma_tile_at(tile_index);
  const size_t workspace_bytes = bora_wgmma_workspace_bytes(tile_index, multiprocessors);
  const bool stream_k = std::strstr(tile.name, "streamk") != nullptr;
  REQUIRE(stream_k == (workspace_bytes > 0));
  const auto multiply = [&](void* memory) {
    return bora_wgmma_product(&layer, &buffers, rows, tile_index, multiprocessors, memory, stream);
  };
  described.clear(), launches.clear(), zeroings.clear();
  REQUIRE(multiply(stream_k ? workspace : nullptr) == 0);

  const uint64_t n = channels, k = cols, m = rows;
  REQUIRE((described == std::vector<Matrix>{{weights, n, k, k}, {activations, m, k, k}}));
  REQUIRE(launches.size() == 1 && launches[0].stream == stream);
  REQUIRE(launches[0].dynamicSmemBytes <= kHopperSharedBytes);
  // Whole clusters of two, as many as there is work and room for. Stream-K's blocks wait for each
  // other, so it must not have more than run at once.
  const unsigned pairs = ((channels - 1) / (2 * tile.channels) + 1) * ((rows - 1) / tile.rows + 1);
  const unsigned room = multiprocessors / 2;
  const dim3 grid = launches[0].gridDim;
  REQUIRE(grid.x == 2 && grid.y == (stream_k ? room : std::min(pairs, room)) && grid.z == 1);
  // CUTLASS shares no tile of 8 stages or fewer, nor any when the waves are full.
  if (stream_k && cols > 8 * 128 && pairs % room != 0) {
    check_locks(tile, 2 * pairs, 2 * room, reinterpret_cast<uintptr_t>(workspace), workspace_bytes);
    REQUIRE(multiply(nullptr) != 0 && multiply(workspace + 8) != 0);
  } else {
    REQUIRE(zeroings.empty());
  }

  buffers.activations = activations + 8;
  REQUIRE(multiply(workspace) != 0 && launches.size() == 1);
}

}  // namespace

namespace bora {
bora_status prepare_kernel(const void*, size_t, bool* can_wait) {
  *can_wait = true;
  return cudaSuccess;
}
}  // namespace bora

extern "C" {

// CUTLASS calls this under CUDA 12, and the next under 13.
cudaError_t __wrap_cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                           cudaDriverEntryPointQueryResult* result) {
  REQUIRE(std::strcmp(name, "cuTensorMapEncodeTiled") == 0);
  *function = reinterpret_cast<void*>(encode), *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                                    unsigned long long flags,
                                                    cudaDriverEntryPointQueryResult* result) {
  return __wrap_cudaGetDriverEntryPoint(name, function, flags, result);
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  launches.push_back(*config);
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  REQUIRE(value == 0 && launches.empty());
  zeroings.push_back({reinterpret_cast<uintptr_t>(address), bytes, stream});
  return cudaSuccess;
}

}  // extern "C"

int main() {
  REQUIRE(bora_wgmma_tile_count() > 0);
  for (int tile = 0; tile < bora_wgmma_tile_count(); ++tile) {
    for (const int channels : {16, 304, 1600, 5120, 131072}) {
      for (const int cols : {64, 1600, 32768}) {
        for (const int rows : {1, 65, 257, 640, 1024, 1664, 2048}) {
          // The H100's two models, and a slice of one.
          for (const int multiprocessors : {132, 114, 16}) {
            check(tile, channels, cols, rows, multiprocessors);
          }
        }
      }
    }
  }
  REQUIRE(streamed > 0);
  std::printf(
      "%d wgmma tiles have sound descriptors and grids, and %d stream-K launches zero their "
      "locks\n",
      bora_wgmma_tile_count(), streamed);
}
