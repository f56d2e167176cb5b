// From sums to a layer's output: scales, bias, activation and the residual add. Every way of
// multiplying ends here, so equal sums give equal bits.
#pragma once

#include "linear/layout.cuh"
#include "ptx.cuh"
#include "typed.cuh"

namespace bora {

// The bit of a token's scale that marks a row with an adapter.
constexpr uint32_t kAdaptedMark = 0x80000000;

// What the compiler may take for known about some outputs: nothing,
struct AnyOutput {
  static constexpr bool kPlain = false, kAccumulates = false;
  static constexpr int kActivation = 0, kType = 0;
};

// or their kind, and that all lie within the matrix and none has an adapter.
template <int kActivation_, int kType_, bool kAccumulates_ = false>
struct PlainOutput {
  static constexpr bool kPlain = true, kAccumulates = kAccumulates_;
  static constexpr int kActivation = kActivation_, kType = kType_;
};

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
  template <typename Form = AnyOutput>
  __device__ __forceinline__ void load_scales(const bora_linear& layer,
                                              const bora_product_buffers& buffers, int rows) {
#pragma unroll
    for (int j = 0; j < kTokens; ++j)
      token_scales[j] = buffers.token_scales[Form::kPlain ? tokens[j] : min(tokens[j], rows - 1)];
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) {
      const int row =
          Form::kPlain ? first_row() + 8 * i : min(first_row() + 8 * i, layer.padded_channels - 1);
      channel_terms[i] = reinterpret_cast<const float2*>(layer.channel_terms)[row];
    }
  }

  // The outputs of kCount of the tokens.
  template <int kCount>
  __device__ __forceinline__ LaneOutputs<kCount, kUnits> some(int first) const {
    LaneOutputs<kCount, kUnits> part;
    part.first_unit = first_unit, part.g = g;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      part.tokens[j] = tokens[first + j], part.token_scales[j] = token_scales[first + j];
    }
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) part.channel_terms[i] = channel_terms[i];
    return part;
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

// A lane's places in a row-major matrix of `rows` by `width`: every eighth column from `column` on.
struct LanePlaces {
  int rows, width, column;
  bool all_inside = false;

  // Calls write(first place, values, columns from there on) for each token.
  template <typename Element, typename Value, int kTokens, int kColumns, typename Write>
  __device__ __forceinline__ void for_each_row(Element* matrix, const int (&tokens)[kTokens],
                                               const Value (&values)[kTokens][kColumns],
                                               Write write) const {
    // With unsigned 32-bit factors, a row's address takes one instruction.
    char* const first = reinterpret_cast<char*>(matrix + column);
    const uint32_t stride = width * sizeof(Element);
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      const uint64_t offset = uint64_t{static_cast<uint32_t>(tokens[j])} * stride;
      write(reinterpret_cast<Element*>(first + offset), values[j],
            all_inside         ? 8 * kColumns
            : tokens[j] < rows ? width - column
                               : 0);
    }
  }

  template <typename Element, typename Value, int kTokens, int kColumns>
  __device__ __forceinline__ void store(Element* matrix, const int (&tokens)[kTokens],
                                        const Value (&values)[kTokens][kColumns]) const {
    for_each_row(matrix, tokens, values,
                 [](Element* out, const Value(&row)[kColumns], int columns_left) {
#pragma unroll
                   for (int i = 0; i < kColumns; ++i) {
                     if (8 * i < columns_left) out[8 * i] = row[i];
                   }
                 });
  }
};

// A warp's store fills whole 32-byte sectors with float32, and halves of them with a 16-bit type.
template <int kTokens, int kColumns>
__device__ __forceinline__ void store_output(void* output, int type, const LanePlaces& places,
                                             const int (&tokens)[kTokens],
                                             const float (&values)[kTokens][kColumns]) {
  if (type == kF32) {
    return places.store(static_cast<float*>(output), tokens, values);
  }
  uint32_t bits[kTokens][kColumns];
  const auto narrow_to = [&](int known_type) {
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) bits[j][i] = narrowed(values[j][i], known_type);
    }
  };
  type == kF16 ? narrow_to(kF16) : narrow_to(kBF16);
  places.store(static_cast<uint16_t*>(output), tokens, bits);
}

// An adapter's update must be added before the activation and the rounding, so the few rows that
// have one are also kept as they are. Their mark comes with their scale, and costs no other load.
template <int kTokens, int kUnits>
__device__ __forceinline__ void store_bare(const bora_linear& layer, float* bare, int rows,
                                           const LaneOutputs<kTokens, kUnits>& lane,
                                           const float (&values)[kTokens][2 * kUnits]) {
  uint32_t any = 0;
#pragma unroll
  for (int j = 0; j < kTokens; ++j) any |= __float_as_uint(lane.token_scales[j]);
  if ((any & kAdaptedMark) == 0) return;
  int tokens[kTokens];
#pragma unroll
  for (int j = 0; j < kTokens; ++j) {
    tokens[j] = __float_as_uint(lane.token_scales[j]) & kAdaptedMark ? lane.tokens[j] : rows;
  }
  LanePlaces{rows, layer.padded_channels, lane.first_row()}.store(bare, tokens, values);
}

// The work is in phases, each over all the values, so that the code for each activation appears
// once.
template <typename Form = AnyOutput, typename Sum, int kTokens, int kUnits>
__device__ __forceinline__ void write_output(const bora_linear& layer,
                                             const bora_product_buffers& buffers, int rows,
                                             const LaneOutputs<kTokens, kUnits>& lane,
                                             const Sum (&sums)[kTokens][2 * kUnits]) {
  const int activation = Form::kPlain ? Form::kActivation : layer.activation;
  const int type = Form::kPlain ? Form::kType : buffers.output_type;
  const bool accumulates = Form::kPlain ? Form::kAccumulates : layer.accumulate;
  float values[kTokens][2 * kUnits];
#pragma unroll
  for (int j = 0; j < kTokens; ++j) {
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) {
      values[j][i] = fmaf(static_cast<float>(sums[j][i]) * fabsf(lane.token_scales[j]),
                          lane.channel_terms[i].x, lane.channel_terms[i].y);
    }
  }
  if (!Form::kPlain && buffers.bare) store_bare(layer, buffers.bare, rows, lane, values);

  if (activation == BORA_ACTIVATION_SWIGLU) {
    float products[kTokens][kUnits];
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        products[j][i] = gated(values[j][2 * i], values[j][2 * i]) * values[j][2 * i + 1];
      }
    }
    const LanePlaces places{rows, layer.channels / 2, 8 * lane.first_unit + lane.g, Form::kPlain};
    return store_output(buffers.output, type, places, lane.tokens, products);
  }

  if (activation == BORA_ACTIVATION_GELU) {
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) values[j][i] = gelu(values[j][i]);
    }
  }

  const LanePlaces places{rows, layer.channels, lane.first_row(), Form::kPlain};
  if (!accumulates) return store_output(buffers.output, type, places, lane.tokens, values);

  // Each output gets exactly one addition, so this is deterministic. It is atomic only because the
  // L2 cache then does the adding, and the lane need not wait for a load. An atomic cannot be
  // predicated, and leaving the row is cheaper than branching around each.
  places.for_each_row(static_cast<float*>(buffers.output), lane.tokens, values,
                      [](float* out, const float (&row)[2 * kUnits], int columns_left) {
#pragma unroll
                        for (int i = 0; i < 2 * kUnits; ++i) {
                          if (8 * i >= columns_left) return;
                          atomicAdd(out + 8 * i, row[i]);
                        }
                      });
}

// Leaves one split's sums of the channels from first_channel on for bora_product_finish.
template <typename Sum, int kTokens, int kUnits>
__device__ __forceinline__ void write_sums(const bora_linear& layer,
                                           const bora_product_buffers& buffers, int rows, int split,
                                           int first_channel,
                                           const LaneOutputs<kTokens, kUnits>& lane,
                                           const Sum (&sums)[kTokens][2 * kUnits]) {
  const LanePlaces places{rows, layer.padded_channels - first_channel,
                          lane.first_row() - first_channel};
  places.store(static_cast<Sum*>(buffers.sums) + static_cast<size_t>(split) * rows * places.width,
               lane.tokens, sums);
}

}  // namespace bora
