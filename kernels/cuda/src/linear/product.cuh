// The tensor-core product, for all three formats and every tile shape.
//
// Weights are the mma's A operand and activations its B, so that 8 rows fill an instruction. A
// ring of stages in shared memory is filled by cp.async several stages ahead, and the fragments of
// the next mma step are read while this one multiplies.
#pragma once

#include <algorithm>
#include <type_traits>

#include "linear/epilogue.cuh"
#include "linear/tile_copy.cuh"

namespace bora {

// A deeper ring would only take longer to fill.
constexpr int kMaxStages = 8;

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

// What a launch's blocks do. Along the grid's y come whole_tiles tiles of channels that are summed
// whole, and then the other split_tiles, once for each share of split_slabs slabs.
struct Division {
  int stages, whole_tiles, split_tiles, split_slabs;
};

// A warp's place in its block's tile, and the block's in the product.
template <typename Tile>
struct WarpPlace {
  int lane, row, unit, slab;
  int channel_tile, split;
  bool is_split;

  __device__ __forceinline__ explicit WarpPlace(const Division& division) {
    const unsigned thread = ptx::thread_index();
    const unsigned warp = thread / kWarpSize;
    lane = thread % kWarpSize;
    row = warp % Tile::kRowWarps * Tile::kOctets * 8;
    unit = warp / Tile::kRowWarps % Tile::kChannelWarps * Tile::kUnits;
    slab = Tile::kSlabs == 1 ? 0 : warp / Tile::kSlabWarps;
    channel_tile = blockIdx.y;
    is_split = channel_tile >= division.whole_tiles;
    // There are few splits, and a division would take longer than counting them.
#pragma unroll 1
    for (split = 0; channel_tile >= division.whole_tiles + division.split_tiles; ++split) {
      channel_tile -= division.split_tiles;
    }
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
      : rows(layer.weights, layer.padded_channels, slabs, warp.channel_tile * Tile::kChannels,
             first_slab),
        offset(swizzled_offset<Tile::kDepthBytes>(warp.unit * kUnitChannels + warp.lane % 16,
                                                  4 * warp.slab + warp.lane / 16)) {}

  __device__ __forceinline__ void copy(uint8_t* tile, int slabs_left) {
    rows.next(tile, slabs_left);
  }

  __device__ __forceinline__ void prefetch(int stages, int slabs_left) const {
    rows.prefetch(stages, slabs_left);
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
      : codes(layer.weights, layer.padded_channels / kUnitChannels, slabs,
              warp.channel_tile * kTileUnits, first_slab),
        groups(layer.groups, layer.padded_channels / kUnitChannels, slabs,
               warp.channel_tile * kTileUnits, first_slab),
        lane(warp.lane),
        first_index(warp.unit * Tile::kSlabs + warp.slab) {}

  __device__ __forceinline__ void copy(uint8_t* tile, int slabs_left) {
    codes.next(tile, slabs_left);
    groups.next(tile + CodeCopy::kBytes, slabs_left);
  }

  __device__ __forceinline__ void prefetch(int stages, int slabs_left) const {
    codes.prefetch(stages, slabs_left);
    groups.prefetch(stages, slabs_left);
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
  // The epilogue takes so many at a time, or their addresses would not fit the registers.
  static constexpr int kBatchTokens = kLaneTokens <= 16      ? kLaneTokens
                                      : kLaneTokens % 8 == 0 ? 8
                                                             : kLaneTokens / 2;
  using Outputs = LaneOutputs<kLaneTokens, Tile::kUnits>;

  static constexpr int kStageBytes = Activations<Tile>::kBytes + Weights::kBytes;
  // The ring has as many stages as fit a multiprocessor of sm_89, sm_80 or sm_90, which keeps 1 kB
  // for each block. It is chosen at launch, since one card runs code compiled for another.
  static constexpr int stages_in(int kilobytes) {
    return std::min((kilobytes / Tile::kResidentBlocks - 1) * 1024 / kStageBytes, kMaxStages);
  }
  static constexpr int kFewStages = stages_in(100), kMoreStages = stages_in(164),
                       kMostStages = stages_in(228);
  static_assert(kFewStages >= 3 && kStageBytes % 128 == 0);

  // With so many sums, the copies' addresses fit only where a spent step's fragments were.
  static constexpr bool kCopiesLate = Tile::kUnits * Tile::kOctets > 32;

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
    const bool corrects = kFormat == BORA_FORMAT_Q4 && warp.split == 0 && warp.slab == 0;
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

  // A block's share of K's slabs: all of them, or one split's run of whole stages.
  struct Share {
    int slabs, first, count;

    __device__ __forceinline__ Share(const bora_linear& layer, const Division& division,
                                     const WarpPlace<Tile>& warp)
        : slabs(row_bytes(layer) / kSlabBytes),
          first(warp.split * division.split_slabs),
          count(warp.is_split ? min(division.split_slabs, slabs - first) : slabs) {}
  };

  static __device__ __forceinline__ void accumulate(Sums& sums, const bora_linear& layer,
                                                    const bora_product_buffers& buffers, int tokens,
                                                    const Division& division,
                                                    const WarpPlace<Tile>& warp) {
    const Share share(layer, division, warp);
    Activations<Tile> activations(buffers.activations, tokens * kRowsPerToken, share.slabs,
                                  share.first, warp);
    Weights weights(layer, share.slabs, share.first, warp);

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

#pragma unroll 1
    for (int i = 0; i < division.stages - 1; ++i)
      copy_stage(i * kStageBytes, share.count - i * Tile::kSlabs);
    start(sums, buffers, tokens, warp);

    // A stage's second step multiplies after the next stage's barrier, to cover the first reads
    // from that stage. The barrier opens the loop because the compiler moves nothing across its
    // ends.
    Fragments first, second = {};
    const auto go_round = [&](auto stages) {
      constexpr int kStages = decltype(stages)::value;
      int current = 0, spent = (kStages - 1) * kStageBytes;
#pragma unroll 1
      for (int slabs_left = share.count; slabs_left > 0; slabs_left -= Tile::kSlabs) {
        ptx::cp_async_wait<kStages - 2>();
        __syncthreads();
        if constexpr (kFormat == BORA_FORMAT_Q4) weights.catch_up(second.weights);
        read_step(first, current, 0);
        if constexpr (kCopiesLate) multiply(sums, second);
        copy_stage(spent, slabs_left - (kStages - 1) * Tile::kSlabs);
        if constexpr (!kCopiesLate) multiply(sums, second);
        read_step(second, current, 1);
        multiply(sums, first);
        spent = current;
        current = current == (kStages - 1) * kStageBytes ? 0 : current + kStageBytes;
      }
    };
    // The wait takes only a constant and cannot be predicated, so each depth has its own loop.
    if (division.stages == kFewStages) {
      go_round(std::integral_constant<int, kFewStages>());
    } else if (kMoreStages == kMostStages || division.stages == kMoreStages) {
      go_round(std::integral_constant<int, kMoreStages>());
    } else {
      go_round(std::integral_constant<int, kMostStages>());
    }
    if constexpr (kFormat == BORA_FORMAT_Q4) weights.catch_up(second.weights);
    multiply(sums, second);
    ptx::cp_async_wait<0>();
  }

  // Adds the sums of the other slabs' warps to those of slab 0's, in a fixed order.
  static __device__ __forceinline__ void merge_slabs(Sums& sums, const WarpPlace<Tile>& warp) {
    constexpr int kSlabThreads = Tile::kSlabWarps * kWarpSize;
    constexpr int kLaneSums = Tile::kUnits * Tile::kOctets * 4;
    static_assert(Tile::kThreads * kLaneSums * sizeof(Sum) <= kFewStages * kStageBytes);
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
    lane.first_unit = warp.channel_tile * (Tile::kChannels / kUnitChannels) + warp.unit;
    lane.g = warp.lane / 4;
#pragma unroll
    for (int token = 0; token < kLaneTokens; ++token) {
      const int row = token * kRowsPerToken;
      lane.tokens[token] = row_of(warp, row / 2, row % 2) / kRowsPerToken;
    }
  }

  static __device__ __forceinline__ void run(const bora_linear& layer,
                                             const bora_product_buffers& buffers, int tokens,
                                             const Division& division) {
    // A narrow tile's block is short-lived, and has the registers to fetch its scales meanwhile.
    constexpr bool kLoadsScalesFirst = Tile::kSlabs > 1;
    WarpPlace<Tile> warp(division);
#if __CUDA_ARCH__ >= 900
    // Memory would be idle while the input is quantized.
    if constexpr (Tile::kSlabs > 1) {
      const Share share(layer, division, warp);
      Weights(layer, share.slabs, share.first, warp).prefetch(division.stages, share.count);
    }
#endif
    ptx::follow_previous_kernel();
    Outputs lane = {};
    if constexpr (kLoadsScalesFirst) {
      place(lane, warp);
      lane.load_scales(layer, buffers, tokens);
    }
    Sums sums;
    accumulate(sums, layer, buffers, tokens, division, warp);
    if constexpr (Tile::kSlabs > 1) merge_slabs(sums, warp);
    if (warp.slab != 0) return;

    if constexpr (!kLoadsScalesFirst) {
      // The main loop had no register to keep this in.
      warp = WarpPlace<Tile>(division);
      place(lane, warp);
      if (!warp.is_split) lane.load_scales(layer, buffers, tokens);
    }
#pragma unroll
    for (int first = 0; first < kLaneTokens; first += kBatchTokens) {
      Sum by_token[kBatchTokens][2 * Tile::kUnits];
#pragma unroll
      for (int j = 0; j < kBatchTokens; ++j) {
        const int token = first + j;
#pragma unroll
        for (int i = 0; i < 2 * Tile::kUnits; ++i) {
          const Sum* pair = &sums[i / 2][token * kRowsPerToken / 2][2 * (i % 2)];
          by_token[j][i] = kRowsPerToken == 2 ? pair[0] + pair[1] : pair[token % 2];
        }
      }
      const auto batch = lane.template some<kBatchTokens>(first);
      if (warp.is_split) {
        write_sums(layer, buffers, tokens, warp.split, division.whole_tiles * Tile::kChannels,
                   batch, by_token);
      } else {
        write_output(layer, buffers, tokens, batch, by_token);
      }
    }
  }
};

// The grid is (tiles of rows, Division's tiles of channels). Blocks start in that order, so those
// that share weights run together and all but one find them in the L2 cache, and the short blocks
// of split tiles make the last wave.
template <int kFormat, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidentBlocks)
    product_kernel(bora_linear layer, bora_product_buffers buffers, int tokens, Division division) {
  Product<kFormat, Tile>::run(layer, buffers, tokens, division);
}

}  // namespace bora
