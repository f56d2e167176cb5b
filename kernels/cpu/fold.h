// The arithmetic of attention: some queries against one block of keys.
//
// A query folds blocks of BLOCK_KEYS keys into a running softmax, at absolute positions and in
// order. Within a block the products are exact integers, each query has its own scales, and a
// hidden key weighs exactly zero. So its result cannot depend on the queries beside it, on how
// its prompt was chunked, or on which of its pages are shared.
//
// A tile of queries goes through three stages: scores, weights and values. It is weighed while the
// next tile is scored, since the one mostly waits and adds, and the other only multiplies.
#ifndef BORA_FOLD_H
#define BORA_FOLD_H

#include "prefetch.h"
#include "weigh.h"

enum {
  KEY_PAIR_BYTES = PAGE_TOKENS * 4,
  PAIR_BYTES = 2 * VECTOR_BYTES,
  // One turn of the inner loops takes a run of dimensions or keys.
  RUN_PAIRS = 4,
  RUN = 2 * RUN_PAIRS,
  RUN_BYTES = RUN_PAIRS * PAIR_BYTES,
  ENCODED_LENGTH = MAX_HEAD_DIM + CACHE_LINE / 2,
};

// Queries is the state of a task.
typedef struct {
  Tile tiles[2];
  Query queries[TASK_QUERIES];
  // The rows' odd length in cache lines spreads a tile over the cache's sets.
  int16_t encoded[TASK_QUERIES][ENCODED_LENGTH];
  Sums sums[TASK_QUERIES];
  // The current block of an int8 pool, widened.
  _Alignas(
      CACHE_LINE) uint8_t wide[BLOCK_PAGES * (sizeof(HeadPage) + 4 * PAGE_TOKENS * MAX_HEAD_DIM)];
  uint64_t scouted;  // the task_mark of the task whose first pages have been prefetched
  Tile* scored;      // the tile that waits for its other stages; it may have no rows
} Queries;

// Trail prefetches a list of equally long pieces of memory, RUN_BYTES at a time.
typedef struct {
  const uint8_t *const *piece, *const *end;
  int offset, bytes;
  int wait, period;  // in runs
} Trail;

// Lookahead spreads the reading of later pages over the work on a block. A lone tile outruns
// memory, and Zen then drops prefetches. So it asks again for what its next stage reads.
typedef struct {
  Trail far, near;
} Lookahead;

INLINE void follow(Trail* trail) {
  if (trail->piece == trail->end || --trail->wait > 0) return;
  trail->wait = trail->period;
  prefetch_lines(*trail->piece + trail->offset, 0, RUN_BYTES);
  trail->offset += RUN_BYTES;
  if (trail->offset >= trail->bytes) trail->offset = 0, trail->piece++;
}

// Adds the products of RUN_PAIRS pairs to a tile. Row r's pairs start at pairs + r * stride, and
// the other operand's are step bytes apart.
INLINE void add_pairs(int rows, Ints (*sums)[2], const int16_t* pairs, size_t stride,
                      const uint8_t* left, const uint8_t* right, size_t step, Lookahead* ahead) {
  follow(&ahead->near);
  follow(&ahead->far);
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

INLINE const uint8_t* key_lanes(const Block* block, unsigned key) {
  return (const uint8_t*)block->pages[key / PAGE_TOKENS]->keys + key % PAGE_TOKENS * 4;
}

// Whether a tile of so many rows weighs the one before it within its own loop. That takes 32
// registers, and a row of few vectors.
INLINE bool weighs_meanwhile(int rows) { return LANES == 16 && rows >= 6; }

INLINE void score_tile(int rows, Tile* tile, Tile* before, Queries* state, Lookahead* ahead) {
  const Block* block = &tile->block;
  int steps = 0, all_steps = before->weighed == 0 ? 2 * before->rows : 0;
  for (int key = 0; key < block->keys; key += PANEL) {
    Ints sums[WIDE_TILE][2];
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (Ints){0};
    const uint8_t* left = key_lanes(block, key);
    ptrdiff_t to_right = LANES < PAGE_TOKENS ? VECTOR_BYTES : key_lanes(block, key + LANES) - left;
    const int16_t *pairs = state->encoded[tile->first], *end = pairs + block->padded_dim;
    for (; pairs < end; pairs += RUN, left += RUN_PAIRS * KEY_PAIR_BYTES) {
      if (weighs_meanwhile(rows) && steps < all_steps) {
        steps += weigh_a_step(before, steps, state->queries + before->first);
      }
      add_pairs(rows, sums, pairs, ENCODED_LENGTH, left, left + to_right, KEY_PAIR_BYTES, ahead);
    }
    const Query* queries = state->queries + tile->first;
    UNROLL for (int side = 0; side < 2; side++) {
      Vec scales = block_scales(block, key + side * LANES, false);
      UNROLL for (int r = 0; r < rows; r++) {
        tile->scores[r][key / LANES + side] = to_floats(sums[r][side]) * scales * queries[r].scale;
      }
    }
  }
  if (steps > 0) end_steps(before, steps);
}

INLINE void value_tile(int rows, const Tile* tile, Sums* outputs, Lookahead* ahead) {
  const Block* block = &tile->block;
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
        float* sum = &outputs[r][dim + side * LANES];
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

// Scores queries first to first+rows-1, if there are any, and finishes the tile before them.
OUTLINE void fold_tile(Queries* state, const Block* block, int first, int rows, Lookahead* next) {
  Tile *before = state->scored, *tile = &state->tiles[before == state->tiles];
  tile->block = *block;
  tile->first = first;
  tile->rows = rows;
  tile->weighed = 0;
  state->scored = tile;
  Lookahead ahead = *next;
  if (!weighs_meanwhile(rows) || before->block.masked) weigh(before, state->queries, state->sums);
  WITH_CONSTANT_ROWS(rows, WIDE_TILE, score_tile, tile, before, state, &ahead);
  weigh(before, state->queries, state->sums);
  WITH_CONSTANT_ROWS(before->rows, WIDE_TILE, value_tile, before, state->sums + before->first,
                     &ahead);
  *next = ahead;
}

INLINE void begin_folding(Queries* state) {
  state->scored = state->tiles;
  state->scored->rows = state->scored->weighed = 0;
}

static void finish_tile(Queries* state, Lookahead* ahead) {
  fold_tile(state, &state->scored->block, 0, 0, ahead);
}

// Folds a block into queries first to end-1. coming is the keys of as many later pages.
static void fold_block(Queries* state, const Block* block, int first, int end,
                       const uint8_t* const* coming, bool int8) {
  int pages = divide_up(block->keys, PAGE_TOKENS), tiles = divide_up(end - first, WIDE_TILE);
  int key_bytes = 2 * PAGE_TOKENS * block->padded_dim >> int8;
  Lookahead ahead = {
      .far = {coming, coming + pages, .bytes = 2 * key_bytes, .period = tiles << int8}};
  const uint8_t* next_stages[2 * BLOCK_PAGES];
  Block wide;
  if (int8) {
    finish_tile(state, &ahead);
    wide = widen_block(state, *block);
    block = &wide;
  } else if (tiles == 1) {
    for (int i = 0; i < pages; i++) {
      next_stages[i] = (const uint8_t*)block->pages[i]->keys + key_bytes;
      next_stages[pages + i] = coming[i];
    }
    ahead.near = (Trail){next_stages, next_stages + 2 * pages, .bytes = key_bytes};
  }
  for (int rows; first < end; first += rows) {
    rows = next_tile(end - first, WIDE_TILE);
    fold_tile(state, block, first, rows, &ahead);
  }
  // A lone tile waits for memory, and the first-level cache has no room for a third block.
  if (tiles == 1) finish_tile(state, &ahead);
}

#endif
