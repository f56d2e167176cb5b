// CUTLASS's persistent, warp-specialized int8 kernel, ending in our epilogue.
//
// As in linear/product.cuh, weights are the A operand and activations B. So CUTLASS's M counts
// channels and its N tokens, and a lane holds channels g and g + 8 of a unit, as the epilogue
// needs. The copy engine reads zeros past the end of either matrix, so only the epilogue tests
// bounds.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <type_traits>

// CuTe asks the driver for its version directly, which would keep the binary from starting where
// there is no libcuda. The runtime gives the same number.
#define cuDriverGetVersion(version) static_cast<CUresult>(cudaDriverGetVersion(version))

// For tiles of 160 rows.
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED

// clang-format off: CUTLASS's headers do not include all that they use.
#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/detail.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
// clang-format on

#include "linear/epilogue.cuh"

namespace bora::hopper {

// Where a thread's sums lie in a tile. Each warp of a warpgroup has one unit of every 64 channels,
// and the warpgroups that share a tile take such slices in turn.
template <int kThreads>
struct SumPlace {
  static constexpr int kSliceUnits = kThreads / kWarpSize;

  __host__ __device__ static constexpr int unit(int thread, int slice) {
    return slice * kSliceUnits + thread / kWarpSize;
  }
  __host__ __device__ static constexpr int g(int thread) { return thread % kWarpSize / 4; }
  // The thread's j-th token.
  __host__ __device__ static constexpr int token(int thread, int j) {
    return 8 * (j / 2) + 2 * (thread % 4) + j % 2;
  }
  // The register of a slice that holds the j-th token's sum for channel g + 8 * half.
  __host__ __device__ static constexpr int index(int j, int half) {
    return 4 * (j / 2) + 2 * half + j % 2;
  }
};

// Compares SumPlace with CuTe's own partition of a tile. Both are a thread's part plus a register's
// part, so it is enough to vary each alone.
template <typename TiledMma, int kChannels, int kRows>
constexpr bool places_match_cute() {
  using namespace cute;
  constexpr int kThreads = size(TiledMma{});
  using Place = SumPlace<kThreads>;
  using Tile = Layout<Shape<Int<kChannels>, Int<kRows>>>;
  // (thread, (register, slice, 0)) to channel + kChannels * token.
  using Partition = decltype(TiledMma{}.thrfrg_C(Tile{}));
  static_assert(size<1, 0>(Partition{}) == kRows / 2 && size<1, 1, 1>(Partition{}) == 1);
  const auto matches = [](int thread, int slice, int j, int half) {
    const int channel = kUnitChannels * Place::unit(thread, slice) + Place::g(thread) + 8 * half;
    return Partition{}(thread, make_coord(Place::index(j, half), slice)) ==
           channel + kChannels * Place::token(thread, j);
  };
  bool all = true;
  for (int thread = 0; thread < kThreads; ++thread) all &= matches(thread, 0, 0, 0);
  for (int slice = 0; slice < size<1, 1, 0>(Partition{}); ++slice) {
    for (int j = 0; j < kRows / 4; ++j) all &= matches(0, slice, j, 0) && matches(0, slice, j, 1);
  }
  return all;
}

// The 128-byte swizzle repeats every 8 rows, and NVIDIA asks that a tile start where it does.
constexpr int kSwizzleAlignment = 1024;

// What CUTLASS calls a collective epilogue. The names of its members are CUTLASS's.
template <int kChannels, int kRows>
struct Epilogue {
  struct Arguments {
    bora_linear layer;
    bora_product_buffers buffers;
  };
  using Params = Arguments;
  // The epilogue uses no shared memory. CUTLASS puts this just before the tiles, which it aligns
  // only to 128 bytes itself.
  struct alignas(kSwizzleAlignment) SharedStorage {};
  using ElementC = void;
  using ElementD = void;
  using StrideC = cute::Stride<cute::_0, cute::_0, cute::_0>;
  using StrideD = StrideC;

  template <typename Problem>
  static Params to_underlying_arguments(const Problem&, const Arguments& arguments, void*) {
    return arguments;
  }
  template <typename Problem>
  static size_t get_workspace_size(const Problem&, const Arguments&) {
    return 0;
  }
  template <typename... Unused>
  static cutlass::Status initialize_workspace(const Unused&...) {
    return cutlass::Status::kSuccess;
  }
  template <typename Problem>
  static bool can_implement(const Problem&, const Arguments&) {
    return true;
  }

  const Params& params;

  __device__ __forceinline__ Epilogue(const Params& params) : params(params) {}

  template <typename Problem, typename Tile, typename Coord, typename Sums, typename TiledMma,
            typename Residue>
  __device__ __forceinline__ void operator()(Problem problem, Tile, Coord tile, const Sums& sums,
                                             TiledMma, Residue, int thread, char*) const {
    using Place = SumPlace<cute::size(TiledMma{})>;
    const bora_linear& layer = params.layer;
    const int rows = cute::get<1>(problem), type = params.buffers.output_type;
    const int first_channel = cute::get<0>(tile) * kChannels,
              first_token = cute::get<1>(tile) * kRows;
    const auto finish_as = [&](auto form) {
      finish<decltype(form), Place>(sums, rows, first_channel, first_token, thread);
    };
    // The card is limited by power, so even an epilogue that runs beside the products slows them.
    // Most tiles are of a few kinds, whose code needs no tests.
    const bool plain = !params.buffers.bare && first_channel + kChannels <= layer.channels &&
                       first_token + kRows <= rows;
    if (plain && layer.accumulate) {
      finish_as(PlainOutput<BORA_ACTIVATION_IDENTITY, kF32, true>());
    } else if (plain && layer.activation == BORA_ACTIVATION_SWIGLU && type == kBF16) {
      finish_as(PlainOutput<BORA_ACTIVATION_SWIGLU, kBF16>());
    } else if (plain && layer.activation == BORA_ACTIVATION_IDENTITY && type == kF16) {
      finish_as(PlainOutput<BORA_ACTIVATION_IDENTITY, kF16>());
    } else {
      finish_as(AnyOutput());
    }
  }

 private:
  template <typename Form, typename Place, typename Sums>
  __device__ __forceinline__ void finish(const Sums& sums, int rows, int first_channel,
                                         int first_token, int thread) const {
    // Sums are finished in batches, whose scales fit the registers that the sums leave. Those of
    // the same tokens come together, since the compiler keeps their addresses in between.
    constexpr int kSlices = kChannels / kUnitChannels / Place::kSliceUnits;
    constexpr int kLaneSums = kSlices * kRows / 2;
    constexpr int kBatchTokens = kLaneSums <= 128 ? 16 : kLaneSums <= 160 ? 8 : 4;
    constexpr int kBatches = kRows / 4 / kBatchTokens * kSlices;
    static_assert(kRows % (4 * kBatchTokens) == 0);
    using Lane = LaneOutputs<kBatchTokens, 1>;
    const auto load = [&](Lane& lane, int batch) {
      lane.first_unit = first_channel / kUnitChannels + Place::unit(thread, batch % kSlices);
      lane.g = Place::g(thread);
#pragma unroll
      for (int j = 0; j < kBatchTokens; ++j) {
        lane.tokens[j] = first_token + Place::token(thread, batch / kSlices * kBatchTokens + j);
      }
      lane.template load_scales<Form>(params.layer, params.buffers, rows);
    };

    // The compiler moves no load past a store, so the next batch's scales are asked for by hand.
    Lane lanes[kBatches];
    load(lanes[0], 0);
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      if (batch + 1 < kBatches) load(lanes[batch + 1], batch + 1);
      int32_t by_token[kBatchTokens][2];
#pragma unroll
      for (int i = 0; i < 2 * kBatchTokens; ++i) {
        const int j = batch / kSlices * kBatchTokens + i / 2;
        by_token[i / 2][i % 2] = sums(Place::index(j, i % 2), batch % kSlices, 0);
      }
      write_output<Form>(params.layer, params.buffers, rows, lanes[batch], by_token);
    }
  }
};

// Two blocks with neighbouring channels form a cluster and share each load of activations, without
// which the L2 cache could not feed the tensor cores.
constexpr int kClusterBlocks = 2;
// The copy engine needs its matrices and their rows to start on such a boundary.
constexpr int kCopyAlignment = 16;

template <int kRows_, typename Schedule, typename Scheduler = cutlass::gemm::PersistentScheduler>
struct Product {
  static constexpr int kRows = kRows_, kChannels = 128, kStageCols = 128;
  static constexpr bool kStreamK = std::is_same_v<Scheduler, cutlass::gemm::StreamKScheduler>;

  // To CUTLASS the activations are a K by N matrix, and so column-major.
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, int8_t, cutlass::layout::RowMajor,
      kCopyAlignment, int8_t, cutlass::layout::ColumnMajor, kCopyAlignment, int32_t,
      cute::Shape<cute::Int<kChannels>, cute::Int<kRows>, cute::Int<kStageCols>>,
      cute::Shape<cute::Int<kClusterBlocks>, cute::_1, cute::_1>,
      cutlass::gemm::collective::StageCountAutoCarveout<2 * kSwizzleAlignment>,
      Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<
      cute::Shape<int, int, int, int>, Mainloop,
      cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter<
          Epilogue<kChannels, kRows>>,
      Scheduler>;
  using Shared = typename Kernel::SharedStorage;

  static_assert(places_match_cute<typename Mainloop::TiledMma, kChannels, kRows>());
  static_assert(Kernel::SharedStorageSize <=
                cutlass::gemm::collective::detail::sm90_smem_capacity_bytes);
  // Both rings start on the boundary, and so does each stage and each block's share of a stage.
  static_assert(offsetof(Shared, tensors.mainloop.smem_A) % kSwizzleAlignment == 0);
  static_assert(offsetof(Shared, tensors.mainloop.smem_B) % kSwizzleAlignment == 0);
  static_assert(kChannels * kStageCols % kSwizzleAlignment == 0);
  static_assert(kRows / kClusterBlocks * kStageCols % kSwizzleAlignment == 0);

  // Enough for any size of product. Stream-K shares out fewer than two waves of tiles. Each has
  // its partial sums and, for each of the two warpgroups, a lock. The locks fill whole cache lines.
  static size_t workspace_bytes(int multiprocessors) {
    constexpr size_t kTileBytes = (kChannels * kRows + 2) * sizeof(int32_t), kLineBytes = 128;
    return kStreamK ? 2 * multiprocessors * kTileBytes + kLineBytes : 0;
  }

  static typename Kernel::Arguments arguments(const bora_linear& layer,
                                              const bora_product_buffers& buffers, int rows,
                                              int multiprocessors) {
    const typename Mainloop::StrideA stride{layer.padded_cols, cute::_1{}, 0};
    typename Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                         {layer.padded_channels, rows, layer.padded_cols, 1},
                                         {reinterpret_cast<const int8_t*>(layer.weights), stride,
                                          static_cast<const int8_t*>(buffers.activations), stride},
                                         {layer, buffers}};
    arguments.hw_info.sm_count = multiprocessors;
    // Tiles that share weights run together, so the weights leave memory once.
    arguments.scheduler.raster_order = Kernel::TileScheduler::RasterOrderOptions::AlongN;
    if constexpr (kStreamK) {
      // CUTLASS's heuristic would often decline, and the tuner times the whole tiles anyway.
      arguments.scheduler.decomposition_mode = Kernel::TileScheduler::DecompositionMode::StreamK;
    }
    return arguments;
  }
};

// Each of two warpgroups has a tile of its own, and finishes it while the other multiplies.
template <int kRows>
using Pingpong = Product<kRows, cutlass::gemm::KernelTmaWarpSpecializedPingpong>;
// The two share a tile, so that a product of few tiles ends sooner.
template <int kRows>
using SharedProduct = Product<kRows, cutlass::gemm::KernelTmaWarpSpecializedCooperative>;
// A layer with few channels has too few tiles to fill its last wave. Stream-K deals out the last
// tiles' columns evenly instead. The sums are integers, so the result has the same bits.
template <int kRows>
using StreamK = Product<kRows, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                        cutlass::gemm::StreamKScheduler>;

}  // namespace bora::hopper
