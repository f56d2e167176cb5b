// The softmax of attention, for one block of keys.
//
// A query's scores become int16 weights that carry the values' scales and sum to SHORT_RANGE, so
// that their products with the values fit in an int32. Slots that a query cannot see may hold
// anything, so they are masked and never multiplied by zero.
#ifndef BORA_WEIGH_H
#define BORA_WEIGH_H

#include "kv.h"

enum {
  BLOCK_PAGES = 4,
  BLOCK_KEYS = BLOCK_PAGES * PAGE_TOKENS,
  BLOCK_VECTORS = BLOCK_KEYS / LANES,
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

// Sums is a query's weighted values so far.
typedef float Sums[MAX_HEAD_DIM + CACHE_LINE / 4];

typedef struct {
  const HeadPage* pages[BLOCK_PAGES];  // the last one repeats where the sequence has no more
  int first_key, keys, padded_dim;
  bool masked;  // some of the queries cannot see some of its slots
} Block;

// Tile is a few of a task's queries on their way through a block.
typedef struct {
  Vec scores[WIDE_TILE][BLOCK_VECTORS];
  Vec masses[WIDE_TILE];  // lane by lane at first, and then the factors that fit_mass gives
  int16_t weights[WIDE_TILE][BLOCK_KEYS];
  float gains[WIDE_TILE];  // undo the weights' scaling
  Block block;
  int first, rows;
  int weighed;  // so many rows have their weights
} Tile;

// A new query's sums may hold anything, since its first base clears them.
INLINE Query new_query(int first_key, int last_key) {
  return (Query){.base = -FLT_MAX, .first_key = first_key, .last_key = last_key};
}

INLINE Vec block_scales(const Block* block, unsigned key, bool of_values) {
  const HeadPage* page = block->pages[key / PAGE_TOKENS];
  return load((of_values ? page->value_scales : page->key_scales) + key % PAGE_TOKENS);
}

INLINE Ints visible_keys(const Query* query, const Block* block, int vector) {
  Ints keys = lane_numbers() + (block->first_key + vector * LANES);
  return (keys >= query->first_key) & (keys <= query->last_key);
}

INLINE Vec relative_weight(Vec score, float base) {
  return power_of_two(maximum(splat(FAINTEST), score - base), true);
}

INLINE Vec peak_scores(const Vec* scores) {
  Vec peak = scores[0];
  UNROLL for (int i = 1; i < BLOCK_VECTORS; i++) peak = maximum(peak, scores[i]);
  return peak;
}

INLINE bool outgrow_base(const Vec* scores, const Query* query) {
  return lane_bits(peak_scores(scores) - query->base > HEADROOM);
}

// Raises a query's base to its largest score. After the first block that is seldom needed, so most
// blocks neither look for a maximum across lanes nor rescale the sums.
OUTLINE void raise_base(Query* query, const Vec* scores, float* sums, int padded_dim) {
  float base = max_lanes(peak_scores(scores))[0];
  Vec decay = relative_weight(splat(query->base), base);
  Ints begun = splat(query->base) > -FLT_MAX;
  query->base = base;
  query->total *= decay;
  for (int dim = 0; dim < padded_dim; dim += LANES)
    store(sums + dim, keep(begun, load(sums + dim)) * decay);
}

// Replaces a row's scores by its weights times the values' scales, and sums those to its mass.
INLINE void exponentiate(Tile* tile, int row, Query* query, const Block* block, bool masked) {
  Vec total = {0}, mass = {0};
  float base = query->base;
  UNROLL for (int i = 0; i < BLOCK_VECTORS; i++) {
    Vec weight = relative_weight(tile->scores[row][i], base);
    Vec scaled = weight * block_scales(block, i * LANES, true);
    if (masked) {
      weight = keep(visible_keys(query, block, i), weight);
      scaled = keep(visible_keys(query, block, i), scaled);
    }
    total = i ? total + weight : weight;
    mass = i ? mass + scaled : scaled;
    tile->scores[row][i] = scaled;
  }
  query->total += total;
  tile->masses[row] = mass;
}

// Sets a row's gain, and replaces its mass by the factor that takes it to SHORT_RANGE.
INLINE void fit_mass(Tile* tile, int row) {
  Vec mass = sum_lanes(tile->masses[row]);
  tile->gains[row] = mass[0] * (1 / SHORT_RANGE);
  tile->masses[row] = keep(mass > 0, SHORT_RANGE / mass);
}

INLINE void round_weights(Tile* tile, int row) {
  Vec *scaled = tile->scores[row], factor = tile->masses[row];
  UNROLL for (int i = 0; i < BLOCK_VECTORS; i += 2) {
    store_ints(
        &tile->weights[row][i * LANES],
        narrow_to_shorts(round_to_ints(scaled[i] * factor), round_to_ints(scaled[i + 1] * factor)));
  }
}

// Weighs an unmasked tile in small steps, two for each row, unless a base must rise. No step waits
// for its own results or calls anything, so another loop's sums can stay in their registers.
INLINE bool weigh_a_step(Tile* tile, unsigned step, Query* queries) {
  int row = step / 2;
  if (step % 2) {
    if (row > 0) round_weights(tile, row - 1);
    fit_mass(tile, row);
    return true;
  }
  if (outgrow_base(tile->scores[row], &queries[row])) return false;
  exponentiate(tile, row, &queries[row], &tile->block, false);
  return true;
}

// Completes the rows that so many steps began.
OUTLINE void end_steps(Tile* tile, int steps) {
  tile->weighed = divide_up(steps, 2);
  if (steps % 2) fit_mass(tile, tile->weighed - 1);
  for (int r = max_int(steps / 2 - 1, 0); r < tile->weighed; r++) round_weights(tile, r);
}

// Each stage ends in a long wait, which the other rows' work hides.
INLINE void weigh_in_stages(Tile* tile, Query* queries, Sums* sums, bool masked) {
  const Block block = tile->block;
  int first = tile->weighed, rows = tile->weighed = tile->rows;
  for (int r = first; r < rows; r++) {
    Vec* scores = tile->scores[r];
    UNROLL for (int i = 0; masked && i < BLOCK_VECTORS; i++) {
      scores[i] = choose(visible_keys(&queries[r], &block, i), scores[i], splat(-FLT_MAX));
    }
    if (outgrow_base(scores, &queries[r]))
      raise_base(&queries[r], scores, sums[r], block.padded_dim);
  }
  for (int r = first; r < rows; r++) exponentiate(tile, r, &queries[r], &block, masked);
  for (int r = first; r < rows; r++) fit_mass(tile, r);
  for (int r = first; r < rows; r++) round_weights(tile, r);
}

OUTLINE void weigh_rest(Tile* tile, Query* queries, Sums* sums) {
  if (tile->block.masked) {
    weigh_in_stages(tile, queries, sums, true);
  } else {
    weigh_in_stages(tile, queries, sums, false);
  }
}

// Weighs the rows that are left. queries and sums are the task's.
INLINE void weigh(Tile* tile, Query* queries, Sums* sums) {
  if (tile->weighed < tile->rows) weigh_rest(tile, queries + tile->first, sums + tile->first);
}

#endif
