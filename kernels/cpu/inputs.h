// Prepares a product's activations: norm, rotation and rounding to int8, in the layout that the
// tiles read. Rows are kept in blocks of BLOCK_ROWS.
#ifndef BORA_INPUTS_H
#define BORA_INPUTS_H

#include "call.h"
#include "panel.h"
#include "prefetch.h"
#include "rows.h"

// Rows are prepared so many at a time.
enum { INPUT_TILE = PAIRS_SATURATE ? BYTE_TILE : 4 };

// Without VNNI, x86 adds two uint8-by-int8 products in an int16, which two large activations of one
// sign can saturate. Few pairs could with the layer's weights, so their second value moves to a
// short list of remainders that the tile multiplies afterwards. The sums stay exact, and the inner
// loop needs neither sign tricks nor 16-bit operands.
typedef struct {
  int32_t offset;  // of the quad's weights in a panel
  int8_t quad[4];
} Remainder;

typedef struct {
  float scales[BLOCK_ROWS];
  // What WEIGHT_BIAS adds to the row's sums.
  uint32_t excess[BLOCK_ROWS];
  // The rows of a tile have equally many remainders, the last ones being zero.
  int32_t remainder_counts[BLOCK_ROWS];
  // none  [row] of floats
  // s0    [chunk] of InputChunk, then [tile][remainder][BYTE_TILE] of Remainder
  // q4    [chunk] of InputChunk
  uint8_t data[];
} InputBlock;

// A tile's rows are a constant apart, so one register addresses them all.
typedef struct {
  // With ROW_PAIRS, an even row and the next alternate in runs of eight.
  int8_t values[BLOCK_ROWS][CHUNK];
  // Each group's, for codes.h. They also spread a tile's chunks over the cache's sets.
  int16_t sums[BLOCK_ROWS][2];
} InputChunk;

INLINE InputChunk* input_chunks(const InputBlock* block) { return (InputChunk*)block->data; }

// An odd number of cache lines spreads a tile's rows over the cache's sets.
INLINE size_t float_stride(const Linear* layer) {
  return layer->padded_cols * sizeof(float) | CACHE_LINE;
}

INLINE size_t input_value_bytes(const Linear* layer) {
  return layer->format == FORMAT_HALF ? BLOCK_ROWS * float_stride(layer)
                                      : layer->padded_cols / CHUNK * sizeof(InputChunk);
}

INLINE size_t input_block_bytes(const Linear* layer) {
  bool splits = PAIRS_SATURATE && layer->format == FORMAT_S0;
  size_t remainders = splits ? BLOCK_ROWS * (layer->padded_cols / 4) : 0;
  return sizeof(InputBlock) + input_value_bytes(layer) + remainders * sizeof(Remainder);
}

static size_t input_bytes(const Linear* layer, int rows) {
  return divide_up(rows, BLOCK_ROWS) * input_block_bytes(layer);
}

INLINE InputBlock* shared_inputs(const Call* call, int block) {
  return (InputBlock*)(call->step->inputs + block * input_block_bytes(call->op->linear));
}

// The first remainder of a row; its next ones are BYTE_TILE apart.
INLINE Remainder* row_remainders(const Linear* layer, const InputBlock* block, int row) {
  Remainder* all = (Remainder*)(block->data + input_value_bytes(layer));
  return all + (row - row % BYTE_TILE) * (layer->padded_cols / 4) + row % BYTE_TILE;
}

// Returns src through the layer's norm, if it has one, and padded with zeros: in x, if that
// changes it.
static const float* normalize(float* x, const float* src, const Linear* layer) {
  int cols = layer->cols, padded = layer->padded_cols;
  if (padded > cols) {
    memset(x + cols, 0, (padded - cols) * sizeof(float));
    src = memcpy(x, src, cols * sizeof(float));
  }
  if (!layer->gain) return src;
  if (layer->centered) {
    Vec sum = {0};
    for (int i = 0; i < padded; i += LANES) sum += load(src + i);
    Vec mean = sum_lanes(sum) / (float)cols;
    for (int i = 0; i < padded; i += LANES) {
      store(x + i, keep(lane_numbers() + i < cols, load(src + i) - mean));
    }
    src = x;
  }
  float factor = 1 / sqrtf(sum_squares(src, padded) / cols + layer->epsilon);
  const float *gain = layer->gain, *bias = layer->norm_bias;
  for (int i = 0; i < padded; i += LANES) {
    Vec v = load(src + i) * factor * load(gain + i);
    store(x + i, bias ? v + load(bias + i) : v);
  }
  return x;
}

// Leaves the sum of each run of so many lanes in all of them.
INLINE Ints sum_runs(Ints v, int lanes) {
  UNROLL for (int distance = lanes / 2; distance > 0; distance /= 2) {
    v += (Ints)swap_lanes((Vec)v, distance);
  }
  return v;
}

#if PAIRS_SATURATE
INLINE Shorts saturates(Ints weights, Ints values) {
  Shorts sums = pair_products(weights, values);
  return (sums == INT16_MAX) | (sums == INT16_MIN);
}

// Takes the remainders out of a row's values, and returns their number.
static int split_remainders(InputChunk* chunks, int row, const Linear* layer,
                            Remainder* remainders) {
  int count = 0;
  for (size_t k = 0; k < (size_t)layer->padded_cols; k += VECTOR_BYTES) {
    int8_t* values = chunks[k / CHUNK].values[row] + k % CHUNK;
    Ints all = load_ints(values), bounds = load_ints(layer->pair_bounds + k);
    // The worst weights within a bound are 255 and the bound, in one order or the other.
    Shorts unsafe = saturates(bounds | 0x00ff00ff, all) | saturates(bounds | ~0x00ff00ff, all);
    Ints moved = all & (Ints)unsafe & ~0x00ff00ff;
    store_ints(values, all ^ moved);
    int32_t quads[LANES];
    store_ints(quads, moved);
    for (unsigned bits = lane_bits(moved != 0); bits; bits &= bits - 1) {
      int lane = __builtin_ctz(bits);
      Remainder* remainder = &remainders[count++ * BYTE_TILE];
      remainder->offset = (k / 4 + lane) * QUAD_BYTES;
      memcpy(remainder->quad, &quads[lane], 4);
    }
  }
  return count;
}

static void split_tile(const Linear* layer, InputBlock* block, int first, int rows) {
  int counts[BYTE_TILE], most = 0;
  Remainder* remainders = row_remainders(layer, block, first);
  for (int r = 0; r < rows; r++) {
    counts[r] = split_remainders(input_chunks(block), first + r, layer, remainders + r);
    most = max_int(most, counts[r]);
  }
  for (int r = 0; r < rows; r++) {
    for (int i = counts[r]; i < most; i++) remainders[i * BYTE_TILE + r] = (Remainder){0};
  }
  block->remainder_counts[first] = most;
}
#endif

static void round_to_chunks(const Linear* layer, InputBlock* block, int row, const float* x,
                            float factor) {
  InputChunk* chunk = input_chunks(block);
  Ints total = {0};
  for (int left = layer->padded_cols / CHUNK; left > 0; left--, chunk++, x += CHUNK) {
    UNROLL for (int k = 0; k < CHUNK; k += VECTOR_BYTES) {
      Ints values = round_to_bytes(x + k, factor);
      if (ROW_PAIRS) {
        int8_t* octets = chunk->values[(row & ~1) + 2 * k / CHUNK] + 2 * k % CHUNK + row % 2 * 8;
        memcpy(octets, &values, 8);
        memcpy(octets + 16, (const int8_t*)&values + 8, 8);
      } else {
        store_ints(chunk->values[row] + k, values);
      }
#if !SIGNED_WEIGHTS
      Ints sums = dot_bytes((Ints){0}, ones(), values);
      if (PAIRS_SATURATE && layer->format == FORMAT_Q4) {
        Ints groups = sum_runs(sums, GROUP_QUADS);
        UNROLL for (int i = 0; i < VECTOR_BYTES; i += GROUP) {
          chunk->sums[row][(k + i) / GROUP] = groups[i / 4];
        }
      }
      total += sums;
#endif
    }
  }
  block->excess[row] = (uint32_t)WEIGHT_BIAS * sum_runs(total, LANES)[0];
}

// x is scratch for the row's floats.
static void quantize_input(const Linear* layer, InputBlock* block, int row, const float* src,
                           float* x) {
  int cols = layer->padded_cols;
  scale_and_rotate(x, normalize(x, src, layer), layer->input_scale, false, cols, layer->rotation);
  float largest = largest_magnitude(x, cols), factor = byte_factor(largest);
  // Integers cannot carry a NaN, so the scale does. The rotation has spread it over its block.
  float poison = 0;
  for (int k = 0; k < cols; k += CHUNK) poison += x[k] * 0;
  block->scales[row] = largest / 127 + poison;
  round_to_chunks(layer, block, row, x, factor);
}

// Prepares one tile of rows, from first on. x is scratch for a row of floats.
static void prepare_tile(const Call* call, InputBlock* block, int first, float* x) {
  const Linear* layer = call->op->linear;
  int rows = min_int(INPUT_TILE, call->rows - first);
  for (int r = first; r < first + rows; r++) {
    const float* src = tensor_row(&call->op->src, r);
    int row = r % BLOCK_ROWS;
    if (r + 1 < call->rows) {
      prefetch_bytes(src + call->op->src.stride,
                     min_int(layer->cols * sizeof(float), STREAM_BYTES));
    }
    if (layer->format == FORMAT_HALF) {
      float* dst = (float*)(block->data + row * float_stride(layer));
      if (normalize(dst, src, layer) != dst) memcpy(dst, src, layer->cols * sizeof(float));
    } else {
      quantize_input(layer, block, row, src, x);
    }
  }
#if PAIRS_SATURATE
  if (layer->format == FORMAT_S0) split_tile(layer, block, first % BLOCK_ROWS, rows);
#endif
}

static void input_task(const void* job, int index, int thread) {
  const Call* call = job;
  int first = index * INPUT_TILE;
  prepare_tile(call, shared_inputs(call, first / BLOCK_ROWS), first,
               thread_scratch(call->step, thread));
}

#endif
