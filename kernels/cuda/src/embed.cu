// The kernels that fetch rows: from an embedding table, or the outputs' from a tensor.
#include "pages.cuh"
#include "weights.cuh"

namespace bora {
namespace {

constexpr int kThreads = 256;
// The columns that a block moves. A lone request's few rows still spread over many blocks.
constexpr int kColumns = 4 * kThreads;

__global__ void make_table_kernel(__half* values, int64_t count, uint32_t seed, float amplitude) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= count) return;
  values[index] = __float2half_rn(synthetic_weight(seed, static_cast<uint32_t>(index)) * amplitude);
}

__device__ __forceinline__ float table_value(const bora_table& table, size_t index) {
  if (table.dtype == BORA_F32) return static_cast<const float*>(table.values)[index];
  const uint16_t bits = static_cast<const uint16_t*>(table.values)[index];
  return table.dtype == BORA_F16 ? __half2float(__ushort_as_half(bits))
                                 : __uint_as_float(uint32_t{bits} << 16);
}

// Sets this block's columns of row blockIdx.x to value(column), with all loads before any store.
template <typename Value>
__device__ __forceinline__ void fill_columns(float* dst, int width, Value value) {
  const int first = blockIdx.y * kColumns + threadIdx.x;
  float values[kColumns / kThreads];
#pragma unroll
  for (int i = 0; i < kColumns / kThreads; ++i) {
    values[i] = first + i * kThreads < width ? value(first + i * kThreads) : 0;
  }
#pragma unroll
  for (int i = 0; i < kColumns / kThreads; ++i) {
    if (first + i * kThreads < width)
      dst[size_t{blockIdx.x} * width + first + i * kThreads] = values[i];
  }
}

__global__ void embed_kernel(bora_step step, float* dst, int width, bora_table tokens,
                             bora_table positions) {
  if (static_cast<int>(blockIdx.x) >= step.header->rows) return;
  const size_t token = step.tokens[blockIdx.x], position = step.rows[blockIdx.x].position;
  fill_columns(dst, width, [&](int column) {
    const float value = table_value(tokens, token * width + column);
    return positions.values == nullptr ? value
                                       : value + table_value(positions, position * width + column);
  });
}

__global__ void gather_kernel(bora_step step, float* dst, const float* src, int width) {
  if (static_cast<int>(blockIdx.x) >= step.header->outputs) return;
  const size_t row = step.outputs[blockIdx.x].row;
  fill_columns(dst, width, [&](int column) { return src[row * width + column]; });
}

LaunchShape by_rows(int rows, int width) {
  return {dim3(rows, ceil_div(width, kColumns)), kThreads};
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_make_table(void* values, int64_t count, uint32_t seed, float amplitude,
                            bora_stream stream) {
  if (count == 0) return cudaSuccess;
  return launch("make_table", make_table_kernel, {dim3(ceil_div(count, kThreads)), kThreads},
                stream, static_cast<__half*>(values), count, seed, amplitude);
}

bora_status bora_embed(const bora_step* step, float* dst, int width, bora_table tokens,
                       bora_table positions, int rows, bora_stream stream) {
  if (rows == 0) return cudaSuccess;
  return launch("embed", embed_kernel, by_rows(rows, width), stream, *step, dst, width, tokens,
                positions);
}

bora_status bora_gather(const bora_step* step, float* dst, const float* src, int width, int outputs,
                        bora_stream stream) {
  if (outputs == 0) return cudaSuccess;
  return launch("gather", gather_kernel, by_rows(outputs, width), stream, *step, dst, src, width);
}
