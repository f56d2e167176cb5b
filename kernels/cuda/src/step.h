// A step as the device sees it, and the C interface of the kernels that work on one. The Go
// package internal/step writes these records and describes them in full.
//
// Whatever changes from step to step is read from device memory, so that a graph can be replayed.
// The counts that a launcher takes only size its grid, and may exceed the real ones.
#pragma once

#include <stdbool.h>

#include "runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BORA_PAGE_TOKENS = 16, BORA_TILE_ROWS = 64, BORA_MAX_TOP = 20, BORA_SCHEDULES = 4 };
enum { BORA_PER_TOKEN, BORA_PER_OUTPUT };
enum { BORA_F32, BORA_F16, BORA_BF16 };

typedef struct {
  int32_t items, merges;
} bora_counts;

typedef struct {
  // The device address of the KV pool, which pages.cuh lays out.
  uint64_t pool;
  int32_t rows, outputs, copies;
  // By extent.
  int32_t items[2], merges[2];
  bora_counts counts[BORA_SCHEDULES];
} bora_header;

typedef struct {
  int32_t token, position;
  int32_t shared_entry, shared_pages, own_entry;
  int32_t pool_slot;
} bora_row;

typedef struct {
  int32_t row, prompt_tokens, top_logprobs, top_k;
  int32_t given_token;
  int32_t first_bias_word, biases, first_protected_word, protected_tokens, first_breaker_word;
  int32_t penalty_range, dry_range, dry_allowed_length;
  float uniform, exponent_scale, top_p_scale;
  float top_n_sigma, top_p, min_p_distance, xtc_threshold;
  float repetition_penalty, presence_penalty, frequency_penalty, dry_multiplier, dry_log2_base;
} bora_output;

// As device.Masking.
typedef struct {
  int32_t mask;
  bool unbiased;
} bora_masking;

typedef struct {
  int32_t first_row, rows;
  int32_t shared_entry, shared_pages, own_entry, own_pages;
  int32_t partial;
} bora_item;

typedef struct {
  int32_t first_row, rows, first_partial, partials;
} bora_merge;

typedef struct {
  int32_t from, to;
} bora_page_copy;

typedef struct {
  int32_t token;
  float logprob;
} bora_logprob;

typedef struct {
  bora_logprob chosen, top[BORA_MAX_TOP];
} bora_result;

// A runner's shape and device memory, which stay the same for all its steps.
typedef struct {
  int layers, heads, kv_heads, head_dim;
  bool int8_pages;
  // The 16-byte chunks from one page of the pool to the next.
  int page_stride;
  float scale;
  // As in device.QueryGrowth.
  float growth_beta;
  int growth_period;
  // The number of attention's items that fill the card.
  int attention_wave;

  const bora_header* header;
  const bora_row* rows;
  const bora_output* outputs;
  const bora_item* items[BORA_SCHEDULES];
  const bora_merge* merges[BORA_SCHEDULES];
  const bora_page_copy* copies;
  // Page entries, biases, protected tokens and tables of breakers.
  const uint32_t* words;

  // [rows], with the previous step's samples filled in.
  int32_t* tokens;
  // [head_dim / 2], or null for no rotation.
  const float* frequencies;
  // [rows][cosine, sine][head_dim / 2]
  float* rotations;
  // [rows][heads][head_dim], rotated: float16, or for int8 pages int16 with scales [rows][heads].
  uint16_t* queries;
  float* query_scales;
  // [partial][kv head][BORA_TILE_ROWS][head_dim], and for each row the base of its exponents
  // and the sum of its weights.
  float *partial_values, *partial_weights;
  // [outputs][vocabulary / 32, rounded up], as device.Masks.
  const uint32_t* masks;
  // [sampling_blocks][vocabulary]: logits with masks, biases and penalties.
  float* scores;
  // [sampling_blocks][2][max_context]: DRY's scratch.
  int32_t* histories;
  int sampling_blocks, max_context;
  // [outputs]
  bora_result* results;
} bora_step;

typedef struct {
  // [rows][width], or null for no table.
  const void* values;
  int dtype;
} bora_table;

// What attention has for each layer.
typedef struct {
  int index, window;
  // [query, key][head_dim], or null if the heads have no norm.
  const float* gains;
  float epsilon;
} bora_layer;

// Copies pages, then resolves the rows' tokens, stores them in their pages and works out the
// rows' rotations for all layers.
bora_status bora_begin_step(const bora_step* step, int copies, int rows, bora_stream stream);

// Writes `count` synthetic weights as float16.
bora_status bora_make_table(void* values, int64_t count, uint32_t seed, float amplitude,
                            bora_stream stream);
bora_status bora_embed(const bora_step* step, float* dst, int width, bora_table tokens,
                       bora_table positions, int rows, bora_stream stream);
bora_status bora_gather(const bora_step* step, float* dst, const float* src, int width, int outputs,
                        bora_stream stream);

// Normalizes and rotates queries and keys, and stores keys and values in their pages.
bora_status bora_store_kv(const bora_step* step, const void* qkv, int dtype, bora_layer layer,
                          int rows, bora_stream stream);
bora_status bora_attend(const bora_step* step, void* dst, int dtype, int extent, int schedule,
                        bora_layer layer, int items, int merges, bora_stream stream);
// How many blocks of the attention kernel a multiprocessor of this card holds.
int bora_attention_residency(const bora_card* card, int head_dim, bool int8_pages);

// Samples for the step's outputs from `first` up to `end`, which may exceed their number.
// `maskings` is null, or has one for each output.
bora_status bora_sample(const bora_step* step, const float* logits, int width, int vocabulary,
                        int first, int end, const bora_masking* maskings, bora_stream stream);

#ifdef __cplusplus
}
#endif
