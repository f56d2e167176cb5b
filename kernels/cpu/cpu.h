// What Go and the kernels share. Go owns all memory; the kernels allocate nothing.
#ifndef BORA_CPU_H
#define BORA_CPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "pool.h"

enum {
  PAGE_TOKENS = 16,
  MAX_HEAD_DIM = 256,
  MAX_TOP_LOGPROBS = 20,
  // Quantized columns come in chunks of two q4 groups.
  CHUNK = 64,
  GROUP = 32,
  // A product takes this many rows of activations through each panel of weights.
  BLOCK_ROWS = 64,
  // An attention task takes at most this many queries through each block of keys.
  TASK_QUERIES = 48,
  // Float rows are padded to a multiple of this, which is two of the widest vectors.
  ROW_ALIGNMENT = 32,
  // The sampler finds its largest logits through at most this many buckets.
  MAX_BUCKETS = 4096,
};

enum { FORMAT_HALF, FORMAT_S0, FORMAT_Q4 };
enum { ACTIVATION_IDENTITY, ACTIVATION_SWIGLU, ACTIVATION_GELU };
enum { TYPE_F32, TYPE_F16, TYPE_BF16, TYPE_SYNTHETIC };
enum { PEAK_FLOAT, PEAK_INT16, PEAK_INT8, PEAK_INT4, PEAK_MEMORY };
enum { OP_EMBED, OP_APPLY, OP_ATTEND, OP_GATHER, OP_SAMPLE };

// Part and Floats mirror the device package's types.
typedef struct {
  const uint8_t* data;
  int rows, type;
  uint32_t seed;
  float amplitude;
} Part;

typedef struct {
  const Part* parts;
  int rows, cols;
} Floats;

// Stored mirrors quant.Matrix.
typedef struct {
  int format, rows, padded_cols, rotation;
  uint16_t* half;
  float *input_scale, *row_scale;
  int8_t *int8, *offsets;
  uint8_t *codes, *steps;
} Stored;

// Linear is a layer whose weights are repacked into panels; panel.h has the layouts.
typedef struct {
  int format, rows, cols, padded_cols, rotation, activation, panel_count;
  bool accumulate, centered;
  float epsilon;
  size_t panel_bytes;
  uint8_t* panels;
  float *row_scale, *bias;                // in the panels' order of channels
  float *input_scale, *gain, *norm_bias;  // [padded_cols]; the last two may be null
  // s0 only, [padded_cols]: no channel's biased weights in this column's pair sum to more than 255
  // plus this. inputs.h has its use.
  uint8_t* pair_bounds;
} Linear;

// Conversion takes weights from source to stored, from stored to layer, or from source straight
// to layer, in which case stored needs no arrays but input_scale.
typedef struct {
  Pool* pool;
  const Floats* source;  // may be null
  Stored stored;
  const Linear* layer;  // may be null; its arrays start as zeros
  const float* bias;    // may be null
  uint8_t* scratch;     // starts as zeros
  size_t scratch_bytes;
  bool failed;  // set if a weight is not finite or does not fit
} Conversion;

typedef struct {
  float* data;
  int width, stride;
  bool per_output;
} Tensor;

typedef struct {
  int kind;
  int argument;  // OP_ATTEND's layer, OP_SAMPLE's vocabulary
  Tensor dst, src;
  const Linear* linear;
  const struct Adapted* adapted;  // null unless adapters may update the layer
  const Floats *tokens, *positions;
} Op;

// Row is one row of a batch.
typedef struct {
  const int32_t* pages;  // the whole sequence's, shared ones included; one array per span
  int token, position, group, shared_pages;
} Row;

typedef struct {
  int32_t token;
  float value;
} TokenValue;

// Output mirrors device.Output, with its sampler.Params and its device.Draw.
typedef struct {
  const TokenValue* biases;
  const uint32_t* breakers;
  const int32_t* protected_tokens;
  const uint32_t* mask;  // may be null
  int row, bias_count, protected_count, prompt_tokens, top_logprobs, top_k;
  int given_token;  // or -1 to draw one
  int penalty_range, dry_range, dry_allowed_length;
  float repetition_penalty, presence_penalty, frequency_penalty, dry_multiplier, dry_base;
  float top_n_sigma, top_p, top_p_temperature, min_p_distance, xtc_threshold, temperature, uniform;
} Output;

typedef struct {
  TokenValue chosen, top[MAX_TOP_LOGPROBS];
  int dry_comparisons;  // shows tests that DRY's work is linear
} Choice;

// AttentionLayer is what differs between the layers of a Cache.
typedef struct {
  const float* gains;  // [query, key][head_dim] and a vector more, or null if heads have no norm
  float epsilon;
  int window;
} AttentionLayer;

// Cache is the KV pool: [page][layer][KV head] of head pages, which kv.h lays out.
typedef struct {
  uint8_t* pages;
  int32_t* tokens;  // [page][PAGE_TOKENS]
  size_t page_bytes, head_bytes;
  int heads, kv_heads, head_dim, padded_dim;
  bool int8;
  float scale;
  float growth_beta;  // as in device.QueryGrowth
  int growth_period;
  const float* frequencies;
  const AttentionLayer* layers;
} Cache;

typedef struct {
  int first, count;
} Range;

// Step is a batch with the workspace to run it.
typedef struct {
  Pool* pool;
  bool amx;
  bool zen;   // the processor is AMD's
  bool held;  // run leaves out OP_SAMPLE
  Cache cache;
  const Op* ops;
  const Row* rows;
  const Output* outputs;
  Choice* choices;
  int op_count, row_count, output_count;
  uint64_t number;  // of the steps before it

  float* angles;    // [row][cosines, sines][padded_dim]
  Range* ranges;    // attention's tasks: runs of one group's queries, numbered row by row
  uint8_t* inputs;  // the current product's activations, laid out by inputs.h
  uint8_t* scratch;
  size_t scratch_bytes;  // of each thread
  int32_t* histories;    // [thread][2][max_context]: DRY's scratch
  int max_context;
} Step;

// Path is the kernels compiled for one instruction set.
typedef struct {
  int lanes;  // floats in a vector
  void (*run)(const Step* step);
  void (*resume)(const Step* step);  // samples for a held step
  void (*convert)(Conversion* job);
  size_t (*panel_bytes)(const Linear* layer);
  // conversion_bytes sets the job's scratch_bytes, and returns the size of all its scratch.
  size_t (*conversion_bytes)(Conversion* job);
  size_t (*input_bytes)(const Linear* layer, int rows);
  size_t (*scratch_bytes)(const Op* op);
  double (*run_peak)(Pool* pool, int kind, const uint8_t* memory, size_t bytes);
} Path;

// Only those of the architecture are defined.
extern const Path bora_avx512_path, bora_avx512bw_path, bora_avxvnni_path, bora_avx2_path,
    bora_i8mm_path, bora_neon_path, bora_portable_path;

// Asks the operating system to let this process use AMX.
bool bora_request_amx(void);

// Only x86-64 defines this.
bool bora_is_zen(void);

// With BORA_SIMDE defined, the SIMDe library stands in for AVX-512 and AVX-VNNI, and
// amx_model.h for AMX, so that a processor with AVX2 can test their paths.
#ifdef BORA_SIMDE
enum { SIMDE_STANDS_IN = 1 };
#else
enum { SIMDE_STANDS_IN = 0 };
#endif

#endif
