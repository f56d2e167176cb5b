// The primitives of vector.h in 512-bit vectors, but for the dot products.
#ifndef BORA_AVX512_H
#define BORA_AVX512_H

#define LANES 16
#define WIDE_TILE 8
#define INPUT_CACHE_BYTES (640 << 10)
#ifdef BORA_SIMDE
#define IN_REGISTER "+m"
#else
#define IN_REGISTER "+v"
#endif
#include "vector.h"

INLINE Vec splat(float value) { return (Vec)_mm512_set1_ps(value); }
INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec maximum(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Vec minimum(Vec a, Vec b) { return _mm512_min_ps(a, b); }

INLINE Vec swap_lanes(Vec v, int distance) {
  if (distance == 1) return _mm512_shuffle_ps(v, v, 0xb1);
  if (distance == 2) return _mm512_shuffle_ps(v, v, 0x4e);
  if (distance == 4) return _mm512_shuffle_f32x4(v, v, 0xb1);
  return _mm512_shuffle_f32x4(v, v, 0x4e);
}

INLINE Ints round_to_ints(Vec v) { return (Ints)_mm512_cvtps_epi32(v); }
INLINE unsigned lane_bits(Ints mask) { return _mm512_movepi32_mask((__m512i)mask); }

INLINE Vec load_halves(const void* source) { return _mm512_cvtph_ps(_mm256_loadu_si256(source)); }

INLINE void store_halves(void* target, Vec v) {
  _mm256_storeu_si256(target, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Words load_halfwords(const void* source) {
  return (Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(source));
}

INLINE Words load_bytes(const void* source) {
  return (Words)_mm512_cvtepu8_epi32(_mm_loadu_si128(source));
}

INLINE Shorts widen_bytes(const void* source) {
  return (Shorts)_mm512_cvtepi8_epi16(_mm256_loadu_si256(source));
}

INLINE Bytes repeat_low_byte(Words v) {
  return (Bytes)_mm512_shuffle_epi8((__m512i)v, (__m512i)low_byte_indices());
}

// The packing instructions work within each 128-bit quarter, hence the permutations.
INLINE Ints narrow_to_shorts(Ints a, Ints b) {
  return (Ints)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                        _mm512_packs_epi32((__m512i)a, (__m512i)b));
}

INLINE Ints narrow_to_bytes(Ints a, Ints b, Ints c, Ints d) {
  __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b),
                                     _mm512_packs_epi32((__m512i)c, (__m512i)d));
  Ints order = (lane_numbers() & 3) * 4 + (lane_numbers() >> 2);
  return (Ints)_mm512_permutexvar_epi32((__m512i)order, bytes);
}

#endif
