// The vector layer. A path defines the macros below, includes this file, defines the primitives
// that it declares, and then includes kernels.h. All else is the compiler's vector arithmetic.
//
//   LANES              floats in a vector
//   BYTE_TILE          rows in a register tile of 8-bit products
//   WIDE_TILE          rows in a register tile of 16-bit or float products
//   INPUT_CACHE_BYTES  activations that stay in the second-level cache while weights pass
//   PIN(v)             keeps a sum in its register: GCC would regroup the additions, and spill
//   IN_REGISTER        on x86-64, in place of PIN: assembly's constraint for a vector in and out
//
// These are 1 where they hold, and may be left out elsewhere:
//
//   PAIRS_SATURATE     bytes are multiplied through 16-bit sums of pairs, as in AVX2
//   SIGNED_WEIGHTS     bytes are multiplied as int8 by int8, as in NEON, and not uint8 by int8
//   ROW_PAIRS          bytes are multiplied two rows by two channels at a time, as in i8mm
//   HAS_AMX            a Step may ask for amx.h
#ifndef BORA_VECTOR_H
#define BORA_VECTOR_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "cpu.h"

#ifdef IN_REGISTER
#define PIN(v) __asm__("" : IN_REGISTER(v))
#endif
#ifndef PAIRS_SATURATE
#define PAIRS_SATURATE 0
#endif
#ifndef SIGNED_WEIGHTS
#define SIGNED_WEIGHTS 0
#endif
#ifndef ROW_PAIRS
#define ROW_PAIRS 0
#endif
#ifndef HAS_AMX
#define HAS_AMX 0
#endif

// A row's result must not depend on which copy of an inlined function computed it, so only
// multiply_add may fuse. GCC takes the same from -std=c11.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#ifdef BORA_SIMDE
// Whole tiles of emulated instructions would take many minutes to compile.
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define OUTLINE static __attribute__((noinline))
#define NO_UNROLL _Pragma("GCC unroll 1")

// Keeps the compiler from holding memory in registers, or moving its use, across this point.
#define FORGET_MEMORY() __asm__ volatile("" ::: "memory")

enum { VECTOR_BYTES = 4 * LANES, CACHE_LINE = 64 };
// The width of a register tile.
enum { PANEL = 2 * LANES };
// Far enough ahead of a forward run to cover the latency of memory.
enum { PREFETCH_BYTES = 4096 };

typedef float Vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t Shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Halfwords __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));

INLINE Vec splat(float value);
INLINE Vec multiply_add(Vec a, Vec b, Vec c);
// These two return b where either is NaN.
INLINE Vec maximum(Vec a, Vec b);
INLINE Vec minimum(Vec a, Vec b);
// Lane i gets lane i ^ distance, a constant power of two.
INLINE Vec swap_lanes(Vec v, int distance);
// Halves round to even.
INLINE Ints round_to_ints(Vec v);
// Bit i is set where lane i of a comparison's result is true.
INLINE unsigned lane_bits(Ints mask);
INLINE Vec load_halves(const void* source);
INLINE void store_halves(void* target, Vec v);
// These widen LANES unsigned values.
INLINE Words load_halfwords(const void* source);
INLINE Words load_bytes(const void* source);
// Widens 2 * LANES int8.
INLINE Shorts widen_bytes(const void* source);
// Fills each lane with its lowest byte.
INLINE Bytes repeat_low_byte(Words v);
// These narrow their arguments, which must fit, and keep their order.
INLINE Ints narrow_to_shorts(Ints a, Ints b);
INLINE Ints narrow_to_bytes(Ints a, Ints b, Ints c, Ints d);
// A run is four words. These add to each lane the dot product of its two int16 or four weights in
// a with those of one word of the run, whose index is a constant.
INLINE Ints dot_pair(Ints sum, Ints a, const void* run, int index);
INLINE Ints dot_quad(Ints sum, Ints a, const void* run, int index);
#if ROW_PAIRS
// a and b are each two rows of eight int8. Adds row i of a times row j of b to lane 2 * i + j.
INLINE Ints dot_octets(Ints sum, Ints a, Ints b);
#endif
#if !SIGNED_WEIGHTS
// A path with unsigned weights defines these two in place of dot_pair and dot_quad.
// Adds to each lane the dot product of its two int16 in a and in b.
INLINE Ints dot_shorts(Ints sum, Ints a, Ints b);
// Adds to each lane the dot product of its four uint8 in a and four int8 in b. Where
// PAIRS_SATURATE is 1, each pair of products must fit in an int16.
INLINE Ints dot_bytes(Ints sum, Ints a, Ints b);
#endif
#if PAIRS_SATURATE
// The saturated sums of each pair of products of uint8 in a and int8 in b.
INLINE Shorts pair_products(Ints a, Ints b);

// Such a path defines that in place of dot_bytes.
INLINE Ints dot_bytes(Ints sum, Ints a, Ints b) {
  return dot_shorts(sum, (Ints)pair_products(a, b), (Ints)((Shorts){0} + 1));
}
#endif

INLINE int min_int(int a, int b) { return a < b ? a : b; }
INLINE int max_int(int a, int b) { return a > b ? a : b; }
INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }
INLINE int round_up(int a, int b) { return divide_up(a, b) * b; }

INLINE Vec load(const void* source) {
  Vec v;
  memcpy(&v, source, sizeof v);
  return v;
}

INLINE Ints load_ints(const void* source) {
  Ints v;
  memcpy(&v, source, sizeof v);
  return v;
}

INLINE void store(void* target, Vec v) { memcpy(target, &v, sizeof v); }
INLINE void store_ints(void* target, Ints v) { memcpy(target, &v, sizeof v); }

INLINE void prefetch_bytes(const void* start, size_t bytes) {
  for (size_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch((const uint8_t*)start + i);
}

INLINE void prefetch_to_write(void* start, size_t bytes) {
  for (size_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch((uint8_t*)start + i, 1);
}

// Repeats four bytes in every lane.
INLINE Ints splat_word(const void* source) {
  int32_t word;
  memcpy(&word, source, sizeof word);
  return (Ints){0} + word;
}

INLINE Ints lane_numbers(void) {
  static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_ints(numbers);
}

// 1 in every byte.
INLINE Ints ones(void) { return (Ints){0} + 0x01010101; }

// The pattern with which a shuffle of bytes does repeat_low_byte.
INLINE Ints low_byte_indices(void) { return (lane_numbers() & 3) * 0x04040404; }

#if !SIGNED_WEIGHTS
INLINE Ints dot_pair(Ints sum, Ints a, const void* run, int index) {
  return dot_shorts(sum, a, splat_word((const uint8_t*)run + 4 * index));
}

INLINE Ints dot_quad(Ints sum, Ints a, const void* run, int index) {
  return dot_bytes(sum, a, splat_word((const uint8_t*)run + 4 * index));
}
#endif

#if ROW_PAIRS
// Joins the first halves of a and b, or their second halves.
INLINE Ints join_halves(Ints a, Ints b, int half) {
  return half ? (Ints){a[2], a[3], b[2], b[3]} : (Ints){a[0], a[1], b[0], b[1]};
}

// Interleaves the lanes of those halves.
INLINE Ints interleave_halves(Ints a, Ints b, int half) {
  return half ? (Ints){a[2], b[2], a[3], b[3]} : (Ints){a[0], b[0], a[1], b[1]};
}
#endif

INLINE Vec to_floats(Ints v) { return __builtin_convertvector(v, Vec); }
INLINE Vec absolute(Vec v) { return (Vec)((Ints)v & INT32_MAX); }
INLINE Vec keep(Ints mask, Vec v) { return (Vec)(mask & (Ints)v); }
INLINE Vec choose(Ints mask, Vec yes, Vec no) {
  return (Vec)((mask & (Ints)yes) | (~mask & (Ints)no));
}

// The reductions leave their result in every lane.
INLINE Vec sum_lanes(Vec v) {
  UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) v += swap_lanes(v, distance);
  return v;
}

INLINE Vec max_lanes(Vec v) {
  UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
    v = maximum(v, swap_lanes(v, distance));
  }
  return v;
}

#define LOG2_E 1.44269504f

// 2^x for x in [-126, 127], by a minimax polynomial that is exactly 1 at 0. Its relative error
// is 2e-7, or 3e-6 if rough.
INLINE Vec power_of_two(Vec x, bool rough) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  Vec shifted = x + 12582912.0f;
  Vec f = x - (shifted - 12582912.0f), p;
  if (rough) {
    p = multiply_add(splat(0.00958285343f), f, splat(0.0559064285f));
    p = multiply_add(p, f, splat(0.240240986f));
    p = multiply_add(p, f, splat(0.693124193f));
  } else {
    p = multiply_add(splat(0.00132647273f), f, splat(0.00967151305f));
    p = multiply_add(p, f, splat(0.0555073375f));
    p = multiply_add(p, f, splat(0.240222421f));
    p = multiply_add(p, f, splat(0.693146978f));
  }
  return (Vec)((Words)multiply_add(p, f, splat(1)) + ((Words)shifted << 23));
}

// Calls kernel(n, ...) with n as a constant, so that a tile of n rows lives in registers. rows
// is at most 8, or 12.
#define TILE_CASE(n, most, kernel, ...)                    \
  case n:                                                  \
    if (n <= most) kernel(n <= most ? n : 1, __VA_ARGS__); \
    break;
#define WITH_CONSTANT_ROWS(rows, most, kernel, ...) \
  switch (rows) {                                   \
    TILE_CASE(1, most, kernel, __VA_ARGS__)         \
    TILE_CASE(2, most, kernel, __VA_ARGS__)         \
    TILE_CASE(3, most, kernel, __VA_ARGS__)         \
    TILE_CASE(4, most, kernel, __VA_ARGS__)         \
    TILE_CASE(5, most, kernel, __VA_ARGS__)         \
    TILE_CASE(6, most, kernel, __VA_ARGS__)         \
    TILE_CASE(7, most, kernel, __VA_ARGS__)         \
    TILE_CASE(8, most, kernel, __VA_ARGS__)         \
    TILE_CASE(12, most, kernel, __VA_ARGS__)        \
  }

// The size of the next tile when left rows are split evenly into tiles of at most most.
INLINE int next_tile(int left, int most) { return divide_up(left, divide_up(left, most)); }

#endif
