// The arithmetic of attention: some queries against one block of keys.
//
// A query folds blocks of BLOCK_KEYS keys into a running softmax, at absolute positions and in
// order. Within a block the products are exact integers, each query has its own scales, and a
// hidden key weighs exactly zero. So its result cannot depend on the queries beside it, on how
// its prompt was chunked, or on which of its pages are shared.
#ifndef BORA_FOLD_H
#define BORA_FOLD_H

#include "call.h"
#include "kv.h"
#include "prefetch.h"

enum {
  BLOCK_PAGES = 4,
  BLOCK_KEYS = BLOCK_PAGES * PAGE_TOKENS,
  BLOCK_VECTORS = BLOCK_KEYS / LANES,
  KEY_PAIR_BYTES = PAGE_TOKENS * 4,
  PAIR_BYTES = 2 * VECTOR_BYTES,
  // One turn of the inner loops takes a run of dimensions or keys.
  RUN_PAIRS = 4,
  RUN = 2 * RUN_PAIRS,
  RUN_BYTES = RUN_PAIRS * PAIR_BYTES,
  ENCODED_LENGTH = MAX_HEAD_DIM + CACHE_LINE / 2,
};

// Scores are in base 2. A weight never falls below 2^FAINTEST, which keeps subnormals away, nor
// exceeds 2^HEADROOM.
#define FAINTEST -60.0f
#define HEADROOM 8.0f

typedef struct {
  Vec total;   // the weights so far, summed lane by lane
  float base;  // the score that weighs 1
  float scale;
  int first_key, last_key;
} Query;

// Tile is what passes between the three stages of a fold.
typedef struct {
  Vec scores[WIDE_TILE][BLOCK_VECTORS];
  int16_t weights[WIDE_TILE][BLOCK_KEYS];
  float gains[WIDE_TILE];  // undo the weights' scaling
} Tile;

// Queries is the state of a task.
typedef struct {
  Tile tile;
  Query queries[TASK_QUERIES];
  // The rows' odd length in cache lines spreads a tile over the cache's sets.
  int16_t encoded[TASK_QUERIES][ENCODED_LENGTH];
  float sums[TASK_QUERIES][MAX_HEAD_DIM + CACHE_LINE / 4];
  // The current block of an int8 pool, widened.
  _Alignas(
      CACHE_LINE) uint8_t wide[BLOCK_PAGES * (sizeof(HeadPage) + 4 * PAGE_TOKENS * MAX_HEAD_DIM)];
} Queries;

// Block is some keys, and the run of queries that is to fold them.
typedef struct {
  const HeadPage* pages[BLOCK_PAGES];  // the last one repeats where the sequence has no more
  int first_key, keys, padded_dim;
  int first_query, end_query;
  bool masked;  // some of those queries cannot see some of its slots
} Block;

// Lookahead spreads the reading of some later pages over the work on a block.
typedef struct {
  const HeadPage* const* page;
  int offset, bytes;  // within the page's keys and values
  int wait, period;   // in runs
} Lookahead;

INLINE void look_ahead(Lookahead* ahead) {
  if (--ahead->wait > 0) return;
  ahead->wait = ahead->period;
  prefetch_lines((const uint8_t*)(*ahead->page)->keys + ahead->offset, 0, RUN_BYTES);
  ahead->offset += RUN_BYTES;
  if (ahead->offset >= ahead->bytes) ahead->offset = 0, ahead->page++;
}

// Adds the products of RUN_PAIRS pairs to a tile. Row r's pairs start at pairs + r * stride, and
// the other operand's are step bytes apart.
INLINE void add_pairs(int rows, Ints (*sums)[2], const int16_t* pairs, size_t stride,
                      const uint8_t* left, const uint8_t* right, size_t step, Lookahead* ahead) {
  look_ahead(ahead);
  UNROLL for (int i = 0; i < RUN_PAIRS; i++) {
    Ints a = load_ints(left + i * step), b = load_ints(right + i * step);
    UNROLL for (int r = 0; r < rows; r++) {
      sums[r][0] = dot_pair(sums[r][0], a, pairs + r * stride, i);
      PIN(sums[r][0]);
      sums[r][1] = dot_pair(sums[r][1], b, pairs + r * stride, i);
      PIN(sums[r][1]);
    }
  }
}

INLINE const uint8_t* key_lanes(const Block* block, int key) {
  return (const uint8_t*)block->pages[key / PAGE_TOKENS]->keys + key % PAGE_TOKENS * 4;
}

INLINE Vec block_scales(const Block* block, int key, bool of_values) {
  const HeadPage* page = block->pages[key / PAGE_TOKENS];
  return load((of_values ? page->value_scales : page->key_scales) + key % PAGE_TOKENS);
}

INLINE void score_tile(int rows, Queries* state, int first, const Block* block, Lookahead* ahead) {
  Tile* tile = &state->tile;
  for (int key = 0; key < block->keys; key += PANEL) {
    Ints sums[WIDE_TILE][2];
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (Ints){0};
    const uint8_t* left = key_lanes(block, key);
    ptrdiff_t to_right = LANES < PAGE_TOKENS ? VECTOR_BYTES : key_lanes(block, key + LANES) - left;
    const int16_t *pairs = state->encoded[first], *end = pairs + block->padded_dim;
    for (; pairs < end; pairs += RUN, left += RUN_PAIRS * KEY_PAIR_BYTES) {
      add_pairs(rows, sums, pairs, ENCODED_LENGTH, left, left + to_right, KEY_PAIR_BYTES, ahead);
    }
    UNROLL for (int side = 0; side < 2; side++) {
      Vec scales = block_scales(block, key + side * LANES, false);
      UNROLL for (int r = 0; r < rows; r++) {
        tile->scores[r][key / LANES + side] =
            to_floats(sums[r][side]) * scales * state->queries[first + r].scale;
      }
    }
  }
}

INLINE Vec relative_weight(Vec score, float base) {
  return power_of_two(maximum(splat(FAINTEST), score - base), true);
}

// Raises a query's base to its largest score. After the first block that is seldom needed, so most
// blocks neither look for a maximum across lanes nor rescale the sums.
OUTLINE void raise_base(Query* query, float* sums, int padded_dim, const Vec* peak) {
  float base = max_lanes(*peak)[0];
  Vec decay = relative_weight(splat(query->base), base);
  query->base = base;
  query->total *= decay;
  for (int dim = 0; dim < padded_dim; dim += LANES) store(sums + dim, load(sums + dim) * decay);
}

INLINE Ints visible_keys(const Query* query, const Block* block, int vector) {
  Ints keys = lane_numbers() + (block->first_key + vector * LANES);
  return (keys >= query->first_key) & (keys <= query->last_key);
}

// Turns each query's scores into int16 weights that carry the values' scales and sum to
// SHORT_RANGE, so that their products with the values fit in an int32. Slots that a query cannot
// see may hold anything, so they are masked and never multiplied by zero. Each stage ends in a
// long wait for a sum across lanes, which the other rows' work hides.
INLINE void weigh_keys(int rows, Queries* state, int first, const Block* block, bool masked) {
  Tile* tile = &state->tile;
  Query* queries = state->queries + first;
  for (int r = 0; r < rows; r++) {
    Vec peak, *scores = tile->scores[r];
    UNROLL for (int i = 0; i < BLOCK_VECTORS; i++) {
      if (masked) {
        scores[i] = choose(visible_keys(&queries[r], block, i), scores[i], splat(-FLT_MAX));
      }
      peak = i ? maximum(peak, scores[i]) : scores[i];
    }
    if (lane_bits(peak > queries[r].base + HEADROOM)) {
      raise_base(&queries[r], state->sums[first + r], block->padded_dim, &peak);
    }
  }
  Vec masses[WIDE_TILE], value_scales[BLOCK_VECTORS];
  UNROLL for (int i = 0; i < BLOCK_VECTORS; i++) {
    value_scales[i] = block_scales(block, i * LANES, true);
  }
  for (int r = 0; r < rows; r++) {
    Query* query = &queries[r];
    Vec total = {0}, mass = {0};
    float base = query->base;
    UNROLL for (int i = 0; i < BLOCK_VECTORS; i++) {
      Vec weight = relative_weight(tile->scores[r][i], base), scaled = weight * value_scales[i];
      if (masked) {
        weight = keep(visible_keys(query, block, i), weight);
        scaled = keep(visible_keys(query, block, i), scaled);
      }
      total = i ? total + weight : weight;
      mass = i ? mass + scaled : scaled;
      tile->scores[r][i] = scaled;
    }
    query->total += total;
    masses[r] = mass;
  }
  for (int r = 0; r < rows; r++) {
    Vec mass = sum_lanes(masses[r]);
    tile->gains[r] = mass[0] * (1 / SHORT_RANGE);
    masses[r] = keep(mass > 0, SHORT_RANGE / mass);
  }
  for (int r = 0; r < rows; r++) {
    const Vec* scaled = tile->scores[r];
    UNROLL for (int i = 0; i < BLOCK_VECTORS; i += 2) {
      store_ints(&tile->weights[r][i * LANES],
                 narrow_to_shorts(round_to_ints(scaled[i] * masses[r]),
                                  round_to_ints(scaled[i + 1] * masses[r])));
    }
  }
}

OUTLINE void weigh_tile(int rows, Queries* state, int first, const Block* block) {
  if (block->masked) {
    weigh_keys(rows, state, first, block, true);
  } else {
    weigh_keys(rows, state, first, block, false);
  }
}

INLINE void value_tile(int rows, Queries* state, int first, const Block* block, Lookahead* ahead) {
  const Tile* tile = &state->tile;
  for (int dim = 0; dim < block->padded_dim; dim += PANEL) {
    Ints sums[WIDE_TILE][2];
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (Ints){0};
    for (size_t key = 0; key < (size_t)block->keys; key += RUN) {
      const uint8_t* left =
          (const uint8_t*)(block->pages[key / PAGE_TOKENS]->keys +
                           value_pairs(block->padded_dim, key % PAGE_TOKENS, dim));
      add_pairs(rows, sums, tile->weights[0] + key, BLOCK_KEYS, left, left + VECTOR_BYTES,
                PAIR_BYTES, ahead);
    }
    UNROLL for (int r = 0; r < rows; r++) {
      UNROLL for (int side = 0; side < 2; side++) {
        float* sum = &state->sums[first + r][dim + side * LANES];
        store(sum, multiply_add(to_floats(sums[r][side]), splat(tile->gains[r]), load(sum)));
      }
    }
  }
}

// Returns a block of an int8 pool with its pages in the task's scratch.
OUTLINE Block widen_block(Queries* state, Block block) {
  size_t bytes = sizeof(HeadPage) + 4 * PAGE_TOKENS * block.padded_dim;
  HeadPage* wide = NULL;
  for (int i = 0; i < BLOCK_PAGES; i++) {
    if (i * PAGE_TOKENS < block.keys) {
      wide = (HeadPage*)(state->wide + i * bytes);
      widen_page(wide, block.pages[i], block.padded_dim);
    }
    block.pages[i] = wide;
  }
  return block;
}

// coming is the pages to prefetch, as many as the block has, and then any others up to BLOCK_PAGES.
OUTLINE void fold_block(Queries* state, const Block* block, const HeadPage* const* coming,
                        bool int8) {
  int first = block->first_query, end = block->end_query;
  Lookahead ahead = {.page = coming,
                     .bytes = 4 * PAGE_TOKENS * block->padded_dim >> int8,
                     .period = divide_up(end - first, WIDE_TILE) << int8};
  Block wide;
  if (int8) {
    wide = widen_block(state, *block);
    block = &wide;
  }
  for (int rows; first < end; first += rows) {
    rows = next_tile(end - first, WIDE_TILE);
    WITH_CONSTANT_ROWS(rows, WIDE_TILE, score_tile, state, first, block, &ahead);
    weigh_tile(rows, state, first, block);
    WITH_CONSTANT_ROWS(rows, WIDE_TILE, value_tile, state, first, block, &ahead);
  }
}

#endif
