// The kernels that write the KV pool: page copies, token ids, and rotated keys with their values.
#include "pages.cuh"
#include "ptx.cuh"

namespace bora {
namespace {

constexpr int kThreads = 256;
// A row of Mistral's heads is one block: a card starts no more than about one in a nanosecond.
constexpr int kStoreThreads = 384;

// One block per copy and layer.
__global__ void copy_pages_kernel(bora_step step) {
  if (static_cast<int>(blockIdx.x) >= step.header->copies) return;
  const bora_page_copy copy = step.copies[blockIdx.x];
  const size_t vectors = page_chunks(step);
  const uint4* __restrict__ from = page_layer(step, copy.from, blockIdx.y);
  uint4* __restrict__ to = page_layer(step, copy.to, blockIdx.y);
#pragma unroll 4
  for (size_t i = threadIdx.x; i < vectors; i += kThreads) to[i] = from[i];
  if (blockIdx.y == 0 && threadIdx.x < kPageTokens) {
    page_tokens(step, copy.to)[threadIdx.x] = page_tokens(step, copy.from)[threadIdx.x];
  }
}

// One block per row, with a thread per pair of elements that rotate together.
__global__ void begin_rows_kernel(bora_step step) {
  if (static_cast<int>(blockIdx.x) >= step.header->rows) return;
  const bora_row row = step.rows[blockIdx.x];
  if (threadIdx.x == 0) {
    const int32_t token = row.token >= 0 ? row.token : step.results[-1 - row.token].chosen.token;
    step.tokens[blockIdx.x] = token;
    page_tokens(step, row.pool_slot / kPageTokens)[row.pool_slot % kPageTokens] = token;
  }
  float sine = 0, cosine = 1;
  // The fast sine would be wrong by whole radians at the far positions.
  if (step.frequencies != nullptr)
    sincosf(row.position * step.frequencies[threadIdx.x], &sine, &cosine);
  float* rotation = step.rotations + size_t{blockIdx.x} * step.head_dim + threadIdx.x;
  rotation[0] = cosine;
  rotation[step.head_dim / 2] = sine;
}

// A thread's share of one head: the same eight columns of both halves. The head's threads are
// neighbours in a warp, and every lane of the warp must make the calls that join them.
template <int kDim>
struct HeadShare {
  static constexpr int kRun = 8, kCount = 2 * kRun, kLanes = kDim / kCount;

  // Those of the first half, then those of the second.
  float elements[kCount];

  // `first` is the index of the first of them in src.
  __device__ __forceinline__ HeadShare(const void* src, int dtype, size_t first) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      load8(elements + kRun * half, src, dtype, first + half * kDim / 2);
  }

  __device__ __forceinline__ float mean_square() const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum += elements[i] * elements[i];
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      sum += __shfl_xor_sync(kFullWarp, sum, distance);
    return sum * (1.0f / kDim);
  }

  // NaN if an element is: integers cannot carry that, so their scale must.
  __device__ __forceinline__ float largest_magnitude() const {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) largest = ptx::max_or_nan(largest, fabsf(elements[i]));
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      largest = ptx::max_or_nan(largest, __shfl_xor_sync(kFullWarp, largest, distance));
    return largest;
  }

  __device__ __forceinline__ void multiply(float factor) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) elements[i] *= factor;
  }

  // `rotation` holds the cosines, then the sines.
  __device__ __forceinline__ void rotate(const HeadShare& rotation) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float x = elements[i], y = elements[i + kRun];
      elements[i] = x * rotation.elements[i] - y * rotation.elements[i + kRun];
      elements[i + kRun] = y * rotation.elements[i] + x * rotation.elements[i + kRun];
    }
  }

  // If `wanted`, applies the Hadamard transform, which makes the head √kDim times as long.
  __device__ __forceinline__ void spread(bool wanted) {
    if (!__any_sync(kFullWarp, wanted)) return;
    if (wanted) {
#pragma unroll
      for (int distance = 1; distance < kCount; distance *= 2) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (i & distance) continue;
          const float a = elements[i], b = elements[i + distance];
          elements[i] = a + b;
          elements[i + distance] = a - b;
        }
      }
    }
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const float sign = threadIdx.x & distance ? -1 : 1;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float other = __shfl_xor_sync(kFullWarp, elements[i], distance);
        if (wanted) elements[i] = elements[i] * sign + other;
      }
    }
  }

  __device__ __forceinline__ uint4 halves(int half) const {
    const float* run = elements + kRun * half;
    return make_uint4(pack_halves(run[0], run[1]), pack_halves(run[2], run[3]),
                      pack_halves(run[4], run[5]), pack_halves(run[6], run[7]));
  }

  // Four columns from `first` on, times `factor`, as int16 from the two halves in turn.
  __device__ __forceinline__ uint4 shorts(int first, float factor) const {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pairs[i] = __byte_perm(rounded_bits(elements[first + i] * factor),
                             rounded_bits(elements[first + i + kRun] * factor), 0x5410);
    }
    return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
  }
};

// Keeps the scale of an all-zero head a normal number.
constexpr float kSmallestHead = 1e-20f;

// blockIdx.x is the row.
template <int kDim, bool kInt8>
__global__ void __launch_bounds__(kStoreThreads)
    store_kv_kernel(bora_step step, const void* qkv, int dtype, bora_layer layer) {
  using Share = HeadShare<kDim>;
  ptx::follow_previous_kernel();
  const size_t row = blockIdx.x;
  const int all_heads = step.heads + 2 * step.kv_heads,
            thread = blockIdx.y * blockDim.x + threadIdx.x;
  if (thread / kWarpSize * kWarpSize >= all_heads * Share::kLanes ||
      static_cast<int>(row) >= step.header->rows)
    return;
  // Spare lanes repeat the last head, and store nothing.
  const bool spare = thread / Share::kLanes >= all_heads;
  const int head = min(thread / Share::kLanes, all_heads - 1), part = thread % Share::kLanes;
  const bool is_query = head < step.heads, is_value = head >= step.heads + step.kv_heads;
  const int column = Share::kRun * part;

  // All the loads come first, so that the thread waits for memory once.
  const int pool_slot = step.rows[row].pool_slot, slot = pool_slot % kPageTokens;
  uint4* page = page_layer(step, pool_slot / kPageTokens, layer.index);
  const Share rotation(step.rotations, kF32, row * kDim + column);
  Share share(qkv, dtype, (row * all_heads + head) * kDim + column);
  if (layer.gains != nullptr) {
    const float factor = rsqrtf(share.mean_square() + layer.epsilon);
    if (!is_value) {
      const float* gains = layer.gains + (is_query ? 0 : kDim) + column;
#pragma unroll
      for (int i = 0; i < Share::kCount; ++i)
        share.elements[i] *= gains[i / Share::kRun * kDim / 2 + i % Share::kRun];
      share.multiply(factor);
    }
  }
  if (is_query && step.growth_period != 0)
    share.multiply(1 + step.growth_beta * logf(1 + step.rows[row].position / step.growth_period));
  if (!is_value) share.rotate(rotation);
  float largest = 0;
  if constexpr (kInt8) {
    share.spread(!is_value);
    largest = share.largest_magnitude() + kSmallestHead;
  }
  if (spare) return;

  if (is_query) {
    const size_t query = row * step.heads + head;
    uint4* dst = reinterpret_cast<uint4*>(step.queries + query * kDim);
    if constexpr (kInt8) {
      const float factor = 32767 / largest;
      dst[2 * part] = share.shorts(0, factor);
      dst[2 * part + 1] = share.shorts(4, factor);
      // This also takes back the length that both transforms added.
      if (part == 0) step.query_scales[query] = largest * (1.0f / 32767 / kDim);
    } else {
      dst[part] = share.halves(0);
      dst[part + Share::kLanes] = share.halves(1);
    }
    return;
  }
  constexpr int kSlotChunks = slot_chunks(kDim, kInt8);
  page += (head - step.heads - (is_value ? step.kv_heads : 0)) * head_chunks(kDim, kInt8);
  uint4* dst = page + is_value * kSlotChunks / 2 + chunk_index(slot, part);
  if constexpr (kInt8) {
    const float factor = 127 / largest;
    const uint4 low = share.shorts(0, factor), high = share.shorts(4, factor);
    const auto bytes = [&](uint32_t first, uint32_t second) {
      return __byte_perm(first, second, 0x6420) ^ (is_value ? kValueOffset * 0x01010101u : 0);
    };
    *dst = make_uint4(bytes(low.x, low.y), bytes(low.z, low.w), bytes(high.x, high.y),
                      bytes(high.z, high.w));
    if (part == 0) {
      reinterpret_cast<float*>(page + kSlotChunks)[scale_index(slot, is_value)] =
          largest * (is_value ? kValueOffset / 127.0f : 1 / 127.0f);
    }
  } else {
    dst[0] = share.halves(0);
    dst[chunk_index(0, Share::kLanes)] = share.halves(1);
  }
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

bora_status bora_store_kv(const bora_step* step, const void* qkv, int dtype, bora_layer layer,
                          int rows, bora_stream stream) {
  if (rows == 0) return cudaSuccess;
  const int threads_per_row =
      (step->heads + 2 * step->kv_heads) * step->head_dim / HeadShare<64>::kCount;
  const auto kernel =
      step->head_dim == 64
          ? (step->int8_pages ? store_kv_kernel<64, true> : store_kv_kernel<64, false>)
          : (step->int8_pages ? store_kv_kernel<128, true> : store_kv_kernel<128, false>);
  return launch("store_kv", kernel,
                early({dim3(rows, ceil_div(threads_per_row, kStoreThreads)), kStoreThreads}),
                stream, *step, qkv, dtype, layer);
}
