// The plain twin of the products, and what tuning needs to hold each variant to it on the card.
#include <cuda_fp16.h>

#include "linear/layout.cuh"
#include "linear/row.cuh"
#include "typed.cuh"
#include "weights.cuh"

namespace bora {
namespace {

constexpr int kThreads = 128;
constexpr int kCompareRows = 32;

// The grid is (rows, columns).
__global__ void fill_probe_kernel(void* input, int type, int cols) {
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= cols) return;
  store_value(input, type, static_cast<size_t>(blockIdx.x) * cols + column,
              synthetic_weight(blockIdx.x % BORA_PROBE_PERIOD, column));
}

// Four int8 weights of a row, from a column that is a multiple of 4.
__device__ __forceinline__ int weight_quad(const bora_linear& layer, size_t row, int column) {
  if (layer.format == BORA_FORMAT_S0) {
    return *reinterpret_cast<const int*>(layer.weights + row * layer.padded_cols + column);
  }
  const size_t index = (row / kUnitChannels * layer.padded_cols + column) / kSlabBytes;
  PackedSlab slab;
  slab.load(layer.weights, layer.groups, index, row % 8 * 4 + column / 4 % 4);
  uint32_t a[4];
  slab.expand(a, column / kStepBytes % 2);
  return (column & 16 ? (row & 8 ? a[3] : a[2]) : (row & 8 ? a[1] : a[0])) ^ kByteSigns;
}

// The grid is (device rows, tokens).
__global__ void plain_sums_kernel(bora_linear layer, bora_product_buffers buffers) {
  const size_t row = blockIdx.x * kThreads + threadIdx.x, token = blockIdx.y;
  const size_t cols = layer.padded_cols, channels = layer.padded_channels;
  if (row >= channels) return;
  if (layer.format == BORA_FORMAT_NONE) {
    const __half* weights = reinterpret_cast<const __half*>(layer.weights) + row * cols;
    const __half* highs = static_cast<const __half*>(buffers.activations) + 2 * token * cols;
    float sum = 0;
    for (size_t k = 0; k < cols; ++k) {
      sum += __half2float(weights[k]) * (__half2float(highs[k]) + __half2float(highs[cols + k]));
    }
    static_cast<float*>(buffers.sums)[token * channels + row] = sum;
    return;
  }
  const int* quads = static_cast<const int*>(buffers.activations) + token * cols / 4;
  int sum = 0;
  for (int k = 0; k < layer.padded_cols; k += 4) {
    sum = __dp4a(weight_quad(layer, row, k), quads[k / 4], sum);
  }
  static_cast<int32_t*>(buffers.sums)[token * channels + row] = sum;
}

// The grid is (columns, bands of rows).
__global__ void compare_probe_kernel(const void* output, const void* expected, int type, int rows,
                                     int width, float rounding, unsigned* peaks) {
  const int column = blockIdx.x * kThreads + threadIdx.x;
  const size_t end =
      column < width ? min(rows, static_cast<int>(blockIdx.y + 1) * kCompareRows) : 0;
  uint32_t difference = 0, magnitude = 0;
  for (size_t row = blockIdx.y * kCompareRows; row < end; ++row) {
    const float got = load_value(output, type, row * width + column);
    const float want = load_value(expected, type, row % BORA_PROBE_PERIOD * width + column);
    const float excess = fabsf(got - want) - rounding * (fabsf(got) + fabsf(want));
    if (__float_as_uint(got) != __float_as_uint(want) && !(excess <= 0)) {
      difference = max(difference, magnitude_bits(excess));
    }
    magnitude = max(magnitude, magnitude_bits(want));
  }
  difference = __reduce_max_sync(kFullWarp, difference);
  magnitude = __reduce_max_sync(kFullWarp, magnitude);
  if (threadIdx.x % kWarpSize == 0) {
    atomicMax(&peaks[0], difference);
    atomicMax(&peaks[1], magnitude);
  }
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_fill_probe(void* input, int type, int rows, int cols, bora_stream stream) {
  const dim3 grid(rows, ceil_div(cols, kThreads));
  return launch("fill_probe", fill_probe_kernel, {grid, dim3(kThreads), 0}, stream, input, type,
                cols);
}

bora_status bora_recover(bora_stream stream) {
  cudaGetLastError();
  return cudaStreamSynchronize(stream);
}

bora_status bora_plain_sums(const bora_linear* layer, const bora_product_buffers* buffers, int rows,
                            bora_stream stream) {
  const dim3 grid(ceil_div(layer->padded_channels, kThreads), rows);
  return launch("plain_sums", plain_sums_kernel, {grid, dim3(kThreads), 0}, stream, *layer,
                *buffers);
}

bora_status bora_compare_probe(const void* output, const void* expected, int type, int rows,
                               int width, float rounding, float* peaks, bora_stream stream) {
  const dim3 grid(ceil_div(width, kThreads), ceil_div(rows, kCompareRows));
  return launch("compare_probe", compare_probe_kernel, {grid, dim3(kThreads), 0}, stream, output,
                expected, type, rows, width, rounding, reinterpret_cast<unsigned*>(peaks));
}
