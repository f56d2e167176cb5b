// Where a layer's weights lie on the device.
//
// Channels come in units of 16, the height of an mma's A operand, in which a lane sums rows g and
// g + 8. K comes in slabs of 64 bytes of activations, which are two mma steps of 32.
//
// none and s0 are row-major, [padded_channels][padded_cols], which is also what cuBLASLt reads.
// q4 is in the order of the lanes' registers:
//
//   weights  [unit][slab][lane][4] words: rows g and g + 8 of step 0, then of step 1. Byte i of a
//            word has column 4t + i of the step in its low nibble and 16 + 4t + i in its high one.
//            An mma step is exactly one group, so each word has one offset and one step.
//   groups   [unit][slab] of 12 words, whose bytes go with those four words. First come [g] words
//   of
//            offsets plus 128, then [g / 2] words of steps minus one, even g in the low nibbles.
#pragma once

#include <cstdint>

#include "launch.cuh"
#include "linear/linear.h"

namespace bora {

constexpr int kUnitChannels = 16;
constexpr int kSlabBytes = 64;
constexpr int kStepBytes = 32;
constexpr int kSlabCodeBytes = 512;
constexpr int kSlabGroupBytes = 48;
constexpr int kOffsetWords = 8;
constexpr uint32_t kLowNibbles = 0x0f0f0f0f;
// An exclusive-or with this takes 128 from each of four unsigned bytes.
constexpr uint32_t kByteSigns = 0x80808080;

// Bytes in a row of activations, or of weights other than q4's.
__host__ __device__ __forceinline__ int row_bytes(const bora_linear& layer) {
  return layer.format == BORA_FORMAT_NONE ? 2 * layer.padded_cols : layer.padded_cols;
}

// The row of the stored matrix that a device row holds, or -1 for padding. Under SwiGLU a unit is
// 8 gate rows and then their 8 up rows, so that each pair meets in one lane.
__device__ __forceinline__ int stored_row(const bora_linear& layer, int device_row) {
  if (layer.activation != BORA_ACTIVATION_SWIGLU) {
    return device_row < layer.channels ? device_row : -1;
  }
  const int half = layer.channels / 2;
  const int column = device_row / kUnitChannels * 8 + device_row % 8;
  return column < half ? column + (device_row & 8 ? half : 0) : -1;
}

// A lane's share of one q4 unit and slab.
struct PackedSlab {
  uint4 codes;
  uint32_t offsets, steps;

  // `index` counts slabs of units from the start of both arrays.
  template <typename Index>
  __device__ __forceinline__ void load(const uint8_t* all_codes, const uint8_t* all_groups,
                                       Index index, int lane) {
    const auto* words = reinterpret_cast<const uint32_t*>(all_groups + index * kSlabGroupBytes);
    codes = reinterpret_cast<const uint4*>(all_codes + index * kSlabCodeBytes)[lane];
    offsets = words[lane / 4];
    steps = (words[kOffsetWords + lane / 8] >> (lane & 4) & kLowNibbles) + 0x01010101;
  }

  // Gives an mma step's A operand with 128 added to each weight. Every byte of q*step + offset +
  // 128 lies in 1 to 255, so one multiply-add makes four weights with no carry between them.
  __device__ __forceinline__ void expand(uint32_t (&a)[4], int mma_step) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int byte = 2 * mma_step + half;
      const uint32_t word = mma_step ? (half ? codes.w : codes.z) : (half ? codes.y : codes.x);
      const uint32_t step = __byte_perm(steps, 0, 0x4440 + byte);
      const uint32_t offset = __byte_perm(offsets, 0, 0x1111 * byte);
      a[half] = (word & kLowNibbles) * step + offset;
      a[half + 2] = (word >> 4 & kLowNibbles) * step + offset;
    }
  }
};

}  // namespace bora
