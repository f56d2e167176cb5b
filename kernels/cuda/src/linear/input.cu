// A product's input, in one kernel with a block per token: the norm, then for s0 and q4 the input
// scale, the rotation and rounding to int8, or for none a split into float16 halves.
#include <cuda_fp16.h>

#include <type_traits>

#include "linear/row.cuh"
#include "ptx.cuh"
#include "typed.cuh"

namespace bora {
namespace {

// The words are widened only once all their loads are in flight.
template <int kQuads>
__device__ __forceinline__ void load_narrow(RowSlice<kQuads>& row, const uint16_t* source, int type,
                                            int cols) {
  row.for_each_quad(cols, [&](float (&quad)[4], size_t column) {
    const uint2 words = *reinterpret_cast<const uint2*>(source + column);
    quad[0] = __uint_as_float(words.x), quad[2] = __uint_as_float(words.y);
  });
  const auto widen_from = [&](int known_type) {
#pragma unroll
    for (int i = 0; i < 4 * kQuads; i += 2) {
      float* const pair = &row.values[i / 4][i % 4];
      const float2 wide = widened(__float_as_uint(pair[0]), known_type);
      pair[0] = wide.x, pair[1] = wide.y;
    }
  };
  type == kF16 ? widen_from(kF16) : widen_from(kBF16);
}

template <bool kNarrow, int kQuads>
__device__ __forceinline__ void load_normalized(RowSlice<kQuads>& row, const bora_linear& layer,
                                                const bora_product_buffers& buffers, size_t token) {
  // A short slice has the registers to wait for both arrays at once.
  constexpr bool kLoadsScaleFirst = kQuads <= 2;
  RowSlice<kQuads> scales;
  if constexpr (kLoadsScaleFirst) scales.load(layer.column_scale, layer.padded_cols);
  const float* const source = static_cast<const float*>(buffers.input) + token * layer.cols;
  if constexpr (kNarrow) {
    load_narrow(row, static_cast<const uint16_t*>(buffers.input) + token * layer.cols,
                buffers.input_type, layer.cols);
  } else if (layer.cols % 4 == 0) {
    row.load(source, layer.cols);
  } else {
    row.transform(layer.cols, [&](float, size_t column) { return source[column]; });
  }

  if (layer.centers) {
    float sum = 0;
    row.for_each([&](float& value) { sum += value; });
    const float mean = block_sum<1>(sum) / layer.cols;
    row.transform(layer.cols, [&](float value, size_t) { return value - mean; });
  }
  if (layer.normalizes) {
    float squares = 0;
    row.for_each([&](float& value) { squares = fmaf(value, value, squares); });
    const float inverse_rms = rsqrtf(block_sum<2>(squares) / layer.cols + layer.epsilon);
    row.for_each([&](float& value) { value *= inverse_rms; });
  }
  if constexpr (kLoadsScaleFirst) {
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) row.values[i / 4][i % 4] *= scales.values[i / 4][i % 4];
  } else {
    row.merge(layer.column_scale, [](float x, float scale) { return x * scale; });
  }
  if (layer.column_bias) {
    row.merge(layer.column_bias, [](float x, float bias) { return x + bias; });
  }
}

template <int kQuads>
__device__ __forceinline__ void store_int8(RowSlice<kQuads>& row, const bora_linear& layer,
                                           const bora_product_buffers& buffers, size_t token) {
  row.rotate(layer.rotation_block);
  const float scale = row.spread_over_int8();
  uint8_t* const bytes = static_cast<uint8_t*>(buffers.activations) + token * layer.padded_cols;
  int sum = 0;
  row.for_each_quad(layer.padded_cols, [&](const float (&quad)[4], size_t column) {
    const uint32_t packed = pack_int8(quad);
    *reinterpret_cast<uint32_t*>(bytes + column) = packed;
    sum = __dp4a(static_cast<int>(packed), 0x01010101, sum);
  });
  if (threadIdx.x == 0) buffers.token_scales[token] = scale;
  if (layer.format == BORA_FORMAT_Q4) {
    sum = block_sum<3>(sum);
    if (threadIdx.x == 0) buffers.token_sums[token] = sum;
  }
}

// A power of two brings the largest magnitude to between 2^14 and 2^15, so nothing overflows. The
// low half holds what the high one misses, which makes 22 bits in all.
template <int kQuads>
__device__ __forceinline__ void store_halves(RowSlice<kQuads>& row, const bora_linear& layer,
                                             const bora_product_buffers& buffers, size_t token) {
  constexpr int kBias = 127, kMantissaBits = 23;
  const int peak_exponent = static_cast<int>(row.peak_bits() >> kMantissaBits) - kBias;
  const int shift = min(14 - peak_exponent, kBias - 1);
  const float factor = __uint_as_float((kBias + shift) << kMantissaBits);
  uint16_t* const highs =
      static_cast<uint16_t*>(buffers.activations) + 2 * token * layer.padded_cols;
  row.for_each_quad(layer.padded_cols, [&](const float (&quad)[4], size_t column) {
    uint32_t high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const __half rounded = __float2half_rn(quad[i] * factor);
      high[i] = __half_as_ushort(rounded);
      low[i] = __half_as_ushort(__float2half_rn(quad[i] * factor - __half2float(rounded)));
    }
    *reinterpret_cast<uint2*>(highs + column) =
        make_uint2(high[0] | high[1] << 16, high[2] | high[3] << 16);
    *reinterpret_cast<uint2*>(highs + layer.padded_cols + column) =
        make_uint2(low[0] | low[1] << 16, low[2] | low[3] << 16);
  });
  if (threadIdx.x == 0) {
    buffers.token_scales[token] = __uint_as_float((kBias - shift) << kMantissaBits);
  }
}

// One kernel for both widths of input would not fit the registers.
template <int kQuads, bool kNarrow>
__global__ void __launch_bounds__(kMaxRowThreads)
    input_kernel(bora_linear layer, bora_product_buffers buffers) {
  ptx::follow_previous_kernel();
  const size_t token = blockIdx.x;
  RowSlice<kQuads> row = {};
  load_normalized<kNarrow>(row, layer, buffers, token);
  if (layer.format == BORA_FORMAT_NONE) {
    store_halves(row, layer, buffers, token);
  } else {
    store_int8(row, layer, buffers, token);
  }
}

// The grid is a tile's rows by the tiles.
template <int kQuads, bool kNarrow>
__global__ void __launch_bounds__(kMaxRowThreads)
    tiles_input_kernel(bora_linear layer, bora_product_buffers buffers,
                       const bora_adapter_tile* tiles) {
  const bora_adapter_tile& tile = tiles[blockIdx.y];
  if (static_cast<int>(blockIdx.x) >= tile.count) return;
  RowSlice<kQuads> row = {};
  load_normalized<kNarrow>(row, layer, buffers, tile.rows[blockIdx.x]);
  store_halves(row, layer, buffers, tile.rows[blockIdx.x]);
}

// Calls use(quads, narrow, threads) with the form of kernel for a layer's input. Short slices
// finish soonest, which is what a few rows need. The choice depends on the layer alone so that a
// norm's rounding, and with it a row's result, does not depend on the batch.
template <typename Use>
bora_status with_form(const bora_linear& layer, const bora_product_buffers& buffers, Use use) {
  static_assert(RowSlice<8>::kMaxCols == BORA_MAX_LINEAR_COLS);
  const auto with_quads = [&](auto quads) {
    const dim3 threads(RowSlice<quads()>::threads(layer.padded_cols));
    return buffers.input_type == kF32 ? use(quads, std::false_type(), threads)
                                      : use(quads, std::true_type(), threads);
  };
  return layer.padded_cols <= RowSlice<2>::kMaxCols ? with_quads(std::integral_constant<int, 2>())
                                                    : with_quads(std::integral_constant<int, 8>());
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_product_input(const bora_linear* layer, const bora_product_buffers* buffers,
                               int rows, bora_stream stream) {
  return with_form(*layer, *buffers, [&](auto quads, auto narrow, dim3 threads) {
    return launch("linear_input", input_kernel<quads(), narrow()>,
                  early({dim3(rows), threads, kRowSharedBytes}), stream, *layer, *buffers);
  });
}

bora_status bora_tiles_input(const bora_linear* layer, const bora_product_buffers* buffers,
                             const bora_adapter_tile* tiles, int count, bora_stream stream) {
  return with_form(*layer, *buffers, [&](auto quads, auto narrow, dim3 threads) {
    return launch("tiles_input", tiles_input_kernel<quads(), narrow()>,
                  {dim3(BORA_ADAPTER_TILE_ROWS, count), threads, kRowSharedBytes}, stream, *layer,
                  *buffers, tiles);
  });
}
