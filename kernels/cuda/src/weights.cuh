// Seeded random weights, made on the device.
#pragma once

#include "launch.cuh"

namespace bora {

// The twin of device.SyntheticWeight: uniform in [-1, 1), and exact.
__device__ __forceinline__ float synthetic_weight(uint32_t seed, uint32_t index) {
  uint32_t h = index + seed * 0x9e3779b9u;
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13) * 0xc2b2ae35u;
  h ^= h >> 16;
  return static_cast<float>(static_cast<int32_t>(h) >> 8) * 0x1p-23f;
}

}  // namespace bora
