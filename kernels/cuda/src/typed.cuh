// Reading and writing tensors whose type is known only at run time. Indices count elements.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "launch.cuh"

namespace bora {

// The values of device.DType.
constexpr int kF32 = 0, kF16 = 1, kBF16 = 2;

// Unlike shifts and masks, this costs no instruction.
template <typename To, typename From>
__device__ __forceinline__ To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return *reinterpret_cast<const To*>(&value);
}

// The bits of the nearest value of a 16-bit type.
__device__ __forceinline__ uint32_t narrowed(float value, int dtype) {
  return dtype == kF16 ? __half_as_ushort(__float2half_rn(value))
                       : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

// The two 16-bit values in a word.
__device__ __forceinline__ float2 widened(uint32_t pair, int dtype) {
  if (dtype == kBF16) {
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u));
  }
  return make_float2(__half2float(__ushort_as_half(pair & 0xffffu)),
                     __half2float(__ushort_as_half(pair >> 16)));
}

__device__ __forceinline__ float load_value(const void* tensor, int dtype, size_t index) {
  if (dtype == kF32) return static_cast<const float*>(tensor)[index];
  return widened(static_cast<const uint16_t*>(tensor)[index], dtype).x;
}

__device__ __forceinline__ void store_value(void* tensor, int dtype, size_t index, float value) {
  if (dtype == kF32) {
    static_cast<float*>(tensor)[index] = value;
  } else {
    static_cast<uint16_t*>(tensor)[index] = narrowed(value, dtype);
  }
}

// Two float16 values in one register, `low` at the lower address.
__device__ __forceinline__ uint32_t pack_halves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return __half_as_ushort(pair.x) | uint32_t{__half_as_ushort(pair.y)} << 16;
}

// The index is a multiple of 8.
__device__ __forceinline__ void load8(float* values, const void* tensor, int dtype, size_t index) {
  if (dtype == kF32) {
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const float4 four = static_cast<const float4*>(tensor)[(index + i) / 4];
      values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
    }
    return;
  }
  const uint4 words = static_cast<const uint4*>(tensor)[index / 8];
  const uint32_t pairs[4] = {words.x, words.y, words.z, words.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = widened(pairs[i], dtype);
    values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
  }
}

// Rounds to even, and leaves the integer in the low 16 bits. Adding 1.5 * 2^23 does that at four
// times the rate of a conversion.
__device__ __forceinline__ uint32_t rounded_bits(float value) {
  return __float_as_uint(value + 12582912.0f);
}

// The index is even.
__device__ __forceinline__ void store2(void* tensor, int dtype, size_t index, float x, float y) {
  if (dtype == kF32) {
    static_cast<float2*>(tensor)[index / 2] = make_float2(x, y);
  } else {
    static_cast<uint32_t*>(tensor)[index / 2] =
        dtype == kF16 ? pack_halves(x, y) : narrowed(x, kBF16) | narrowed(y, kBF16) << 16;
  }
}

}  // namespace bora
