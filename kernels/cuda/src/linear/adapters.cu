// A tile's rows are the A operand of both products, and factors go from global memory straight to
// the B operand. A sum does not depend on the order of its terms, so a lane loads consecutive
// values of k, wherever the instruction takes them to lie.
#include "linear/adapters.h"

#include <algorithm>

#include "linear/epilogue.cuh"

namespace bora {
namespace {

constexpr int kWarps = 8, kThreads = kWarps * kWarpSize;
constexpr int kGroupValues = BORA_ADAPTER_TILE_ROWS * BORA_RANK_GROUP;
static_assert(kGroupValues == kThreads);
// A warp shrinks so many columns at a time, and expands to so many octets of channels.
constexpr int kWarpCols = 32, kOctets = 4;
// Expanding launches about so many blocks at most for each multiprocessor. A graph's grid must
// cover a step in which every row has an adapter, and one with few would pay for the idle blocks.
constexpr int kExpandBlocks = 8;

__host__ __device__ __forceinline__ int shrink_splits(const bora_linear& layer) {
  const int splits = ceil_div(layer.padded_cols, 4 * kWarps * kWarpCols);
  return splits < BORA_MAX_SHRINK_SPLITS ? splits : BORA_MAX_SHRINK_SPLITS;
}

__device__ __forceinline__ const uint8_t* slot_memory(const bora_adapted& adapted, int slot) {
  return adapted.slots + (slot - 1) * adapted.slot_bytes;
}

__device__ __forceinline__ bora_update update_of(const bora_adapted& adapted, int slot, int part) {
  return reinterpret_cast<const bora_update*>(
      slot_memory(adapted, slot))[adapted.first_part + part];
}

// A split's values are [2][lane][4]: the results of two mma, which make the operand of one.
__device__ __forceinline__ float* shrunk_group(const bora_adapted& adapted, int tile, int part,
                                               int group) {
  const size_t index = (tile * adapted.parts + part) * adapted.groups + group;
  return adapted.shrunk + index * BORA_MAX_SHRINK_SPLITS * kGroupValues;
}

// The grid is splits by the groups of all parts by tiles.
__global__ void __launch_bounds__(kThreads) shrink_kernel(int padded_cols, bora_adapted adapted) {
  const bora_adapter_tile& tile = adapted.tiles[blockIdx.z];
  const int slot = tile.slot, part = blockIdx.y / adapted.groups;
  const int group = blockIdx.y % adapted.groups;
  if (slot == 0) return;
  if (adapted.product && blockIdx.x + blockIdx.y == 0 &&
      static_cast<int>(threadIdx.x) < tile.count) {
    float& scale = adapted.product_scales[tile.rows[threadIdx.x]];
    scale = __uint_as_float(__float_as_uint(scale) | kAdaptedMark);
  }
  const bora_update update = update_of(adapted, slot, part);
  if (group * BORA_RANK_GROUP >= update.rank) return;

  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int g = lane / 4, t = lane % 4;
  const size_t stride = padded_cols / 8;
  const uint4 *inputs[2], *factors[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    inputs[i] = reinterpret_cast<const uint4*>(adapted.halves) + 2 * stride * tile.rows[g + 8 * i];
    // This leaves lane t with ranks 4t to 4t + 3. Those past the last repeat it, and meet zeros.
    const int rank = min(group * BORA_RANK_GROUP + g / 2 * 4 + 2 * i + g % 2, update.rank - 1);
    factors[i] =
        reinterpret_cast<const uint4*>(slot_memory(adapted, slot) + update.a) + stride * rank;
  }
  float sums[2][4] = {};
#pragma unroll 4
  for (int k = (blockIdx.x * kWarps + warp) * kWarpCols; k < padded_cols;
       k += gridDim.x * kWarps * kWarpCols) {
    const uint4 upper = inputs[0][k / 8 + t], lower = inputs[1][k / 8 + t];
    const uint32_t first[4] = {upper.x, lower.x, upper.y, lower.y};
    const uint32_t second[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 weights = factors[i][k / 8 + t];
      ptx::mma_f16(sums[i], first, weights.x, weights.y);
      ptx::mma_f16(sums[i], second, weights.z, weights.w);
    }
  }

#pragma unroll
  for (int i = 0; i < 2; ++i) {
    shared_memory<float4>()[(2 * warp + i) * kWarpSize + lane] =
        make_float4(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
  }
  __syncthreads();
  float total = 0;
#pragma unroll
  for (int i = 0; i < kWarps; ++i) total += shared_memory<float>()[i * kGroupValues + threadIdx.x];
  shrunk_group(adapted, blockIdx.z, part, group)[blockIdx.x * kGroupValues + threadIdx.x] = total;
}

// A group's shrunk values as an mma's operand, with what undoes the scaling of rows g and g + 8.
struct ShrunkOperand {
  uint32_t halves[4];
  float scales[2];

  __device__ __forceinline__ ShrunkOperand(const float* group, int splits, int lane) {
    float values[2][4] = {};
    for (int split = 0; split < splits; ++split) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float4 v = reinterpret_cast<const float4*>(group)[(2 * split + i) * kWarpSize + lane];
        values[i][0] += v.x, values[i][1] += v.y, values[i][2] += v.z, values[i][3] += v.w;
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // Sums of float16 products that are not zero lie far above this.
      float peak = 0x1p-100f;
#pragma unroll
      for (int i = 0; i < 4; ++i) peak = fmaxf(peak, fabsf(values[i / 2][2 * row + i % 2]));
      peak = fmaxf(peak, __shfl_xor_sync(kFullWarp, peak, 1));
      peak = fmaxf(peak, __shfl_xor_sync(kFullWarp, peak, 2));
      scales[row] = peak * 0x1p-14f;
      const float factor = ptx::reciprocal_approx(scales[row]);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        halves[2 * i + row] =
            pack_halves(values[i][2 * row] * factor, values[i][2 * row + 1] * factor);
      }
    }
  }
};

// A lane's share of its warp's channels: two of each octet, in the tile's rows g and g + 8.
struct Expansion {
  int tile, lane, first_channel;
  int rows[2];
  bool valid[2];
  float values[kOctets][4];

  // Calls visit(octet, index, row, channel) for each of the values that lie in the tile's rows.
  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i) {
      const int row = i % 4 / 2, channel = first_channel + i / 4 * 8 + lane % 4 * 2 + i % 2;
      if (valid[row]) visit(i / 4, i % 4, static_cast<size_t>(rows[row]), channel);
    }
  }

  __device__ __forceinline__ void add_update(const bora_linear& layer, const bora_adapted& adapted,
                                             int slot, int part, int first_row, int end_row) {
    const bora_update update = update_of(adapted, slot, part);
    const auto* factor = reinterpret_cast<const uint2*>(slot_memory(adapted, slot) + update.b);
    const float token_scales[2] = {adapted.token_scales[rows[0]], adapted.token_scales[rows[1]]};
    for (int group = 0; group * BORA_RANK_GROUP < update.rank; ++group) {
      const int rank = group * BORA_RANK_GROUP + lane % 4 * 4;
      uint2 weights[kOctets];
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        const int row = stored_row(layer, first_channel + 8 * i + lane / 4);
        const bool present = row >= first_row && row < end_row && rank < update.rank;
        weights[i] =
            present ? factor[((row - first_row) * update.rank + rank) / 4] : make_uint2(0, 0);
      }
      const ShrunkOperand shrunk(shrunk_group(adapted, tile, part, group), shrink_splits(layer),
                                 lane);
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        float sums[4] = {};
        ptx::mma_f16(sums, shrunk.halves, weights[i].x, weights[i].y);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float scale = shrunk.scales[j / 2] * update.scale * token_scales[j / 2];
          values[i][j] = fmaf(sums[j], scale, values[i][j]);
        }
      }
    }
  }
};

__device__ __forceinline__ void expand_tile(const bora_linear& layer, const bora_adapted& adapted,
                                            void* output, int output_type, int index) {
  const bora_adapter_tile& tile = adapted.tiles[index];
  const int slot = tile.slot, count = tile.count;
  // Read afresh for each tile, or the compiler would keep every address that follows from it.
  const unsigned thread = ptx::thread_index();
  Expansion e = {};
  e.tile = index, e.lane = thread % kWarpSize;
  e.first_channel = (blockIdx.x * kWarps + thread / kWarpSize) * 8 * kOctets;
  if (e.first_channel >= layer.padded_channels) return;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    e.rows[i] = tile.rows[e.lane / 4 + 8 * i], e.valid[i] = e.lane / 4 + 8 * i < count;
  }
  const float* const product = adapted.product ? adapted.product : static_cast<float*>(output);
  const int width = adapted.product ? layer.padded_channels : layer.channels;
  e.for_each([&](int octet, int i, size_t row, int channel) {
    if (channel < width) e.values[octet][i] = product[row * width + channel];
  });

  const bool has_gates = layer.activation == BORA_ACTIVATION_SWIGLU;
#pragma unroll
  for (int part = 0; part < BORA_MAX_ADAPTED_PARTS; ++part) {
    const int first = adapted.part_rows[part], end = adapted.part_rows[part + 1];
    const bool overlaps =
        has_gates || (first < e.first_channel + 8 * kOctets && end > e.first_channel);
    if (part < adapted.parts && overlaps) {
      e.add_update(layer, adapted, slot, part, first, end);
    }
  }

  if (has_gates) {
    return e.for_each([&](int octet, int i, size_t row, int channel) {
      const int column = channel / kUnitChannels * 8 + channel % 8, columns = layer.channels / 2;
      if (octet % 2 != 0 || column >= columns) return;
      const float gate = e.values[octet][i], up = e.values[octet | 1][i];
      store_value(output, output_type, row * columns + column, gated(gate, gate) * up);
    });
  }
  e.for_each([&](int octet, int i, size_t row, int channel) {
    const float value = e.values[octet][i];
    if (channel >= layer.channels) return;
    store_value(output, output_type, row * layer.channels + channel,
                layer.activation == BORA_ACTIVATION_GELU ? gelu(value) : value);
  });
}

// The grid is channels by shares of the tiles, of which those in use come first. Left to itself,
// ptxas spills to fit a third block.
__global__ void __launch_bounds__(kThreads, 2)
    expand_updates_kernel(bora_linear layer, bora_adapted adapted, void* output, int output_type,
                          int tiles) {
#pragma unroll 1
  for (int tile = blockIdx.y; tile < tiles && adapted.tiles[tile].count > 0; tile += gridDim.y) {
    expand_tile(layer, adapted, output, output_type, tile);
  }
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_shrink(const bora_linear* layer, const bora_adapted* adapted, int tiles,
                        bora_stream stream) {
  const dim3 grid(shrink_splits(*layer), adapted->parts * adapted->groups, tiles);
  return launch("shrink", shrink_kernel, {grid, kThreads, kWarps * kGroupValues * sizeof(float)},
                stream, layer->padded_cols, *adapted);
}

bora_status bora_expand_updates(const bora_linear* layer, const bora_adapted* adapted, void* output,
                                int output_type, int tiles, bora_stream stream) {
  const int across = ceil_div(layer->padded_channels, kWarps * 8 * kOctets);
  const dim3 grid(across,
                  std::min(tiles, ceil_div(kExpandBlocks * adapted->multiprocessors, across)));
  return launch("expand_updates", expand_updates_kernel, {grid, kThreads}, stream, *layer, *adapted,
                output, output_type, tiles);
}
