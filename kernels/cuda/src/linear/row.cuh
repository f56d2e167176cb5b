// A row of up to 32,768 floats held in one block's registers, and what quantizing does to it. The
// arithmetic and its order are those of the Go package quant, for weights and activations alike.
#pragma once

#include <cstdint>

#include "launch.cuh"
#include "linear/linear.h"
#include "reduce.cuh"
#include "typed.cuh"

namespace bora {

// The largest rotation block.
constexpr int kSpanCols = 256;
constexpr int kMaxRowThreads = 1024;
// A kernel may reduce over its block this many times, each in its own shared memory.
constexpr int kRowReductions = 4;
constexpr int kRowSharedBytes = kRowReductions * kWarpSize * 4;

// Gives every thread the same result. Zero must not change what `over_warp` makes of the others.
template <int kSlot, typename T, typename OverWarp>
__device__ __forceinline__ T block_reduce(T value, OverWarp over_warp) {
  static_assert(kSlot < kRowReductions && sizeof(T) == 4);
  value = over_warp(value);
  if (blockDim.x == kWarpSize) return value;
  T* const partial = shared_memory<T>() + kSlot * kWarpSize;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) partial[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return over_warp(lane < blockDim.x / kWarpSize ? partial[lane] : T{0});
}

template <int kSlot>
__device__ __forceinline__ float block_sum(float value) {
  return block_reduce<kSlot>(value, [](float x) { return warp_sum(x); });
}

template <int kSlot>
__device__ __forceinline__ int block_sum(int value) {
  return block_reduce<kSlot>(value, [](int x) { return __reduce_add_sync(kFullWarp, x); });
}

__device__ __forceinline__ void load_quad(float (&quad)[4], const float* aligned) {
  const float4 v = *reinterpret_cast<const float4*>(aligned);
  quad[0] = v.x, quad[1] = v.y, quad[2] = v.z, quad[3] = v.w;
}

// Magnitudes are compared as bits, which puts NaN above infinity where fmaxf would drop it.
__device__ __forceinline__ uint32_t magnitude_bits(float value) {
  return __float_as_uint(value) & 0x7fffffffu;
}

// A thread's part of a row: kQuads runs of four columns. A few neighbouring lanes share a span of
// 256 columns, taking its quads in turn, so that their loads coalesce and only the butterflies
// between those lanes need shuffles: three of the eight when a thread has 8 quads.
template <int kQuads>
struct RowSlice {
  static constexpr int kSpanLanes = kSpanCols / 4 / kQuads;
  static constexpr int kQuadStride = 4 * kSpanLanes;
  static constexpr int kMaxCols = kMaxRowThreads * kQuads * 4;

  float values[kQuads][4];

  static int threads(int padded_cols) {
    return ceil_div(ceil_div(padded_cols, kSpanCols) * kSpanLanes, kWarpSize) * kWarpSize;
  }

  static __device__ __forceinline__ int first_column() {
    return threadIdx.x / kSpanLanes * kSpanCols + threadIdx.x % kSpanLanes * 4;
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) visit(values[i / 4][i % 4]);
  }

  // Sets each value within `cols` to change(value, column), and the others to zero.
  template <typename Change>
  __device__ __forceinline__ void transform(int cols, Change change) {
    const int first = first_column(), cols_left = cols - first;
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) {
      const int offset = i / 4 * kQuadStride + i % 4;
      float& value = values[i / 4][i % 4];
      value = offset < cols_left ? change(value, static_cast<size_t>(first) + offset) : 0.0f;
    }
  }

  // Calls visit(quad, its first column) for each quad within `cols`, a multiple of 4.
  template <typename Visit>
  __device__ __forceinline__ void for_each_quad(int cols, Visit visit) {
    const int first = first_column(), cols_left = cols - first;
#pragma unroll
    for (int q = 0; q < kQuads; ++q) {
      if (q * kQuadStride < cols_left)
        visit(values[q], static_cast<size_t>(first) + q * kQuadStride);
    }
  }

  // Loads an aligned row whose length is a multiple of 4, and zeros past its end.
  __device__ __forceinline__ void load(const float* row, int cols) {
    *this = {};
    for_each_quad(cols, [&](float (&quad)[4], size_t column) { load_quad(quad, row + column); });
  }

  // Sets each value to combine(value, vector[column]). The vector is padded to whole warps, so
  // that its loads need no bounds.
  template <typename Combine>
  __device__ __forceinline__ void merge(const float* vector, Combine combine) {
    static_assert(BORA_COLUMN_VECTOR_ALIGNMENT % (kWarpSize * kQuads * 4) == 0);
#pragma unroll
    for (int q = 0; q < kQuads; ++q) {
      // This stops the compiler from starting all 8 loads at once, for which there are no
      // registers.
      if (q == 4) __syncwarp();
      float loaded[4];
      load_quad(loaded, vector + first_column() + q * kQuadStride);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[q][i] = combine(values[q][i], loaded[i]);
    }
  }

  // The orthonormal Sylvester-Hadamard rotation, in blocks of 64, 128 or 256 columns.
  __device__ __forceinline__ void rotate(int block) {
#pragma unroll
    for (int q = 0; q < kQuads; ++q) {
      butterfly(values[q][0], values[q][1]);
      butterfly(values[q][2], values[q][3]);
      butterfly(values[q][0], values[q][2]);
      butterfly(values[q][1], values[q][3]);
    }
#pragma unroll
    for (int lanes = 1; lanes < kSpanLanes; lanes *= 2) {
      if (!within(4 * lanes, block)) break;
      const float sign = threadIdx.x & lanes ? -1.0f : 1.0f;
      for_each([&](float& value) {
        value = fmaf(sign, value, __shfl_xor_sync(kFullWarp, value, lanes));
      });
    }
#pragma unroll
    for (int quads = 1; quads < kQuads; quads *= 2) {
      if (!within(kQuadStride * quads, block)) break;
#pragma unroll
      for (int i = 0; i < 4 * kQuads; ++i) {
        if ((i / 4 & quads) == 0) butterfly(values[i / 4][i % 4], values[i / 4 | quads][i % 4]);
      }
    }
    const float normalizer = block == 64 ? 0.125f : block == 128 ? 0.08838834764831845f : 0.0625f;
    for_each([&](float& value) { value *= normalizer; });
  }

  // The bits of the row's largest magnitude. It takes reduction 0.
  __device__ __forceinline__ uint32_t peak_bits() {
    uint32_t peak = 0;
    for_each([&](float& value) { peak = max(peak, magnitude_bits(value)); });
    return block_reduce<0>(peak, [](uint32_t x) { return __reduce_max_sync(kFullWarp, x); });
  }

  // Scales the row so that its largest magnitude is 127, and returns the factor that undoes it.
  __device__ __forceinline__ float spread_over_int8() {
    const float peak = __uint_as_float(peak_bits());
    const float factor = 127.0f / peak;
    const float finite_factor = magnitude_bits(factor) < 0x7f800000u ? factor : 0.0f;
    for_each([&](float& value) { value = __fmul_rn(value, finite_factor); });
    return peak / 127.0f;
  }

 private:
  static __device__ __forceinline__ bool within(int stride, int block) {
    return stride < 64 || stride < block;
  }

  static __device__ __forceinline__ void butterfly(float& a, float& b) {
    const float sum = __fadd_rn(a, b);
    b = __fsub_rn(a, b);
    a = sum;
  }
};

// Rounds four values within ±127 to even and packs them.
__device__ __forceinline__ uint32_t pack_int8(const float (&quad)[4]) {
  uint32_t bits[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) bits[i] = rounded_bits(quad[i]);
  return __byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40),
                     0x5410);
}

}  // namespace bora
