// Quantizing weights to the stored layout, by the rules of the Go package quant.
#include <cuda_fp16.h>

#include "linear/row.cuh"
#include "weights.cuh"

namespace bora {
namespace {

constexpr int kThreads = 128;
constexpr int kGroupSize = 32;
constexpr float kMaxCode = 15, kMaxStep = 16;

using WeightRow = RowSlice<8>;

// `row` counts from the part's first.
__device__ __forceinline__ float weight_at(const bora_part& part, int cols, size_t row,
                                           size_t column) {
  const size_t index = row * cols + column;
  switch (part.type) {
    case BORA_PART_F32:
      return static_cast<const float*>(part.data)[index];
    case BORA_PART_F16:
      return __half2float(static_cast<const __half*>(part.data)[index]);
    case BORA_PART_BF16:
      return __uint_as_float(uint32_t{static_cast<const uint16_t*>(part.data)[index]} << 16);
    default:
      return __fmul_rn(synthetic_weight(part.seed, static_cast<uint32_t>(index)), part.amplitude);
  }
}

// The grid is (columns, bands). A band has its own sums, which keeps the result deterministic.
__global__ void survey_kernel(bora_matrix matrix, bora_part part, double* squares,
                              unsigned long long* first_fault) {
  const int column = blockIdx.x * kThreads + threadIdx.x;
  if (column >= matrix.cols) return;
  // 65520 is the least value that rounds to float16's infinity.
  const float limit = matrix.format == BORA_FORMAT_NONE ? 65520.0f : INFINITY;
  double sum = 0;
  int faulty_row = part.rows;
#pragma unroll 4
  for (int row = blockIdx.y; row < part.rows; row += BORA_SURVEY_BANDS) {
    const float weight = weight_at(part, matrix.cols, row, column);
    if (!(fabsf(weight) < limit)) faulty_row = min(faulty_row, row);
    sum += static_cast<double>(weight) * weight;
  }
  squares[blockIdx.y * matrix.cols + column] += sum;
  if (faulty_row < part.rows) {
    const unsigned long long row = part.first_row + faulty_row;
    atomicMin(first_fault, row * matrix.cols + column);
  }
}

// The grid is (rows, columns).
__global__ void store_halves_kernel(bora_matrix matrix, bora_part part) {
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= matrix.padded_cols) return;
  const float weight = column < matrix.cols ? weight_at(part, matrix.cols, blockIdx.x, column) : 0;
  const size_t row = part.first_row + blockIdx.x;
  reinterpret_cast<__half*>(matrix.values)[row * matrix.padded_cols + column] =
      __float2half_rn(weight);
}

// A block brings a row to int8 units. It rounds them for s0, and leaves them in scratch for q4.
__global__ void __launch_bounds__(kMaxRowThreads)
    spread_rows_kernel(bora_matrix matrix, bora_part part, int skipped_rows, float* scratch) {
  const size_t part_row = skipped_rows + blockIdx.x, matrix_row = part.first_row + part_row;
  const size_t cols = matrix.padded_cols;
  WeightRow row = {};
  row.transform(matrix.cols, [&](float, size_t column) {
    return weight_at(part, matrix.cols, part_row, column) / matrix.input_scale[column];
  });
  row.rotate(matrix.rotation_block);
  const float scale = row.spread_over_int8();
  if (threadIdx.x == 0) matrix.row_scale[matrix_row] = scale;
  row.for_each_quad(matrix.padded_cols, [&](const float (&quad)[4], size_t column) {
    if (matrix.format == BORA_FORMAT_S0) {
      *reinterpret_cast<uint32_t*>(matrix.values + matrix_row * cols + column) = pack_int8(quad);
    } else {
      *reinterpret_cast<float4*>(scratch + blockIdx.x * cols + column) =
          make_float4(quad[0], quad[1], quad[2], quad[3]);
    }
  });
}

using Group = float[kGroupSize];

// A q4 group's 16 levels: offset, offset + step, and so on.
struct Levels {
  float step, offset;

  // The nearest levels that are all whole numbers within ±127.
  static __device__ __forceinline__ Levels near(float step, float offset) {
    return {step, fminf(fmaxf(rintf(offset), -127.0f), 127.0f - kMaxCode * step)};
  }

  __device__ __forceinline__ float code(float value) const {
    return fminf(fmaxf(rintf((value - offset) / step), 0.0f), kMaxCode);
  }

  // The sum (x) and the sum of squares (y) of what the levels miss.
  __device__ __forceinline__ float2 residuals(const Group& values) const {
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < kGroupSize; ++i) {
      const float residual = values[i] - (code(values[i]) * step + offset);
      sum += residual;
      squares += __fmul_rn(residual, residual);
    }
    return make_float2(sum, squares);
  }
};

// Tries three steps around the one that spans the values, each at three places around their
// middle, and moves each trial by its mean residual.
__device__ __forceinline__ Levels search_levels(const Group& values) {
  float low = values[0], high = values[0];
#pragma unroll
  for (int i = 1; i < kGroupSize; ++i) {
    low = fminf(low, values[i]);
    high = fmaxf(high, values[i]);
  }
  const float spanning_step = rintf((high - low) / (kMaxCode + 0.5f));
  const auto around = [](int i) { return i == 0 ? 0.0f : i == 1 ? -1.0f : 1.0f; };
  Levels best = {1, 0};
  float best_squares = INFINITY;
#pragma unroll 1
  for (int i = 0; i < 9; ++i) {
    const float step = fminf(fmaxf(spanning_step + around(i / 3), 1.0f), kMaxStep);
    const float below_middle = __fmul_rn(0.3f * around(i % 3) - kMaxCode / 2, step);
    Levels trial = Levels::near(step, (low + high) / 2 + below_middle);
    trial = Levels::near(step, trial.offset + trial.residuals(values).x / kGroupSize);
    const float squares = trial.residuals(values).y;
    if (squares < best_squares) {
      best = trial;
      best_squares = squares;
    }
  }
  return best;
}

// A thread takes the two groups that share a byte of steps.
__global__ void __launch_bounds__(kThreads)
    store_q4_kernel(bora_matrix matrix, const float* scratch, size_t first_pair, size_t pairs) {
  const size_t pair = static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x;
  if (pair >= pairs) return;
  uint32_t steps = 0;
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    Group values;
#pragma unroll
    for (int i = 0; i < kGroupSize; i += 4) {
      const float4 v =
          *reinterpret_cast<const float4*>(scratch + (2 * pair + half) * kGroupSize + i);
      values[i] = v.x, values[i + 1] = v.y, values[i + 2] = v.z, values[i + 3] = v.w;
    }
    const Levels levels = search_levels(values);
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < kGroupSize; ++i) {
      words[i / 8] |= static_cast<uint32_t>(levels.code(values[i])) << i % 8 * 4;
    }
    const size_t group = 2 * (first_pair + pair) + half;
    reinterpret_cast<uint4*>(matrix.values)[group] =
        make_uint4(words[0], words[1], words[2], words[3]);
    matrix.offsets[group] = static_cast<int8_t>(levels.offset);
    steps |= static_cast<uint32_t>(levels.step - 1) << 4 * half;
  }
  matrix.steps[first_pair + pair] = static_cast<uint8_t>(steps);
}

}  // namespace
}  // namespace bora

using namespace bora;

bora_status bora_survey_part(const bora_matrix* matrix, const bora_part* part, double* squares,
                             unsigned long long* first_fault, bora_stream stream) {
  const dim3 grid(ceil_div(matrix->cols, kThreads), BORA_SURVEY_BANDS);
  return launch("survey", survey_kernel, {grid, dim3(kThreads), 0}, stream, *matrix, *part, squares,
                first_fault);
}

bora_status bora_quantize_part(const bora_matrix* matrix, const bora_part* part, float* scratch,
                               int scratch_rows, bora_stream stream) {
  if (matrix->format == BORA_FORMAT_NONE) {
    const dim3 grid(part->rows, ceil_div(matrix->padded_cols, kThreads));
    return launch("store_halves", store_halves_kernel, {grid, dim3(kThreads), 0}, stream, *matrix,
                  *part);
  }
  const bool searches = matrix->format == BORA_FORMAT_Q4;
  const int batch_rows = searches ? scratch_rows : part->rows;
  const int row_pairs = matrix->padded_cols / (2 * kGroupSize);
  const dim3 row_block(WeightRow::threads(matrix->padded_cols));
  for (int done = 0; done < part->rows; done += batch_rows) {
    const int rows = part->rows - done < batch_rows ? part->rows - done : batch_rows;
    BORA_TRY(launch("spread_rows", spread_rows_kernel, {dim3(rows), row_block, kRowSharedBytes},
                    stream, *matrix, *part, done, scratch));
    if (!searches) continue;
    const size_t first_pair = static_cast<size_t>(part->first_row + done) * row_pairs;
    const int pairs = rows * row_pairs;
    BORA_TRY(launch("store_q4", store_q4_kernel,
                    {dim3(ceil_div(pairs, kThreads)), dim3(kThreads), 0}, stream, *matrix, scratch,
                    first_pair, static_cast<size_t>(pairs)));
  }
  return cudaSuccess;
}
