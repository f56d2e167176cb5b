// The tensor-core product, for all three formats and every tile shape.
//
// Weights are the mma's A operand and activations its B, so that 8 rows fill an instruction. A
// ring of stages in shared memory is filled by cp.async several stages ahead, and the fragments of
// the next mma step are read while this one multiplies.
#pragma once

#include <type_traits>

#include "linear/epilogue.cuh"
#include "linear/tile_copy.cuh"

namespace bora {

// A block multiplies kRows rows of activations by kChannels channels. Its warps form a grid over
// rows, channels and the kSlabs slabs of a stage.
template <int kRows_, int kChannels_, int kSlabs_, int kRowWarps_, int kChannelWarps_,
          int kResidentBlocks_>
struct TileShape {
  static constexpr int kRows = kRows_, kChannels = kChannels_, kSlabs = kSlabs_;
  static constexpr int kRowWarps = kRowWarps_, kChannelWarps = kChannelWarps_;
  // How many blocks must fit the smallest multiprocessor, sm_89's.
  static constexpr int kResidentBlocks = kResidentBlocks_;

  static constexpr int kSlabWarps = kRowWarps * kChannelWarps;
  static constexpr int kThreads = kSlabs * kSlabWarps * kWarpSize;
  static constexpr int kDepthBytes = kSlabs * kSlabBytes;
  // A warp's share: groups of 8 rows by units of 16 channels.
  static constexpr int kOctets = kRows / kRowWarps / 8;
  static constexpr int kUnits = kChannels / kChannelWarps / kUnitChannels;
};

// A warp's place in its block's tile.
template <typename Tile>
struct WarpPlace {
  int lane, row, unit, slab;

  __device__ __forceinline__ WarpPlace() {
    const unsigned warp = threadIdx.x / kWarpSize;
    lane = threadIdx.x % kWarpSize;
    row = warp % Tile::kRowWarps * Tile::kOctets * 8;
    unit = warp / Tile::kRowWarps % Tile::kChannelWarps * Tile::kUnits;
    slab = Tile::kSlabs == 1 ? 0 : warp / Tile::kSlabWarps;
  }
};

// Each operand below streams its tile into a stage (copy) and reads a warp's share of one mma step
// back (read). In a swizzled tile, the second step lies at the first's offset with one bit flipped.

template <typename Tile>
struct Activations {
  using Copy = TileCopy<Tile::kRows, Tile::kSlabs, kSlabBytes, Tile::kThreads, true>;
  static constexpr int kBytes = Copy::kBytes;
  // Octet j has registers 2j and 2j + 1.
  using Fragments = uint32_t[2 * Tile::kOctets];

  Copy copy;
  int offset;

  __device__ __forceinline__ Activations(const void* matrix, int rows, int slabs, int first_slab,
                                         const WarpPlace<Tile>& warp)
      : copy(matrix, rows, slabs, blockIdx.x * Tile::kRows, first_slab),
        offset(swizzled_offset<Tile::kDepthBytes>(warp.row + warp.lane % 8 + warp.lane / 16 * 8,
                                                  4 * warp.slab + warp.lane / 8 % 2)) {}

  __device__ __forceinline__ void read(Fragments& fragments, const uint8_t* tile, int step) const {
    const uint8_t* row = tile + (offset ^ step * kStepBytes);
    if constexpr (Tile::kOctets == 1) {
      ptx::ldmatrix_x2(fragments, row);
    } else {
      static_assert(Tile::kOctets % 2 == 0);
#pragma unroll
      for (int pair = 0; pair < Tile::kOctets / 2; ++pair) {
        uint32_t loaded[4];
        ptx::ldmatrix_x4(loaded, row + pair * 16 * Tile::kDepthBytes);
#pragma unroll
        for (int i = 0; i < 4; ++i) fragments[4 * pair + i] = loaded[i];
      }
    }
  }
};

// The weights of none and s0.
template <typename Tile>
struct PlainWeights {
  using Copy = TileCopy<Tile::kChannels, Tile::kSlabs, kSlabBytes, Tile::kThreads, true>;
  static constexpr int kBytes = Copy::kBytes;

  Copy rows;
  int offset;

  __device__ __forceinline__ PlainWeights(const bora_linear& layer, int slabs, int first_slab,
                                          const WarpPlace<Tile>& warp)
      : rows(layer.weights, layer.padded_channels, slabs, blockIdx.y * Tile::kChannels, first_slab),
        offset(swizzled_offset<Tile::kDepthBytes>(warp.unit * kUnitChannels + warp.lane % 16,
                                                  4 * warp.slab + warp.lane / 16)) {}

  __device__ __forceinline__ void copy(uint8_t* tile, int slabs_left) {
    rows.next(tile, slabs_left);
  }

  __device__ __forceinline__ void read(uint32_t (&fragment)[4], const uint8_t* tile, int unit,
                                       int step) const {
    const int unit_offset = unit * kUnitChannels * Tile::kDepthBytes;
    ptx::ldmatrix_x4(fragment, tile + (offset ^ step * kStepBytes) + unit_offset);
  }
};

// The weights of q4. Step 0 reads the whole slab, and each step expands its half in registers.
template <typename Tile>
struct PackedWeights {
  static constexpr int kTileUnits = Tile::kChannels / kUnitChannels;
  using CodeCopy = TileCopy<kTileUnits, Tile::kSlabs, kSlabCodeBytes, Tile::kThreads, false>;
  using GroupCopy = TileCopy<kTileUnits, Tile::kSlabs, kSlabGroupBytes, Tile::kThreads, false>;
  static constexpr int kBytes = CodeCopy::kBytes + GroupCopy::kBytes;

  CodeCopy codes;
  GroupCopy groups;
  int lane, first_index;
  PackedSlab packed[Tile::kUnits] = {};

  __device__ __forceinline__ PackedWeights(const bora_linear& layer, int slabs, int first_slab,
                                           const WarpPlace<Tile>& warp)
      : codes(layer.weights, layer.padded_channels / kUnitChannels, slabs, blockIdx.y * kTileUnits,
              first_slab),
        groups(layer.groups, layer.padded_channels / kUnitChannels, slabs, blockIdx.y * kTileUnits,
               first_slab),
        lane(warp.lane),
        first_index(warp.unit * Tile::kSlabs + warp.slab) {}

  __device__ __forceinline__ void copy(uint8_t* tile, int slabs_left) {
    codes.next(tile, slabs_left);
    groups.next(tile + CodeCopy::kBytes, slabs_left);
  }

  __device__ __forceinline__ void read(uint32_t (&fragment)[4], const uint8_t* tile, int unit,
                                       int step) {
    if (step == 0) {
      packed[unit].load(tile, tile + CodeCopy::kBytes, first_index + unit * Tile::kSlabs, lane);
    }
    if (step == 0 || unit == 0) packed[unit].expand(fragment, step);
  }

  // Step 1 of the other units expands only in the next iteration. Otherwise the compiler leaves all
  // that work to the loop's end, where there are no mma instructions to hide it behind.
  __device__ __forceinline__ void catch_up(uint32_t (&fragments)[Tile::kUnits][4]) const {
#pragma unroll
    for (int unit = 1; unit < Tile::kUnits; ++unit) packed[unit].expand(fragments[unit], 1);
  }
};

template <int kFormat, typename Tile>
struct Product {
  using Sum = std::conditional_t<kFormat == BORA_FORMAT_NONE, float, int32_t>;
  using Sums = Sum[Tile::kUnits][Tile::kOctets][4];
  using Weights =
      std::conditional_t<kFormat == BORA_FORMAT_Q4, PackedWeights<Tile>, PlainWeights<Tile>>;

  // Under none a token is two rows, its high and its low halves, which meet again in one lane.
  static constexpr int kRowsPerToken = kFormat == BORA_FORMAT_NONE ? 2 : 1;
  static constexpr int kLaneTokens = 2 * Tile::kOctets / kRowsPerToken;
  using Outputs = LaneOutputs<kLaneTokens, Tile::kUnits>;

  // As many stages as fit sm_89, which has 100 kB and keeps 1 kB of it for each block.
  static constexpr int kStageBytes = Activations<Tile>::kBytes + Weights::kBytes;
  static constexpr int kStages = (100 / Tile::kResidentBlocks - 1) * 1024 / kStageBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kStages >= 3 && kStageBytes % 128 == 0);

  struct Fragments {
    uint32_t weights[Tile::kUnits][4];
    typename Activations<Tile>::Fragments activations;
  };

  static __device__ __forceinline__ void multiply(Sums& sums, const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < Tile::kUnits; ++i) {
#pragma unroll
      for (int j = 0; j < Tile::kOctets; ++j) {
        const uint32_t b0 = fragments.activations[2 * j], b1 = fragments.activations[2 * j + 1];
        if constexpr (kFormat == BORA_FORMAT_Q4) {
          ptx::mma_u8_s8(sums[i][j], fragments.weights[i], b0, b1);
        } else if constexpr (kFormat == BORA_FORMAT_S0) {
          ptx::mma_s8(sums[i][j], fragments.weights[i], b0, b1);
        } else {
          ptx::mma_f16(sums[i][j], fragments.weights[i], b0, b1);
        }
      }
    }
  }

  // The row of activations whose sums a lane holds in [j][e] and [j][e + 2].
  static __device__ __forceinline__ int row_of(const WarpPlace<Tile>& warp, int j, int e) {
    return blockIdx.x * Tile::kRows + warp.row + 8 * j + 2 * (warp.lane % 4) + e;
  }

  // q4 multiplies weights that are 128 too large, so one of a token's sums starts that much lower.
  static __device__ __forceinline__ void start(Sums& sums, const bora_product_buffers& buffers,
                                               int tokens, const WarpPlace<Tile>& warp) {
    const bool corrects = kFormat == BORA_FORMAT_Q4 && blockIdx.z == 0 && warp.slab == 0;
#pragma unroll
    for (int j = 0; j < 2 * Tile::kOctets; ++j) {
      const int token = row_of(warp, j / 2, j % 2);
      const Sum first = corrects && token < tokens ? -128 * __ldg(&buffers.token_sums[token]) : 0;
#pragma unroll
      for (int i = 0; i < Tile::kUnits; ++i) {
        sums[i][j / 2][j % 2] = sums[i][j / 2][j % 2 + 2] = first;
      }
    }
  }

  // Sums this block's share of K: one of gridDim.z runs of whole stages.
  static __device__ __forceinline__ void accumulate(Sums& sums, const bora_linear& layer,
                                                    const bora_product_buffers& buffers, int tokens,
                                                    int split_slabs, const WarpPlace<Tile>& warp) {
    const int slabs = row_bytes(layer) / kSlabBytes;
    const int first_slab = blockIdx.z * split_slabs;
    const int own_slabs = min(split_slabs, slabs - first_slab);
    Activations<Tile> activations(buffers.activations, tokens * kRowsPerToken, slabs, first_slab,
                                  warp);
    Weights weights(layer, slabs, first_slab, warp);

    uint8_t* const ring = shared_memory<uint8_t>();
    const auto copy_stage = [&](int stage, int slabs_left) {
      weights.copy(ring + stage + Activations<Tile>::kBytes, slabs_left);
      activations.copy.next(ring + stage, slabs_left);
      ptx::cp_async_commit();
    };
    const auto read_step = [&](Fragments& fragments, int stage, int step) {
#pragma unroll
      for (int i = 0; i < Tile::kUnits; ++i) {
        weights.read(fragments.weights[i], ring + stage + Activations<Tile>::kBytes, i, step);
      }
      activations.read(fragments.activations, ring + stage, step);
    };

#pragma unroll
    for (int i = 0; i < kStages - 1; ++i) copy_stage(i * kStageBytes, own_slabs - i * Tile::kSlabs);
    start(sums, buffers, tokens, warp);

    // A stage's second step multiplies after the next stage's barrier, to cover the first reads
    // from that stage. The barrier opens the loop because the compiler moves nothing across its
    // ends.
    Fragments first, second = {};
    int current = 0, spent = (kStages - 1) * kStageBytes;
#pragma unroll 1
    for (int slabs_left = own_slabs; slabs_left > 0; slabs_left -= Tile::kSlabs) {
      ptx::cp_async_wait<kStages - 2>();
      __syncthreads();
      if constexpr (kFormat == BORA_FORMAT_Q4) weights.catch_up(second.weights);
      read_step(first, current, 0);
      copy_stage(spent, slabs_left - (kStages - 1) * Tile::kSlabs);
      multiply(sums, second);
      read_step(second, current, 1);
      multiply(sums, first);
      spent = current;
      current = current + kStageBytes == kSharedBytes ? 0 : current + kStageBytes;
    }
    if constexpr (kFormat == BORA_FORMAT_Q4) weights.catch_up(second.weights);
    multiply(sums, second);
    ptx::cp_async_wait<0>();
  }

  // Adds the sums of the other slabs' warps to those of slab 0's, in a fixed order.
  static __device__ __forceinline__ void merge_slabs(Sums& sums, const WarpPlace<Tile>& warp) {
    constexpr int kSlabThreads = Tile::kSlabWarps * kWarpSize;
    constexpr int kLaneSums = Tile::kUnits * Tile::kOctets * 4;
    static_assert(Tile::kThreads * kLaneSums * sizeof(Sum) <= kSharedBytes);
    Sum* const exchange = shared_memory<Sum>() + threadIdx.x;
    const auto sum_at = [&](int i) -> Sum& {
      return sums[i / 4 / Tile::kOctets][i / 4 % Tile::kOctets][i % 4];
    };
    __syncthreads();
    if (warp.slab != 0) {
#pragma unroll
      for (int i = 0; i < kLaneSums; ++i) exchange[i * Tile::kThreads] = sum_at(i);
    }
    __syncthreads();
    if (warp.slab != 0) return;
#pragma unroll
    for (int i = 0; i < kLaneSums; ++i) {
#pragma unroll
      for (int slab = 1; slab < Tile::kSlabs; ++slab) {
        sum_at(i) += exchange[i * Tile::kThreads + slab * kSlabThreads];
      }
    }
  }

  static __device__ __forceinline__ void place(Outputs& lane, const WarpPlace<Tile>& warp) {
    lane.first_unit = blockIdx.y * (Tile::kChannels / kUnitChannels) + warp.unit;
    lane.g = warp.lane / 4;
#pragma unroll
    for (int token = 0; token < kLaneTokens; ++token) {
      const int row = token * kRowsPerToken;
      lane.tokens[token] = row_of(warp, row / 2, row % 2) / kRowsPerToken;
    }
  }

  static __device__ __forceinline__ void run(const bora_linear& layer,
                                             const bora_product_buffers& buffers, int tokens,
                                             int split_slabs) {
    // A narrow tile's block is short-lived, and has the registers to fetch its scales meanwhile.
    constexpr bool kLoadsScalesFirst = Tile::kSlabs > 1;
    const WarpPlace<Tile> warp;
    Outputs lane;
    place(lane, warp);
    if constexpr (kLoadsScalesFirst) lane.load_scales(layer, buffers, tokens);
    Sums sums;
    accumulate(sums, layer, buffers, tokens, split_slabs, warp);
    if constexpr (Tile::kSlabs > 1) merge_slabs(sums, warp);
    if (warp.slab != 0) return;

    Sum by_token[kLaneTokens][2 * Tile::kUnits];
#pragma unroll
    for (int token = 0; token < kLaneTokens; ++token) {
#pragma unroll
      for (int i = 0; i < 2 * Tile::kUnits; ++i) {
        const Sum* pair = &sums[i / 2][token * kRowsPerToken / 2][2 * (i % 2)];
        by_token[token][i] = kRowsPerToken == 2 ? pair[0] + pair[1] : pair[token % 2];
      }
    }
    if (gridDim.z > 1) return write_sums(layer, buffers, tokens, blockIdx.z, lane, by_token);
    if constexpr (!kLoadsScalesFirst) lane.load_scales(layer, buffers, tokens);
    write_output(layer, buffers, tokens, lane, by_token);
  }
};

// The grid is (tiles of rows, tiles of channels, splits of K). Blocks start in that order, so those
// that share weights run together and all but one find them in the L2 cache.
template <int kFormat, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidentBlocks)
    product_kernel(bora_linear layer, bora_product_buffers buffers, int tokens, int split_slabs) {
  Product<kFormat, Tile>::run(layer, buffers, tokens, split_slabs);
}

}  // namespace bora
