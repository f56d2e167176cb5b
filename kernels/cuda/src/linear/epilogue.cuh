// From sums to a layer's output: scales, bias, activation and the residual add. Every way of
// multiplying ends here, so equal sums give equal bits.
#pragma once

#include "linear/layout.cuh"

namespace bora {

// One lane's sums: rows g and g + 8 of kUnits consecutive units, for some tokens.
template <typename Sum, int kTokens, int kUnits>
struct LaneSums {
  Sum values[kTokens][kUnits][2];
  int tokens[kTokens];
  int first_unit, g;

  __device__ __forceinline__ int device_row(int unit, int half) const {
    return (first_unit + unit) * kUnitChannels + 8 * half + g;
  }
};

// x * sigmoid(y).
__device__ __forceinline__ float gated(float x, float y) {
  return __fdividef(x, 1.0f + __expf(-y));
}

// GPT-2's, since (1 + tanh(u)) / 2 is sigmoid(2u).
__device__ __forceinline__ float gelu(float x) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216057308f;
  return gated(x, kTwiceRootOfTwoOverPi * x * fmaf(0.044715f * x, x, 1.0f));
}

// The work is in phases, each over all the values, so that no load waits behind a branch and the
// code for each activation appears once. A store instruction of a warp fills whole 32-byte sectors.
template <typename Sum, int kTokens, int kUnits>
__device__ __forceinline__ void write_output(const bora_linear& layer,
                                             const bora_product_buffers& buffers, int rows,
                                             const LaneSums<Sum, kTokens, kUnits>& sums) {
  float token_scales[kTokens];
#pragma unroll
  for (int j = 0; j < kTokens; ++j) {
    token_scales[j] = __ldg(&buffers.token_scales[min(sums.tokens[j], rows - 1)]);
  }

  float values[kTokens][kUnits][2];
#pragma unroll
  for (int i = 0; i < 2 * kUnits; ++i) {
    const int row = max(stored_row(layer, sums.device_row(i / 2, i % 2)), 0);
    const float scale = layer.row_scale ? __ldg(&layer.row_scale[row]) : 1.0f;
    const float bias = layer.bias ? __ldg(&layer.bias[row]) : 0.0f;
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      const float sum = static_cast<float>(sums.values[j][i / 2][i % 2]);
      values[j][i / 2][i % 2] = fmaf(sum * token_scales[j], scale, bias);
    }
  }

  if (layer.activation == BORA_ACTIVATION_SWIGLU) {
    const int width = layer.channels / 2, column = 8 * sums.first_unit + sums.g;
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      float* out = buffers.output + static_cast<size_t>(sums.tokens[j]) * width + column;
      const int columns_left = sums.tokens[j] < rows ? width - column : 0;
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        const float product = gated(values[j][i][0], values[j][i][0]) * values[j][i][1];
        if (8 * i < columns_left) out[8 * i] = product;
      }
    }
    return;
  }

  if (layer.activation == BORA_ACTIVATION_GELU) {
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) values[j][i / 2][i % 2] = gelu(values[j][i / 2][i % 2]);
    }
  }

  const auto for_each_output = [&](auto write) {
    const int column = sums.device_row(0, 0);
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      float* out = buffers.output + static_cast<size_t>(sums.tokens[j]) * layer.channels + column;
      const int columns_left = sums.tokens[j] < rows ? layer.channels - column : 0;
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) {
        if (8 * i < columns_left) write(out + 8 * i, values[j][i / 2][i % 2]);
      }
    }
  };
  if (layer.accumulate) {
    // Each output gets exactly one addition, so this is deterministic. It is atomic only because
    // the L2 cache then does the adding, and the lane need not wait for a load.
    for_each_output([](float* out, float value) { atomicAdd(out, value); });
  } else {
    for_each_output([](float* out, float value) { *out = value; });
  }
}

// Leaves the sums for bora_product_finish, as [split][rows][padded_channels].
template <typename Sum, int kTokens, int kUnits>
__device__ __forceinline__ void write_sums(const bora_linear& layer,
                                           const bora_product_buffers& buffers, int rows, int split,
                                           const LaneSums<Sum, kTokens, kUnits>& sums) {
  const int column = sums.device_row(0, 0);
#pragma unroll
  for (int j = 0; j < kTokens; ++j) {
    const size_t row = split * rows + sums.tokens[j];
    Sum* out = static_cast<Sum*>(buffers.sums) + row * layer.padded_channels + column;
    const int columns_left = sums.tokens[j] < rows ? layer.padded_channels - column : 0;
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) {
      if (8 * i < columns_left) out[8 * i] = sums.values[j][i / 2][i % 2];
    }
  }
}

}  // namespace bora
