// The path for AVX2 with FMA and F16C: Haswell, Zen and later.
#include <cpuid.h>
#include <immintrin.h>

#include "cpu.h"
#include "target.h"

bool bora_is_zen(void) {
  unsigned leaves, vendor, ecx, edx;
  __cpuid(0, leaves, vendor, ecx, edx);
  return vendor == signature_AMD_ebx;
}

BEGIN_TARGET("avx2,fma,f16c,prfchw")

#define BYTE_TILE 4
#define INPUT_CACHE_BYTES (128 << 10)
#define PAIRS_SATURATE 1
#include "avx2.h"

INLINE Ints dot_shorts(Ints sum, Ints a, Ints b) {
  return (Ints)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

INLINE Shorts pair_products(Ints a, Ints b) {
  return (Shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}

#define PATH bora_avx2_path
#include "kernels.h"

END_TARGET
