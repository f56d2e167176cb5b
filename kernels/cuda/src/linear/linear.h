// Linear layers: quantizing weights, laying them out, and multiplying by them. Every function that
// takes a stream only enqueues work, and every pointer in a struct is to device memory.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BORA_FORMAT_NONE, BORA_FORMAT_S0, BORA_FORMAT_Q4 };
enum { BORA_ACTIVATION_IDENTITY, BORA_ACTIVATION_SWIGLU, BORA_ACTIVATION_GELU };
enum { BORA_PART_F32, BORA_PART_F16, BORA_PART_BF16, BORA_PART_SYNTHETIC };

// A row of activations is held in one block's registers.
enum { BORA_MAX_LINEAR_COLS = 32768, BORA_COLUMN_VECTOR_ALIGNMENT = 1024 };

// A loaded layer. layout.cuh describes weights and groups.
typedef struct {
  int format, activation, accumulate;
  int channels, padded_channels;  // padded to 16
  int cols, padded_cols;          // padded to 64
  int rotation_block;
  int normalizes, centers;
  float epsilon;
  uint8_t* weights;
  uint8_t* groups;
  float* channel_terms;  // [padded_channels][scale, bias], in the order of the weights
  // The norm's gain (or 1) and bias (or null), times the matrix's input scale. They are padded with
  // zeros to a multiple of BORA_COLUMN_VECTOR_ALIGNMENT.
  const float* column_scale;
  const float* column_bias;
} bora_linear;

// What a product reads and writes. Types are device.DType's values.
typedef struct {
  // [rows][cols]. With a 16-bit type, cols is a multiple of 4.
  const void* input;
  int input_type;
  // [rows][padded_cols] int8, or under none [rows][high, low][padded_cols] float16.
  void* activations;
  // [rows]. A scale is never negative, so its sign bit is free to mark a row that has an adapter.
  float* token_scales;
  int32_t* token_sums;  // [rows]: the sum of a row of activations, under q4
  // [splits][rows][channels] int32, or under none float32, for the padded channels that are not
  // finished by the kernel that sums them.
  void* sums;
  // Always float32 for a layer that accumulates.
  void* output;
  int output_type;
  // Null, or [rows][padded_channels] in the order of the weights. The marked rows' results also go
  // here, before any activation or rounding.
  float* bare;
} bora_product_buffers;

// As step.AdapterTile.
enum { BORA_ADAPTER_TILE_ROWS = 16 };
typedef struct {
  int32_t slot, count;
  int32_t rows[BORA_ADAPTER_TILE_ROWS];
} bora_adapter_tile;

// Fills activations, token_scales and token_sums from the input.
bora_status bora_product_input(const bora_linear* layer, const bora_product_buffers* buffers,
                               int rows, bora_stream stream);
// Does so as under none, and only for the rows of some tiles.
bora_status bora_tiles_input(const bora_linear* layer, const bora_product_buffers* buffers,
                             const bora_adapter_tile* tiles, int count, bora_stream stream);

// A block of the product takes `rows` tokens by `channels` channels, `cols` columns a stage.
enum { BORA_RING_DEPTHS = 3 };
typedef struct {
  int format, rows, channels, cols;
  int resident_blocks;  // at least so many run on a multiprocessor at once
  int stage_bytes;
  int stages[BORA_RING_DEPTHS];  // the depths that its ring may have, least first
} bora_tile;

int bora_tile_count(void);
bora_tile bora_tile_at(int index);

// How a product is shared among blocks. Past the first whole_channels, a multiple of the tile's,
// each block sums one of `splits` shares of K.
typedef struct {
  int tile, stages, splits, whole_channels;
} bora_schedule;

// Fills output from the activations.
bora_status bora_product(const bora_linear* layer, const bora_product_buffers* buffers, int rows,
                         bora_schedule schedule, bora_stream stream);
// Fills output from sums, which hold the channels from first_channel on.
bora_status bora_product_finish(const bora_linear* layer, const bora_product_buffers* buffers,
                                int rows, int splits, int first_channel, bora_stream stream);
// Writes a q4 layer's weights in s0's layout.
bora_status bora_expand_q4(const bora_linear* layer, uint8_t* expanded, bora_stream stream);

// The arrays of a quant.Matrix. `values` is its Half, Int8 or Codes.
typedef struct {
  int format, cols, padded_cols, rotation_block;
  float* input_scale;
  float* row_scale;
  uint8_t* values;
  uint8_t* steps;
  int8_t* offsets;
} bora_matrix;

// Rows of unquantized weights, which are a matrix's rows from first_row on.
typedef struct {
  const void* data;
  int type, rows, first_row;
  uint32_t seed;
  float amplitude;
} bora_part;

// Adds each column's squares to squares[BORA_SURVEY_BANDS][cols], and lowers *first_fault to the
// index (row * cols + column) of any weight that the matrix's format cannot hold.
enum { BORA_SURVEY_BANDS = 16 };
bora_status bora_survey_part(const bora_matrix* matrix, const bora_part* part, double* squares,
                             unsigned long long* first_fault, bora_stream stream);
// Fills the part's rows of the matrix, whose input_scale must be set. q4 works through `scratch`,
// which holds scratch_rows rows of padded_cols floats.
bora_status bora_quantize_part(const bora_matrix* matrix, const bora_part* part, float* scratch,
                               int scratch_rows, bora_stream stream);
// Fills a layer's weights, groups and channel_terms. bias is [channels] or null.
bora_status bora_repack(const bora_linear* layer, const bora_matrix* matrix, const float* bias,
                        bora_stream stream);

// For checking products on the card. A probe is an input whose rows repeat with this period, so
// that a few rows of a slow, plain product vouch for any number of a fast one.
enum { BORA_PROBE_PERIOD = 13 };
bora_status bora_fill_probe(void* input, int type, int rows, int cols, bora_stream stream);
// Forgets the thread's last error, which a library would take for its own, and waits for the
// stream. It fails only if the card has faulted.
bora_status bora_recover(bora_stream stream);
// Fills sums from the activations, without tensor cores or shared memory.
bora_status bora_plain_sums(const bora_linear* layer, const bora_product_buffers* buffers, int rows,
                            bora_stream stream);
// Raises peaks[0] to the largest difference of output from one period of expected rows, which is
// NaN if any is, and peaks[1] to the largest expected magnitude. A difference counts only as far as
// it exceeds `rounding` times the sum of the two values' magnitudes.
bora_status bora_compare_probe(const void* output, const void* expected, int type, int rows,
                               int width, float rounding, float* peaks, bora_stream stream);

#ifdef __cplusplus
}
#endif
