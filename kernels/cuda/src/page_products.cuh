// Attention's two products for one warp's 16 rows and one page in shared memory, with a
// class for each precision of the pool. pages.cuh has the layouts. Fragments are as ptx.cuh
// describes, and a lane has a share of rows g and g + 8, which `h` counts.
#pragma once

#include "pages.cuh"
#include "ptx.cuh"

namespace bora {

// By the page's first or second eight keys.
using Scores = float[2][4];

// A weight may reach 2 to this power before it becomes float16.
constexpr float kWeightHeadroom = 8;

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int lane_g() { return lane() / 4; }
__device__ __forceinline__ int lane_t() { return lane() % 4; }

// The four matrices are two chunks of keys 0 to 7, then the same of keys 8 to 15.
__device__ __forceinline__ void load_keys(uint32_t (&keys)[4], const uint4* page, int chunk) {
  ptx::ldmatrix_x4(keys, page + chunk_index(lane() % 8 + lane() / 16 * 8, lane() / 8 % 2) +
                             chunk_index(0, chunk));
}

// The four matrices are one chunk of values 0 to 7 and 8 to 15, then the same of the next chunk.
__device__ __forceinline__ void load_values(uint32_t (&values)[4], const uint4* page, int chunk) {
  ptx::ldmatrix_x4_trans(values,
                         page + chunk_index(lane() % 16, lane() / 16) + chunk_index(0, chunk));
}

// Two accumulator fragments side by side have the layout of one A fragment.
__device__ __forceinline__ void pack_weights(uint32_t (&a)[4], const Scores& weights) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    a[i] = pack_halves(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
}

template <int kHeadDim>
class HalfProducts {
 public:
  static constexpr int kDim = kHeadDim;
  static constexpr int kSlotChunks = slot_chunks(kDim, false), kChunks = head_chunks(kDim, false);
  // At head_dim 128 these make 48 kB, of which even sm_89 holds two blocks.
  static constexpr int kStages = 3, kFoldPages = 1;

  // `query` counts the heads of all rows.
  __device__ __forceinline__ void load_query(const bora_step& step, int h, size_t query) {
    const uint32_t* pairs = reinterpret_cast<const uint32_t*>(step.queries + query * kDim);
#pragma unroll
    for (int k = 0; k < kDim / 16; ++k) {
      queries_[k][h] = pairs[8 * k + lane_t()];
      queries_[k][h + 2] = pairs[8 * k + 4 + lane_t()];
    }
  }

  // What a row's scores have yet to be multiplied by.
  __device__ __forceinline__ float query_scale(int) const { return 1; }

  __device__ __forceinline__ void multiply_keys(const uint4* page, Scores& scores) const {
#pragma unroll
    for (int k = 0; k < kDim / 16; ++k) {
      uint32_t keys[4];
      load_keys(keys, page, 2 * k);
      ptx::mma_f16(scores[0], queries_[k], keys[0], keys[1]);
      ptx::mma_f16(scores[1], queries_[k], keys[2], keys[3]);
    }
  }

  static __device__ __forceinline__ float headroom(const uint4*) { return kWeightHeadroom; }

  static __device__ __forceinline__ void multiply_values(const uint4* page, const Scores& weights,
                                                         float (&sums)[kDim / 8][4]) {
    uint32_t a[4];
    pack_weights(a, weights);
#pragma unroll
    for (int n = 0; n < kDim / 8; n += 2) {
      uint32_t values[4];
      load_values(values, page + kSlotChunks / 2, n);
      ptx::mma_f16(sums[n], a, values[0], values[1]);
      ptx::mma_f16(sums[n + 1], a, values[2], values[3]);
    }
  }

 private:
  uint32_t queries_[kDim / 16][4];
};

// Keys are multiplied as they are, by each byte of an int16 query in turn: as many instructions as
// in float16, and no second rounding to 8 bits. Values become float16 in registers, since integer
// sums would have to be converted after every page.
template <int kHeadDim>
class ByteProducts {
 public:
  static constexpr int kDim = kHeadDim;
  static constexpr int kSlotChunks = slot_chunks(kDim, true), kChunks = head_chunks(kDim, true);
  // As many bytes are then on their way as in float16.
  static constexpr int kStages = 5, kFoldPages = 1;

  __device__ __forceinline__ void load_query(const bora_step& step, int h, size_t query) {
    const uint2* quads = reinterpret_cast<const uint2*>(step.queries + query * kDim);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const uint2 quad = quads[4 * i + lane_t()];
      low_[i / 2][h + i % 2 * 2] = __byte_perm(quad.x, quad.y, 0x6420);
      high_[i / 2][h + i % 2 * 2] = __byte_perm(quad.x, quad.y, 0x7531);
    }
    query_scales_[h] = step.query_scales[query];
  }

  __device__ __forceinline__ float query_scale(int h) const { return query_scales_[h]; }

  __device__ __forceinline__ void multiply_keys(const uint4* page, Scores& scores) const {
    int32_t high[2][4] = {}, low[2][4] = {};
#pragma unroll
    for (int k = 0; k < kDim / 32; ++k) {
      uint32_t keys[4];
      load_keys(keys, page, 2 * k);
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        ptx::mma_s8(high[n], high_[k], keys[2 * n], keys[2 * n + 1]);
        ptx::mma_u8_s8(low[n], low_[k], keys[2 * n], keys[2 * n + 1]);
      }
    }
    const Scales scales(page, false);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      scores[i / 4][i % 4] =
          __int2float_rn(256 * high[i / 4][i % 4] + low[i / 4][i % 4]) * scales.of(i);
    }
  }

  // The weights take on the values' scales, and large ones leave no room in float16.
  static __device__ __forceinline__ float headroom(const uint4* page) {
    const float4 scales = Scales(page, true).all;
    return fmaxf(fmaxf(scales.x, scales.y), fmaxf(scales.z, scales.w)) > 255 ? 0 : kWeightHeadroom;
  }

  static __device__ __forceinline__ void multiply_values(const uint4* page, Scores& weights,
                                                         float (&sums)[kDim / 8][4]) {
    const Scales scales(page, true);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // The scale of an unwritten slot may be NaN.
      float& weight = weights[i / 4][i % 4];
      weight = weight == 0 ? weight : weight * scales.of(i);
    }
    uint32_t a[4];
    pack_weights(a, weights);
#pragma unroll
    for (int n = 0; n < kDim / 16; n += 2) {
      uint32_t values[4];
      load_values(values, page + kSlotChunks / 2, n);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int chunk = i / 2, half = i % 2;
        ptx::mma_f16(sums[n + chunk + half * kDim / 16], a, widen(values[2 * chunk], half),
                     widen(values[2 * chunk + 1], half));
      }
    }
  }

 private:
  // The scales of the four slots of a page whose scores this lane has.
  struct Scales {
    float4 all;

    __device__ __forceinline__ Scales(const uint4* page, bool of_values)
        : all(reinterpret_cast<const float4*>(page + kSlotChunks)[4 * of_values + lane_t()]) {}

    // By the number of a score among the lane's eight.
    __device__ __forceinline__ float of(int i) const {
      return i < 4 ? (i % 2 ? all.y : all.x) : (i % 2 ? all.w : all.z);
    }
  };

  // The even or odd bytes b, as the float16 values b / 128 - 1. Conversion instructions are slow,
  // but b as the low byte of 8 (0x4800) makes 8 + b / 128, and 9 (0x4880) is then subtracted.
  static __device__ __forceinline__ uint32_t widen(uint32_t bytes, int odd) {
    const uint32_t biased = __byte_perm(0x48004800, bytes, odd ? 0x1715 : 0x1614);
    return same_bits<uint32_t>(__hsub2(same_bits<__half2>(biased), same_bits<__half2>(0x48804880)));
  }

  // The unsigned low bytes and the signed high ones.
  uint32_t low_[kDim / 32][4], high_[kDim / 32][4];
  float query_scales_[2];
};

}  // namespace bora
