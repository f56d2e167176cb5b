// The tile shapes that the product is built for, and the kernel that finishes split products.
#include "linear/product.cuh"

namespace bora {
namespace {

// Up to 64 rows the weights' bandwidth is the limit. These tiles are narrow, to make many blocks,
// and deep, so that each row is read in long runs and many bytes are in flight.
using Tile8x32 = TileShape<8, 32, 4, 1, 1, 2>;
using Tile16x32 = TileShape<16, 32, 4, 1, 1, 2>;
using Tile32x64 = TileShape<32, 64, 2, 1, 2, 2>;
using Tile64x128 = TileShape<64, 128, 2, 1, 4, 1>;
// Above that the tensor cores are, and a warp takes as much as its registers hold.
using Tile96x128 = TileShape<96, 128, 1, 2, 2, 2>;
using Tile128x128 = TileShape<128, 128, 1, 2, 2, 2>;
using Tile128x256 = TileShape<128, 256, 1, 2, 4, 1>;
using Tile160x128 = TileShape<160, 128, 1, 2, 4, 1>;
using Tile160x256 = TileShape<160, 256, 1, 2, 4, 1>;
using Tile192x128 = TileShape<192, 128, 1, 2, 4, 1>;
// With one warp for all the rows, each q4 weight is expanded once in a block and not twice.
template <typename Tile>
using OneRowOfWarps =
    TileShape<Tile::kRows, Tile::kChannels, 1, 1, Tile::kSlabWarps, Tile::kResidentBlocks>;

struct Variant {
  bora_tile tile;
  void (*kernel)(bora_linear, bora_product_buffers, int, Division);
  int threads;
};

template <int kFormat, typename Tile>
constexpr Variant variant() {
  using P = Product<kFormat, Tile>;
  return {{kFormat,
           Tile::kRows / P::kRowsPerToken,
           Tile::kChannels,
           Tile::kDepthBytes / P::kRowsPerToken,
           Tile::kResidentBlocks,
           P::kStageBytes,
           {P::kFewStages, P::kMoreStages, P::kMostStages}},
          product_kernel<kFormat, Tile>,
          Tile::kThreads};
}

// Each format's tiles are in order of size. none is a reference, and gets only a few.
const Variant kVariants[] = {
    variant<BORA_FORMAT_NONE, Tile16x32>(),
    variant<BORA_FORMAT_NONE, Tile64x128>(),
    variant<BORA_FORMAT_NONE, Tile128x128>(),

    variant<BORA_FORMAT_S0, Tile8x32>(),
    variant<BORA_FORMAT_S0, Tile16x32>(),
    variant<BORA_FORMAT_S0, Tile32x64>(),
    variant<BORA_FORMAT_S0, Tile64x128>(),
    variant<BORA_FORMAT_S0, Tile96x128>(),
    variant<BORA_FORMAT_S0, Tile128x128>(),
    variant<BORA_FORMAT_S0, Tile128x256>(),
    variant<BORA_FORMAT_S0, Tile160x256>(),
    variant<BORA_FORMAT_S0, Tile192x128>(),

    variant<BORA_FORMAT_Q4, Tile8x32>(),
    variant<BORA_FORMAT_Q4, Tile16x32>(),
    variant<BORA_FORMAT_Q4, Tile32x64>(),
    variant<BORA_FORMAT_Q4, Tile64x128>(),
    variant<BORA_FORMAT_Q4, OneRowOfWarps<Tile96x128>>(),
    variant<BORA_FORMAT_Q4, OneRowOfWarps<Tile128x128>>(),
    variant<BORA_FORMAT_Q4, OneRowOfWarps<Tile128x256>>(),
    variant<BORA_FORMAT_Q4, Tile160x128>(),
    variant<BORA_FORMAT_Q4, Tile192x128>(),
};

constexpr int kFinishThreads = 128;
constexpr int kFinishTokens = 8;

// A thread takes one pair of channels of kFinishTokens tokens, whose loads are in flight together.
template <typename Sum>
__global__ void __launch_bounds__(kFinishThreads)
    finish_kernel(bora_linear layer, bora_product_buffers buffers, int rows, int splits,
                  int first_channel) {
  ptx::follow_previous_kernel();
  const int pair = first_channel / 2 + blockIdx.x * kFinishThreads + threadIdx.x;
  if (2 * pair >= layer.padded_channels) return;
  LaneOutputs<kFinishTokens, 1> lane;
  lane.first_unit = pair / 8;
  lane.g = pair % 8;
#pragma unroll
  for (int j = 0; j < kFinishTokens; ++j) lane.tokens[j] = blockIdx.y * kFinishTokens + j;
  lane.load_scales(layer, buffers, rows);

  Sum totals[kFinishTokens][2] = {};
  const int width = layer.padded_channels - first_channel;
  const Sum* sums = static_cast<const Sum*>(buffers.sums) + (lane.first_row() - first_channel);
#pragma unroll 2
  for (int split = 0; split < splits; ++split) {
#pragma unroll
    for (int j = 0; j < kFinishTokens; ++j) {
      const size_t row = split * rows + min(lane.tokens[j], rows - 1);
      totals[j][0] += __ldg(&sums[row * width]);
      totals[j][1] += __ldg(&sums[row * width + 8]);
    }
  }
  write_output(layer, buffers, rows, lane, totals);
}

}  // namespace
}  // namespace bora

using namespace bora;

int bora_tile_count(void) { return sizeof kVariants / sizeof kVariants[0]; }

bora_tile bora_tile_at(int index) { return kVariants[index].tile; }

bora_status bora_product(const bora_linear* layer, const bora_product_buffers* buffers, int rows,
                         bora_schedule schedule, bora_stream stream) {
  const Variant& variant = kVariants[schedule.tile];
  const bora_tile& tile = variant.tile;
  if (tile.format != layer->format ||
      std::count(tile.stages, tile.stages + BORA_RING_DEPTHS, schedule.stages) == 0) {
    return cudaErrorInvalidValue;
  }
  const int slabs = row_bytes(*layer) / kSlabBytes;
  const int stage_slabs = tile.cols * slabs / layer->padded_cols;
  const int tiles = ceil_div(layer->padded_channels, tile.channels);
  const int whole_tiles = schedule.splits == 1 ? tiles : schedule.whole_channels / tile.channels;
  const Division division{schedule.stages, whole_tiles, tiles - whole_tiles,
                          ceil_div(ceil_div(slabs, stage_slabs), schedule.splits) * stage_slabs};
  const dim3 grid(ceil_div(rows, tile.rows), whole_tiles + division.split_tiles * schedule.splits);
  const size_t shared_bytes = schedule.stages * tile.stage_bytes;
  BORA_TRY(launch("product", variant.kernel, early({grid, dim3(variant.threads), shared_bytes}),
                  stream, *layer, *buffers, rows, division));
  if (schedule.splits == 1) return cudaSuccess;
  return bora_product_finish(layer, buffers, rows, schedule.splits, schedule.whole_channels,
                             stream);
}

bora_status bora_product_finish(const bora_linear* layer, const bora_product_buffers* buffers,
                                int rows, int splits, int first_channel, bora_stream stream) {
  const auto kernel =
      layer->format == BORA_FORMAT_NONE ? finish_kernel<float> : finish_kernel<int32_t>;
  const dim3 grid(ceil_div((layer->padded_channels - first_channel) / 2, kFinishThreads),
                  ceil_div(rows, kFinishTokens));
  return launch("finish_product", kernel, early({grid, dim3(kFinishThreads), 0}), stream, *layer,
                *buffers, rows, splits, first_channel);
}
