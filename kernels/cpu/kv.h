// The KV pages. Keys and values are int16 with a float scale per token and head: as precise as
// float16 at nearly its size, faster to multiply, and exact sums. One head's
// part of a page is
//
//   float key_scales[PAGE_TOKENS], value_scales[PAGE_TOKENS]
//   int16 keys[padded_dim / 2][PAGE_TOKENS][2]    pairs of dimensions; lanes are tokens
//   int16 values[padded_dim / PANEL][PAGE_TOKENS / 2][PANEL][2]
//                                                 pairs of tokens; lanes are dimensions
//
// An int8 pool has bytes in place of those int16, and attention widens a page before it reads it.
// Its keys, and so the queries, go through a Hadamard transform, which spreads their outliers.
#ifndef BORA_KV_H
#define BORA_KV_H

#include "call.h"
#include "rows.h"

typedef struct {
  float key_scales[PAGE_TOKENS], value_scales[PAGE_TOKENS];
  int16_t keys[];
} HeadPage;

// Queries and keys are scaled to this length. Each element then fits in an int16, and by
// Cauchy-Schwarz each product in an int32.
#define SHORT_RANGE 32767.0f
#define BYTE_RANGE 127.0f
// Keeps the scales of all-zero heads, and what attention derives from them, normal numbers.
#define SMALLEST_HEAD 1e-7f

INLINE HeadPage* head_page(const Cache* cache, int page, int layer, int head) {
  size_t index = layer * cache->kv_heads + head;
  return (HeadPage*)(cache->pages + page * cache->page_bytes + index * cache->head_bytes);
}

// Where, from `keys` on, the values of an even slot and the next are, from a dimension on.
INLINE size_t value_pairs(size_t padded_dim, size_t slot, size_t dim) {
  size_t lane = dim % PANEL;
  return PAGE_TOKENS * (padded_dim + dim - lane) + slot * PANEL + 2 * lane;
}

// Copies a head's page from an int8 pool to the 16-bit layout.
INLINE void widen_page(HeadPage* wide, const HeadPage* page, int padded_dim) {
  memcpy(wide, page, sizeof(HeadPage));
  for (int i = 0; i < 2 * PAGE_TOKENS * padded_dim; i += 8 * LANES) {
    UNROLL for (int j = 0; j < 8 * LANES; j += 2 * LANES) {
      store_ints(wide->keys + i + j, (Ints)widen_bytes((const int8_t*)page->keys + i + j));
    }
  }
}

INLINE float* row_angles(const Step* step, int row) {
  return step->angles + (size_t)row * 2 * step->cache.padded_dim;
}

// Records a row's token, and works out the rotation that all layers will share.
static void begin_row_task(const void* job, int index, int thread) {
  const Step* step = job;
  const Cache* cache = &step->cache;
  const Row* row = &step->rows[index];
  if (!cache->pages) return;
  size_t page = row->pages[row->position / PAGE_TOKENS];
  cache->tokens[page * PAGE_TOKENS + row->position % PAGE_TOKENS] = row->token;
  float* angles = row_angles(step, index);
  for (int i = 0; i < cache->head_dim / 2; i++) {
    float angle = cache->frequencies ? row->position * cache->frequencies[i] : 0;
    angles[i] = cosf(angle);
    angles[cache->padded_dim + i] = sinf(angle);
  }
}

INLINE void clear_padding(float* x, const Cache* cache) {
  for (int i = cache->head_dim; i < cache->padded_dim; i++) x[i] = 0;
}

// Copies a head and pads it with zeros. It reads up to a vector past the head.
INLINE void copy_head(float* x, const float* head, const Cache* cache) {
  for (int i = 0; i < cache->head_dim; i += LANES) store(x + i, load(head + i));
  clear_padding(x, cache);
}

// The orthonormal Hadamard transform, in the largest blocks that divide count.
OUTLINE void spread_head(float* x, int count) {
  int block = count & -count;
  float normalizer = 1 / sqrtf(block);
  for (int i = 0; i < count; i += LANES) {
    Vec v = load(x + i) * normalizer;
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
      Vec signs = choose((lane_numbers() & distance) == 0, splat(1), splat(-1));
      v = multiply_add(v, signs, swap_lanes(v, distance));
    }
    store(x + i, v);
  }
  for (int distance = LANES; distance < block; distance *= 2) {
    for (int i = 0; i < count; i += LANES) {
      if (i & distance) continue;
      Vec a = load(x + i), b = load(x + i + distance);
      store(x + i, a + b);
      store(x + i + distance, a - b);
    }
  }
}

// Returns the factor that takes x's largest magnitude to range, and sets the scale that undoes it.
INLINE float fit_range(const float* x, int count, float range, float* scale) {
  float largest = largest_magnitude(x, count) + SMALLEST_HEAD;
  // Integers cannot carry a NaN, so the scale does.
  *scale = largest / range + sum_squares(x, count) * 0;
  return range / largest;
}

// Applies a layer's norm to a query or a key. dst has room for a vector past the padded head.
OUTLINE void normalize_head(float* dst, const float* head, bool is_key, const Cache* cache,
                            const AttentionLayer* layer) {
  copy_head(dst, head, cache);
  store(dst + cache->padded_dim, splat(0));
  float factor = 1 / sqrtf(sum_squares(dst, cache->padded_dim) / cache->head_dim + layer->epsilon);
  const float* gains = layer->gains + is_key * cache->head_dim;
  for (int i = 0; i < cache->head_dim; i += LANES) {
    store(dst + i, load(dst + i) * factor * load(gains + i));
  }
}

// Normalizes and rotates a query or a key of the given row, rounds it and returns its scale. It
// reads up to a vector past the head.
INLINE float encode_head(int16_t* dst, const float* head, bool is_key, const Call* call, int row) {
  const Cache* cache = &call->step->cache;
  const AttentionLayer* layer = &cache->layers[call->op->argument];
  int half = cache->head_dim / 2, padded = cache->padded_dim;
  float normalized[MAX_HEAD_DIM + LANES], x[MAX_HEAD_DIM + LANES];
  if (layer->gains) {
    normalize_head(normalized, head, is_key, cache, layer);
    head = normalized;
  }
  const float *cosines = row_angles(call->step, row), *sines = cosines + padded;
  // Backward, because the first half's last vector may reach into the second half.
  for (int i = (half - 1) & -LANES; i >= 0; i -= LANES) {
    Vec low = load(head + i), high = load(head + half + i);
    Vec cosine = load(cosines + i), sine = load(sines + i);
    store(x + i, low * cosine - high * sine);
    store(x + half + i, high * cosine + low * sine);
  }
  clear_padding(x, cache);
  if (cache->int8) spread_head(x, padded);
  if (cache->int8 && is_key) {
    float scale;
    round_to_shorts(dst, x, padded, fit_range(x, padded, BYTE_RANGE, &scale));
    return scale;
  }
  float length = sqrtf(sum_squares(x, padded)) + SMALLEST_HEAD;
  round_to_shorts(dst, x, padded, SHORT_RANGE / length);
  return length / SHORT_RANGE;
}

static void store_key(HeadPage* page, int slot, const float* key, const Call* call, int row) {
  int16_t shorts[MAX_HEAD_DIM];
  int padded = call->step->cache.padded_dim;
  page->key_scales[slot] = encode_head(shorts, key, true, call, row);
  if (call->step->cache.int8) {
    int8_t* pair = (int8_t*)page->keys + 2 * slot;
    for (int i = 0; i < padded; i += 2, pair += 2 * PAGE_TOKENS) {
      pair[0] = shorts[i];
      pair[1] = shorts[i + 1];
    }
    return;
  }
  for (int i = 0; i < padded; i += 2) {
    memcpy(&page->keys[i * PAGE_TOKENS + 2 * slot], &shorts[i], 4);
  }
}

static void store_value(HeadPage* page, int slot, const float* value, const Cache* cache) {
  int padded = cache->padded_dim;
  float x[MAX_HEAD_DIM];
  copy_head(x, value, cache);
  float* scale = &page->value_scales[slot];
  if (cache->int8) {
    int16_t shorts[MAX_HEAD_DIM];
    round_to_shorts(shorts, x, padded, fit_range(x, padded, BYTE_RANGE, scale));
    int shift = slot % 2 * 8;
    for (int i = 0; i < padded; i += PANEL) {
      int8_t* pairs = (int8_t*)page->keys + value_pairs(padded, slot & ~1, i);
      Halfwords own = (Halfwords)load_ints(shorts + i) & 0xff;
      Halfwords other = (Halfwords)load_ints(pairs) & (uint16_t)(0xff00 >> shift);
      store_ints(pairs, (Ints)(own << shift | other));
    }
    return;
  }
  float factor = fit_range(x, padded, SHORT_RANGE, scale);
  int shift = slot % 2 * 16;
  for (int i = 0; i < padded; i += LANES) {
    int16_t* pairs = page->keys + value_pairs(padded, slot & ~1, i);
    Words own = (Words)round_to_ints(load(x + i) * factor) & 0xffff;
    Words other = (Words)load_ints(pairs) & 0xffff0000u >> shift;
    store_ints(pairs, (Ints)(own << shift | other));
  }
}

INLINE const float* new_head(const Call* call, int row, int kv_head, bool is_value) {
  const Cache* cache = &call->step->cache;
  int head = cache->heads + is_value * cache->kv_heads + kv_head;
  return tensor_row(&call->op->src, row) + head * cache->head_dim;
}

INLINE void prefetch_key_and_value(const Call* call, int row, int head) {
  size_t bytes = call->step->cache.head_dim * sizeof(float);
  prefetch_bytes(new_head(call, row, head, false), bytes);
  prefetch_bytes(new_head(call, row, head, true), bytes);
}

OUTLINE void store_key_and_value(const Call* call, int index, int head) {
  const Cache* cache = &call->step->cache;
  const Row* row = &call->step->rows[index];
  int slot = row->position % PAGE_TOKENS;
  HeadPage* page =
      head_page(cache, row->pages[row->position / PAGE_TOKENS], call->op->argument, head);
  store_key(page, slot, new_head(call, index, head, false), call, index);
  store_value(page, slot, new_head(call, index, head, true), cache);
}

// Whether a row is the first that its span writes to a page.
INLINE bool opens_run(const Row* rows, int index) {
  return index == 0 || rows[index].position % PAGE_TOKENS == 0 ||
         rows[index].pages != rows[index - 1].pages;
}

// Stores one KV head of the runs that open among PAGE_TOKENS rows. Neighbouring slots share
// words, so a page must have one writer.
static void store_task(const void* job, int index, int thread) {
  const Call* call = job;
  const Step* step = call->step;
  int per_head = divide_up(step->row_count, PAGE_TOKENS), head = index / per_head;
  int first = index % per_head * PAGE_TOKENS, end = min_int(first + PAGE_TOKENS, step->row_count);
  while (first < end && !opens_run(step->rows, first)) first++;
  if (first == end) return;
  while (end < step->row_count && !opens_run(step->rows, end)) end++;
  for (int r = first; r < end; r++) prefetch_key_and_value(call, r, head);
  for (int r = first; r < end; r++) store_key_and_value(call, r, head);
}

static void store_keys_and_values(const Call* call) {
  const Step* step = call->step;
  int per_head = divide_up(step->row_count, PAGE_TOKENS);
  bora_pool_run(step->pool, store_task, call, per_head * step->cache.kv_heads);
}

#endif
