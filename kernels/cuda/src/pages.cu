// The kernels that write the KV pool: page copies, token ids, and rotated keys with their values.
#include "pages.cuh"

namespace bora {
namespace {

constexpr int kThreads = 256;

// One block per copy and layer.
__global__ void copy_pages_kernel(bora_step step) {
  if (static_cast<int>(blockIdx.x) >= step.header->copies) return;
  const bora_page_copy copy = step.copies[blockIdx.x];
  const size_t vectors = page_elements(step) * sizeof(uint16_t) / sizeof(uint4);
  uint4* pages = reinterpret_cast<uint4*>(layer_pages(step, blockIdx.y));
  const uint4* __restrict__ from = pages + copy.from * vectors;
  uint4* __restrict__ to = pages + copy.to * vectors;
#pragma unroll 4
  for (size_t i = threadIdx.x; i < vectors; i += kThreads) to[i] = from[i];
  if (blockIdx.y == 0 && threadIdx.x < kPageTokens) {
    int32_t* tokens = pool_tokens(step) + threadIdx.x;
    tokens[copy.to * kPageTokens] = tokens[copy.from * kPageTokens];
  }
}

// One block per row, with a thread per pair of elements that rotate together.
__global__ void begin_rows_kernel(bora_step step) {
  if (static_cast<int>(blockIdx.x) >= step.header->rows) return;
  const bora_row row = step.rows[blockIdx.x];
  if (threadIdx.x == 0) {
    const int32_t token = row.token >= 0 ? row.token : step.results[-1 - row.token].chosen.token;
    step.tokens[blockIdx.x] = token;
    pool_tokens(step)[row.pool_slot] = token;
  }
  float sine = 0, cosine = 1;
  // The fast sine would be wrong by whole radians at the far positions.
  if (step.frequencies != nullptr)
    sincosf(row.position * step.frequencies[threadIdx.x], &sine, &cosine);
  float* rotation = step.rotations + size_t{blockIdx.x} * step.head_dim + threadIdx.x;
  rotation[0] = cosine;
  rotation[step.head_dim / 2] = sine;
}

__device__ __forceinline__ void rotate(float& x, float& y, float cosine, float sine) {
  const float turned = x * cosine - y * sine;
  y = y * cosine + x * sine;
  x = turned;
}

__device__ __forceinline__ void store_halves(uint16_t* dst, float4 values) {
  *reinterpret_cast<uint2*>(dst) =
      make_uint2(pack_halves(values.x, values.y), pack_halves(values.z, values.w));
}

// A thread takes four elements from each half of one head. blockIdx.x is the row.
__global__ void __launch_bounds__(kThreads)
    store_kv_kernel(bora_step step, const float* qkv, int layer) {
  const size_t row = blockIdx.x;
  const int half = step.head_dim / 2, all_heads = step.heads + 2 * step.kv_heads;
  const int index = 4 * (blockIdx.y * kThreads + threadIdx.x), head = index / half,
            column = index % half;
  if (head >= all_heads || static_cast<int>(row) >= step.header->rows) return;

  const float* src = qkv + (row * all_heads + head) * step.head_dim + column;
  float4 x = *reinterpret_cast<const float4*>(src),
         y = *reinterpret_cast<const float4*>(src + half);
  const bool is_value = head >= step.heads + step.kv_heads;
  if (!is_value) {
    const float* rotation = step.rotations + row * step.head_dim + column;
    const float4 cosine = *reinterpret_cast<const float4*>(rotation);
    const float4 sine = *reinterpret_cast<const float4*>(rotation + half);
    rotate(x.x, y.x, cosine.x, sine.x);
    rotate(x.y, y.y, cosine.y, sine.y);
    rotate(x.z, y.z, cosine.z, sine.z);
    rotate(x.w, y.w, cosine.w, sine.w);
  }

  if (head < step.heads) {
    uint16_t* query = step.queries + (row * step.heads + head) * step.head_dim + column;
    store_halves(query, x);
    store_halves(query + half, y);
    return;
  }
  const int slot = step.rows[row].pool_slot;
  const int kv_head = head - step.heads - (is_value ? step.kv_heads : 0);
  uint16_t* dst = layer_pages(step, layer) + slot / kPageTokens * page_elements(step) +
                  (2 * kv_head + is_value) * kPageTokens * step.head_dim +
                  chunk_index(slot % kPageTokens, column / kChunkElements) * kChunkElements +
                  column % kChunkElements;
  store_halves(dst, x);
  store_halves(dst + half * kPageTokens, y);
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_begin_step(const bora_step* step, int copies, int rows, bora_stream stream) {
  if (copies > 0) {
    BORA_TRY(launch("copy_pages", copy_pages_kernel, {dim3(copies, step->layers), kThreads}, stream,
                    *step));
  }
  if (rows == 0) return cudaSuccess;
  return launch("begin_rows", begin_rows_kernel, {dim3(rows), dim3(step->head_dim / 2)}, stream,
                *step);
}

bora_status bora_store_kv(const bora_step* step, const float* qkv, int layer, int rows,
                          bora_stream stream) {
  if (rows == 0) return cudaSuccess;
  const int threads_per_row = (step->heads + 2 * step->kv_heads) * step->head_dim / 8;
  return launch("store_kv", store_kv_kernel,
                {dim3(rows, ceil_div(threads_per_row, kThreads)), kThreads}, stream, *step, qkv,
                layer);
}
