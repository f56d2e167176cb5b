// From sums to a layer's output: scales, bias, activation and the residual add. Every way of
// multiplying ends here, so equal sums give equal bits.
#pragma once

#include "linear/layout.cuh"
#include "ptx.cuh"

namespace bora {

// The outputs that one lane holds: rows g and g + 8 of kUnits consecutive units, for some tokens.
template <int kTokens, int kUnits>
struct LaneOutputs {
  int tokens[kTokens];
  int first_unit, g;
  float token_scales[kTokens];
  // Each channel's scale (x) and bias (y).
  float2 channel_terms[2 * kUnits];

  __device__ __forceinline__ int first_row() const { return first_unit * kUnitChannels + g; }

  // Indices are clamped rather than tested, so that all the loads are in flight together.
  __device__ __forceinline__ void load_scales(const bora_linear& layer,
                                              const bora_product_buffers& buffers, int rows) {
#pragma unroll
    for (int j = 0; j < kTokens; ++j)
      token_scales[j] = buffers.token_scales[min(tokens[j], rows - 1)];
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) {
      const int row = min(first_row() + 8 * i, layer.padded_channels - 1);
      channel_terms[i] = reinterpret_cast<const float2*>(layer.channel_terms)[row];
    }
  }
};

// x * sigmoid(y).
__device__ __forceinline__ float gated(float x, float y) {
  constexpr float kLog2OfE = 1.4426950408889634f;
  return x * ptx::reciprocal_approx(1.0f + ptx::exp2_approx(-kLog2OfE * y));
}

// GPT-2's, since (1 + tanh(u)) / 2 is sigmoid(2u).
__device__ __forceinline__ float gelu(float x) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216057308f;
  return gated(x, kTwiceRootOfTwoOverPi * x * fmaf(0.044715f * x, x, 1.0f));
}

// The work is in phases, each over all the values, so that the code for each activation appears
// once. A store instruction of a warp fills whole 32-byte sectors.
template <typename Sum, int kTokens, int kUnits>
__device__ __forceinline__ void write_output(const bora_linear& layer,
                                             const bora_product_buffers& buffers, int rows,
                                             const LaneOutputs<kTokens, kUnits>& lane,
                                             const Sum (&sums)[kTokens][2 * kUnits]) {
  float values[kTokens][2 * kUnits];
#pragma unroll
  for (int j = 0; j < kTokens; ++j) {
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) {
      values[j][i] = fmaf(static_cast<float>(sums[j][i]) * lane.token_scales[j],
                          lane.channel_terms[i].x, lane.channel_terms[i].y);
    }
  }

  if (layer.activation == BORA_ACTIVATION_SWIGLU) {
    const int width = layer.channels / 2, column = 8 * lane.first_unit + lane.g;
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      float* out = buffers.output + static_cast<size_t>(lane.tokens[j]) * width + column;
      const int columns_left = lane.tokens[j] < rows ? width - column : 0;
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        const float product = gated(values[j][2 * i], values[j][2 * i]) * values[j][2 * i + 1];
        if (8 * i < columns_left) out[8 * i] = product;
      }
    }
    return;
  }

  if (layer.activation == BORA_ACTIVATION_GELU) {
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) values[j][i] = gelu(values[j][i]);
    }
  }

  const auto for_each_row = [&](auto write) {
    const int column = lane.first_row();
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      float* out = buffers.output + static_cast<size_t>(lane.tokens[j]) * layer.channels + column;
      write(out, values[j], lane.tokens[j] < rows ? layer.channels - column : 0);
    }
  };
  if (layer.accumulate) {
    // Each output gets exactly one addition, so this is deterministic. It is atomic only because
    // the L2 cache then does the adding, and the lane need not wait for a load. An atomic cannot be
    // predicated, and leaving the row is cheaper than branching around each.
    for_each_row([](float* out, const float (&row)[2 * kUnits], int columns_left) {
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) {
        if (8 * i >= columns_left) return;
        atomicAdd(out + 8 * i, row[i]);
      }
    });
  } else {
    for_each_row([](float* out, const float (&row)[2 * kUnits], int columns_left) {
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) {
        if (8 * i < columns_left) out[8 * i] = row[i];
      }
    });
  }
}

// Leaves the sums for bora_product_finish, as [split][rows][padded_channels].
template <typename Sum, int kTokens, int kUnits>
__device__ __forceinline__ void write_sums(const bora_linear& layer,
                                           const bora_product_buffers& buffers, int rows, int split,
                                           const LaneOutputs<kTokens, kUnits>& lane,
                                           const Sum (&sums)[kTokens][2 * kUnits]) {
  const int column = lane.first_row();
#pragma unroll
  for (int j = 0; j < kTokens; ++j) {
    const size_t row = split * rows + lane.tokens[j];
    Sum* out = static_cast<Sum*>(buffers.sums) + row * layer.padded_channels + column;
    const int columns_left = lane.tokens[j] < rows ? layer.padded_channels - column : 0;
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) {
      if (8 * i < columns_left) out[8 * i] = sums[j][i];
    }
  }
}

}  // namespace bora
