// The tensor-core instructions, computed for a whole warp at once. They take much of the emulator's
// time, so the products are written with SSE2, which every amd64 processor has.
#include <emmintrin.h>

#include <cstring>

#include "ptx_emulated.h"

namespace emu {
namespace {

const MmaOperands& mma_operands(void* const lanes[32], int lane) {
  return *static_cast<const MmaOperands*>(lanes[lane]);
}

// A and B with each row's 32 bytes in order, as two vectors.
struct MmaRows {
  __m128i a[16][2];
  __m128i b[8][2];
};

void gather_rows(void* const lanes[32], MmaRows& rows) {
  for (int g = 0; g < 8; ++g) {
    const MmaOperands* quad[4];
    for (int t = 0; t < 4; ++t) quad[t] = &mma_operands(lanes, 4 * g + t);
    for (int i = 0; i < 4; ++i) {
      rows.a[g + 8 * (i % 2)][i / 2] =
          _mm_setr_epi32(quad[0]->a[i], quad[1]->a[i], quad[2]->a[i], quad[3]->a[i]);
    }
    for (int i = 0; i < 2; ++i) {
      rows.b[g][i] = _mm_setr_epi32(quad[0]->b[i], quad[1]->b[i], quad[2]->b[i], quad[3]->b[i]);
    }
  }
}

// Adds C's fragments, where dot(m, n) gives four partial sums of row m of A times row n of B.
template <typename Dot, typename Add>
void accumulate(void* const lanes[32], Dot dot, Add add) {
  for (int lane = 0; lane < 32; ++lane) {
    const int g = lane / 4, t = lane % 4;
    __m128 c0 = dot(g, 2 * t), c1 = dot(g, 2 * t + 1);
    __m128 c2 = dot(g + 8, 2 * t), c3 = dot(g + 8, 2 * t + 1);
    _MM_TRANSPOSE4_PS(c0, c1, c2, c3);
    float* c = static_cast<float*>(mma_operands(lanes, lane).c);
    _mm_storeu_ps(c, add(_mm_loadu_ps(c), add(add(c0, c1), add(c2, c3))));
  }
}

// Widens a row of bytes to 16 bits. The order of k changes, but in the same way for A and B.
template <bool kSigned>
void widen_bytes(const __m128i (&row)[2], __m128i (&wide)[4]) {
  for (int i = 0; i < 2; ++i) {
    const __m128i even = _mm_slli_epi16(row[i], 8);
    wide[2 * i] = kSigned ? _mm_srai_epi16(even, 8) : _mm_srli_epi16(even, 8);
    wide[2 * i + 1] = kSigned ? _mm_srai_epi16(row[i], 8) : _mm_srli_epi16(row[i], 8);
  }
}

template <bool kSignedA>
void mma_bytes(void* const lanes[32]) {
  MmaRows rows;
  gather_rows(lanes, rows);
  __m128i a[16][4], b[8][4];
  for (int m = 0; m < 16; ++m) widen_bytes<kSignedA>(rows.a[m], a[m]);
  for (int n = 0; n < 8; ++n) widen_bytes<true>(rows.b[n], b[n]);
  accumulate(
      lanes,
      [&](int m, int n) {
        const auto pair = [&](int i) { return _mm_madd_epi16(a[m][i], b[n][i]); };
        return _mm_castsi128_ps(
            _mm_add_epi32(_mm_add_epi32(pair(0), pair(1)), _mm_add_epi32(pair(2), pair(3))));
      },
      [](__m128 x, __m128 y) {
        return _mm_castsi128_ps(_mm_add_epi32(_mm_castps_si128(x), _mm_castps_si128(y)));
      });
}

// Converts the float16 in the top of each 32-bit element, whose bottom must be zero.
__m128 halves_to_floats(__m128i top) {
  const __m128i sign = _mm_and_si128(top, _mm_set1_epi32(INT32_MIN));
  const __m128i shifted = _mm_srli_epi32(_mm_xor_si128(top, sign), 3);
  const __m128i special = _mm_cmpgt_epi32(shifted, _mm_set1_epi32((0x7c00 << 13) - 1));
  const __m128i subnormal = _mm_cmplt_epi32(shifted, _mm_set1_epi32(0x0400 << 13));
  // A subnormal gets the least normal exponent and then loses the implicit one again, since
  // arithmetic on subnormal floats is very slow.
  __m128i bits = _mm_add_epi32(shifted, _mm_set1_epi32(112 << 23));
  bits = _mm_add_epi32(bits, _mm_and_si128(special, _mm_set1_epi32(112 << 23)));
  bits = _mm_add_epi32(bits, _mm_and_si128(subnormal, _mm_set1_epi32(1 << 23)));
  const __m128 implicit = _mm_and_ps(_mm_castsi128_ps(subnormal), _mm_set1_ps(0x1p-14f));
  return _mm_or_ps(_mm_sub_ps(_mm_castsi128_ps(bits), implicit), _mm_castsi128_ps(sign));
}

void widen_halves(const __m128i (&row)[2], __m128 (&wide)[4]) {
  for (int i = 0; i < 2; ++i) {
    wide[2 * i] = halves_to_floats(_mm_unpacklo_epi16(_mm_setzero_si128(), row[i]));
    wide[2 * i + 1] = halves_to_floats(_mm_unpackhi_epi16(_mm_setzero_si128(), row[i]));
  }
}

template <int kMatrices, bool kTransposed>
void ldmatrix(void* const lanes[32]) {
  const auto operands = [&](int lane) { return static_cast<const LdmatrixOperands*>(lanes[lane]); };
  for (int i = 0; i < kMatrices; ++i) {
    const void* rows[8];
    for (int r = 0; r < 8; ++r) rows[r] = operands(8 * i + r)->row;
    read_matrix_rows(rows);
    uint16_t matrix[8][8];
    for (int r = 0; r < 8; ++r) std::memcpy(matrix[r], rows[r], sizeof matrix[r]);
    for (int lane = 0; lane < 32; ++lane) {
      const int g = lane / 4, t = lane % 4;
      const uint32_t low = kTransposed ? matrix[2 * t][g] : matrix[g][2 * t];
      const uint32_t high = kTransposed ? matrix[2 * t + 1][g] : matrix[g][2 * t + 1];
      operands(lane)->fragment[i] = low | high << 16;
    }
  }
}

}  // namespace

void mma_s8(void* const lanes[32]) { mma_bytes<true>(lanes); }
void mma_u8_s8(void* const lanes[32]) { mma_bytes<false>(lanes); }

void mma_f16(void* const lanes[32]) {
  MmaRows rows;
  gather_rows(lanes, rows);
  __m128 a[16][4], b[8][4];
  for (int m = 0; m < 16; ++m) widen_halves(rows.a[m], a[m]);
  for (int n = 0; n < 8; ++n) widen_halves(rows.b[n], b[n]);
  accumulate(
      lanes,
      [&](int m, int n) {
        return (a[m][0] * b[n][0] + a[m][1] * b[n][1]) + (a[m][2] * b[n][2] + a[m][3] * b[n][3]);
      },
      [](__m128 x, __m128 y) { return x + y; });
}

void ldmatrix_x2(void* const lanes[32]) { ldmatrix<2, false>(lanes); }
void ldmatrix_x4(void* const lanes[32]) { ldmatrix<4, false>(lanes); }
void ldmatrix_x4_trans(void* const lanes[32]) { ldmatrix<4, true>(lanes); }

void join_mma(void (*compute)(void* const[32]), void* c, const uint32_t* a, uint32_t b0,
              uint32_t b1) {
  MmaOperands operands{c, a, {b0, b1}};
  warp_collective(&operands, compute);
}

void join_ldmatrix(void (*compute)(void* const[32]), uint32_t* fragment, const void* row) {
  LdmatrixOperands operands{fragment, row};
  warp_collective(&operands, compute);
}

}  // namespace emu
