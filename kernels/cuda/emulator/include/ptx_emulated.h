// The emulator's twins of the wrappers in src/ptx.cuh, which documents them.
#pragma once

#include <cmath>
#include <cstdint>

#include "emulator.h"

namespace emu {

// One lane's operands. The warp-wide functions below take all 32 lanes' and run uninstrumented.
struct MmaOperands {
  void* c;
  const uint32_t* a;
  uint32_t b[2];
};

struct LdmatrixOperands {
  uint32_t* fragment;
  const void* row;
};

void mma_f16(void* const lanes[32]);
void mma_s8(void* const lanes[32]);
void mma_u8_s8(void* const lanes[32]);
void ldmatrix_x2(void* const lanes[32]);
void ldmatrix_x4(void* const lanes[32]);
void ldmatrix_x4_trans(void* const lanes[32]);

// These gather a lane's operands out of line, where the stores are not instrumented.
void join_mma(void (*compute)(void* const[32]), void* c, const uint32_t* a, uint32_t b0,
              uint32_t b1);
void join_ldmatrix(void (*compute)(void* const[32]), uint32_t* fragment, const void* row);

}  // namespace emu

namespace bora::ptx {

// The emulator tells call sites apart by return address, so each wrapper must be inlined.
#define BORA_PTX_TWIN inline __attribute__((always_inline))

BORA_PTX_TWIN uint32_t thread_index() { return emu::thread_index(0); }

// The emulated card runs one kernel at a time, and has no caches.
BORA_PTX_TWIN void follow_previous_kernel() {}
BORA_PTX_TWIN void prefetch_line(const void*) {}

BORA_PTX_TWIN void cp_async_16(void* shared, const void* global, bool valid = true) {
  emu::cp_async(shared, global, 16, valid ? 16 : 0);
}

BORA_PTX_TWIN void cp_async_commit() { emu::cp_async_commit(); }

template <int kGroupsLeft>
BORA_PTX_TWIN void cp_async_wait() {
  emu::cp_async_wait(kGroupsLeft);
}

BORA_PTX_TWIN void ldmatrix_x2(uint32_t (&fragment)[2], const void* row) {
  emu::join_ldmatrix(emu::ldmatrix_x2, fragment, row);
}

BORA_PTX_TWIN void ldmatrix_x4(uint32_t (&fragment)[4], const void* row) {
  emu::join_ldmatrix(emu::ldmatrix_x4, fragment, row);
}

BORA_PTX_TWIN void ldmatrix_x4_trans(uint32_t (&fragment)[4], const void* row) {
  emu::join_ldmatrix(emu::ldmatrix_x4_trans, fragment, row);
}

BORA_PTX_TWIN void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::join_mma(emu::mma_f16, c, a, b0, b1);
}

BORA_PTX_TWIN void mma_s8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::join_mma(emu::mma_s8, c, a, b0, b1);
}

BORA_PTX_TWIN void mma_u8_s8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::join_mma(emu::mma_u8_s8, c, a, b0, b1);
}

BORA_PTX_TWIN float max_or_nan(float a, float b) { return a != a || a > b ? a : b; }

BORA_PTX_TWIN float exp2_approx(float x) { return x < -126.0f ? 0.0f : std::exp2(x); }

BORA_PTX_TWIN float reciprocal_approx(float x) { return std::fabs(x) > 0x1p126f ? 0.0f : 1 / x; }

#undef BORA_PTX_TWIN

}  // namespace bora::ptx
