// Moving weights between layouts: from the stored one to the device's, and from q4's to s0's.
#include "linear/layout.cuh"

namespace bora {
namespace {

constexpr int kThreads = 256;

__global__ void repack_terms_kernel(bora_linear layer, const float* row_scale, const float* bias) {
  const int device_row = blockIdx.x * kThreads + threadIdx.x;
  if (device_row >= layer.padded_channels) return;
  const int row = max(stored_row(layer, device_row), 0);
  layer.channel_terms[2 * device_row] = row_scale ? row_scale[row] : 1.0f;
  layer.channel_terms[2 * device_row + 1] = bias ? bias[row] : 0.0f;
}

// The grid is (device rows, 16-byte chunks).
__global__ void repack_rows_kernel(bora_linear layer, bora_matrix matrix) {
  const size_t chunks = row_bytes(layer) / 16, chunk = blockIdx.y * kThreads + threadIdx.x;
  if (chunk >= chunks) return;
  const int row = stored_row(layer, blockIdx.x);
  uint4 bytes = make_uint4(0, 0, 0, 0);
  if (row >= 0) bytes = reinterpret_cast<const uint4*>(matrix.values)[row * chunks + chunk];
  reinterpret_cast<uint4*>(layer.weights)[blockIdx.x * chunks + chunk] = bytes;
}

// Moves nibble i of a 16-bit value to the low nibble of byte i.
__device__ __forceinline__ uint32_t spread_nibbles(uint32_t nibbles) {
  nibbles = (nibbles | nibbles << 8) & 0x00ff00ff;
  return (nibbles | nibbles << 4) & 0x0f0f0f0f;
}

// The number in the stored matrix of the group that makes a lane's word of codes, or -1 for
// padding.
__device__ __forceinline__ int64_t stored_group(const bora_linear& layer, int unit, int slab, int g,
                                                int word) {
  const int64_t row = stored_row(layer, unit * kUnitChannels + 8 * (word % 2) + g);
  return row < 0 ? -1 : row * (layer.padded_cols / kStepBytes) + 2 * slab + word / 2;
}

// The grid is (units, slabs), and a warp makes one unit's slab. Padding rows are zero.
__global__ void repack_q4_kernel(bora_linear layer, bora_matrix matrix) {
  const int slabs = layer.padded_cols / kSlabBytes, unit = blockIdx.x;
  const int slab = (blockIdx.y * kThreads + threadIdx.x) / kWarpSize;
  if (slab >= slabs) return;
  const int lane = threadIdx.x % kWarpSize, g = lane / 4, t = lane % 4;
  uint32_t codes[4] = {}, offsets = kByteSigns, steps = 0;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const int64_t group = stored_group(layer, unit, slab, g, word);
    if (group < 0) continue;
    const uint16_t* quads = reinterpret_cast<const uint16_t*>(matrix.values) + 8 * group;
    codes[word] = spread_nibbles(quads[t]) | spread_nibbles(quads[4 + t]) << 4;
    offsets ^= (matrix.offsets[group] & 0xffu) << 8 * word;
    steps |= (matrix.steps[group / 2] >> group % 2 * 4 & 15u) << 8 * word;
  }
  steps |= __shfl_xor_sync(kFullWarp, steps, 4) << 4;

  const size_t index = static_cast<size_t>(unit) * slabs + slab;
  auto* const words = reinterpret_cast<uint32_t*>(layer.groups + index * kSlabGroupBytes);
  reinterpret_cast<uint4*>(layer.weights + index * kSlabCodeBytes)[lane] =
      make_uint4(codes[0], codes[1], codes[2], codes[3]);
  if (lane % 4 == 0) words[g] = offsets;
  if (lane % 8 == 0) words[kOffsetWords + g / 2] = steps;
}

// The grid is (slabs, units), and a warp expands one unit's slab. A lane writes 16 bytes to each of
// rows g and g + 8, so that its quad fills whole sectors.
__global__ void __launch_bounds__(kThreads) expand_q4_kernel(bora_linear layer, uint8_t* expanded) {
  const size_t slabs = layer.padded_cols / kSlabBytes;
  const size_t slab = (blockIdx.x * kThreads + threadIdx.x) / kWarpSize;
  if (slab >= slabs) return;
  const int g = threadIdx.x % kWarpSize / 4, chunk = threadIdx.x % 4;
  uint32_t words[2][4];
#pragma unroll
  for (int t = 0; t < 4; ++t) {
    PackedSlab packed;
    packed.load(layer.weights, layer.groups, blockIdx.y * slabs + slab, 4 * g + t);
    uint32_t a[4];
    packed.expand(a, chunk / 2);
    words[0][t] = (chunk % 2 ? a[2] : a[0]) ^ kByteSigns;
    words[1][t] = (chunk % 2 ? a[3] : a[1]) ^ kByteSigns;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const size_t row = blockIdx.y * kUnitChannels + 8 * half + g;
    reinterpret_cast<uint4*>(expanded)[4 * (row * slabs + slab) + chunk] =
        make_uint4(words[half][0], words[half][1], words[half][2], words[half][3]);
  }
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_repack(const bora_linear* layer, const bora_matrix* matrix, const float* bias,
                        bora_stream stream) {
  const dim3 terms_grid(ceil_div(layer->padded_channels, kThreads));
  BORA_TRY(launch("repack_terms", repack_terms_kernel, {terms_grid, dim3(kThreads), 0}, stream,
                  *layer, matrix->row_scale, bias));
  if (layer->format == BORA_FORMAT_Q4) {
    const dim3 grid(layer->padded_channels / kUnitChannels,
                    ceil_div(layer->padded_cols / kSlabBytes * kWarpSize, kThreads));
    return launch("repack_q4", repack_q4_kernel, {grid, dim3(kThreads), 0}, stream, *layer,
                  *matrix);
  }
  const dim3 grid(layer->padded_channels, ceil_div(row_bytes(*layer) / 16, kThreads));
  return launch("repack_rows", repack_rows_kernel, {grid, dim3(kThreads), 0}, stream, *layer,
                *matrix);
}

bora_status bora_expand_q4(const bora_linear* layer, uint8_t* expanded, bora_stream stream) {
  const dim3 grid(ceil_div(layer->padded_cols / kSlabBytes * kWarpSize, kThreads),
                  layer->padded_channels / kUnitChannels);
  return launch("expand_q4", expand_q4_kernel, {grid, dim3(kThreads), 0}, stream, *layer, expanded);
}
