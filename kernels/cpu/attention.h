// Causal attention over the pages of kv.h: divides it into tasks, and leads each through its pages.
#ifndef BORA_ATTENTION_H
#define BORA_ATTENTION_H

#include "call.h"
#include "fold.h"
#include "kv.h"

// Attending is the job of attend_task. A task takes one range of queries for one KV head.
typedef struct {
  Call call;
  int range_count;
  // Each task stores its own rows' keys and values, which no other reads. That saves a job, and
  // finds their pages already in the cache.
  bool stores;
} Attending;

// Sweep is a run of keys that a run of a task's queries reads through the same pages.
typedef struct {
  const int32_t* pages;
  int head, first_query, end_query;
  int first_key, last_key;        // the first begins a block
  int first_common, last_common;  // the keys that every one of the queries sees
} Sweep;

// Scout goes one block ahead of the folding through a list of sweeps.
typedef struct {
  const Call* call;
  const Sweep *sweep, *end;
  int key;
} Scout;

// The row of the batch behind a row of the destination.
INLINE int source_row(const Call* call, int row) {
  return call->op->dst.per_output ? call->step->outputs[row].row : row;
}

INLINE int grouped_heads(const Cache* cache) { return cache->heads / cache->kv_heads; }

INLINE const Row* first_row(const Call* call, Range range) {
  return &call->step->rows[source_row(call, range.first / grouped_heads(&call->step->cache))];
}

INLINE int first_visible(const Call* call, const Row* row) {
  int window = call->step->cache.layers[call->op->argument].window;
  return window ? max_int(0, row->position + 1 - window) : 0;
}

INLINE const HeadPage* sweep_page(const Call* call, const Sweep* sweep, unsigned key) {
  return head_page(&call->step->cache, sweep->pages[key / PAGE_TOKENS], call->op->argument,
                   sweep->head);
}

// Adds a sweep of whatever its queries see among keys from to to-1, if they see any.
static Sweep* add_sweep(Sweep* sweeps, Sweep sweep, const Query* queries, int from, int to) {
  sweep.first_key = sweep.last_common = INT32_MAX;
  for (int i = sweep.first_query; i < sweep.end_query; i++) {
    sweep.first_key = min_int(sweep.first_key, queries[i].first_key);
    sweep.last_key = max_int(sweep.last_key, queries[i].last_key);
    sweep.first_common = max_int(sweep.first_common, queries[i].first_key);
    sweep.last_common = min_int(sweep.last_common, queries[i].last_key);
  }
  sweep.first_key = max_int(from, sweep.first_key & -BLOCK_KEYS);
  sweep.last_key = min_int(sweep.last_key, to - 1);
  *sweeps = sweep;
  return sweeps + (sweep.first_key <= sweep.last_key);
}

// The keys of a task's first query, with which the task begins.
static Sweep opening_sweep(const Attending* attending, int index) {
  const Call* call = &attending->call;
  const Row* row = first_row(call, call->step->ranges[index % attending->range_count]);
  return (Sweep){.pages = row->pages,
                 .head = index / attending->range_count,
                 .first_key = first_visible(call, row) & -BLOCK_KEYS,
                 .last_key = row->position};
}

// Returns the scout's next page, whose scales it prefetches. At the end it repeats the last.
INLINE const HeadPage* scout_page(Scout* scout) {
  const HeadPage* page = sweep_page(scout->call, scout->sweep, scout->key);
  prefetch_lines(page, 0, sizeof(HeadPage));
  if (scout->key + PAGE_TOKENS <= scout->sweep->last_key) {
    scout->key += PAGE_TOKENS;
  } else if (scout->sweep + 1 < scout->end) {
    scout->key = (++scout->sweep)->first_key;
  }
  return page;
}

static void fold_sweep(const Call* call, const Sweep* sweep, Queries* state, Scout* scout) {
  const Cache* cache = &call->step->cache;
  for (int key = sweep->first_key; key <= sweep->last_key; key += BLOCK_KEYS) {
    Block block = {
        .first_key = key,
        .keys = min_int(BLOCK_KEYS, sweep->last_key + 1 - key),
        .padded_dim = cache->padded_dim,
        .masked = key < sweep->first_common || key + BLOCK_KEYS - 1 > sweep->last_common};
    const uint8_t* coming[BLOCK_PAGES];
    UNROLL for (int i = 0; i < BLOCK_PAGES; i++) {
      bool used = i == 0 || i * PAGE_TOKENS < block.keys;
      block.pages[i] = used ? sweep_page(call, sweep, key + i * PAGE_TOKENS) : block.pages[i - 1];
      if (used) coming[i] = (const uint8_t*)scout_page(scout)->keys;
    }
    fold_block(state, &block, sweep->first_query, sweep->end_query, coming, cache->int8);
  }
}

INLINE float query_growth(const Cache* cache, int position) {
  return cache->growth_period ? 1 + cache->growth_beta * log1pf(position / cache->growth_period)
                              : 1;
}

// Place is where a query is in the tensors.
typedef struct {
  int src_row, dst_row, column;
} Place;

static void place_queries(Place* places, const Call* call, int kv_head, Range range) {
  const Cache* cache = &call->step->cache;
  int grouped = grouped_heads(cache), row = range.first / grouped, head = range.first % grouped;
  for (int i = 0; i < range.count; i++) {
    places[i] = (Place){source_row(call, row), row, (kv_head * grouped + head) * cache->head_dim};
    if (++head == grouped) head = 0, row++;
  }
}

// Asks for a task's queries, and for any keys and values that it stores, which other cores may
// hold.
static void prefetch_inputs(const Attending* attending, int index) {
  const Call* call = &attending->call;
  const Cache* cache = &call->step->cache;
  Range range = call->step->ranges[index % attending->range_count];
  int head = index / attending->range_count, grouped = grouped_heads(cache);
  int width = grouped * cache->head_dim, end = divide_up(range.first + range.count, grouped);
  for (int r = range.first / grouped; r < end; r++) {
    int row = source_row(call, r);
    prefetch_bytes(tensor_row(&call->op->src, row) + head * width, width * sizeof(float));
    prefetch_bytes(row_angles(call->step, row), 2 * cache->padded_dim * sizeof(float));
    if (attending->stores) prefetch_key_and_value(call, row, head);
  }
}

static void encode_query(const Call* call, Place place, Queries* state, int index) {
  const Cache* cache = &call->step->cache;
  const float* head = tensor_row(&call->op->src, place.src_row) + place.column;
  Query* query = &state->queries[index];
  query->scale = encode_head(state->encoded[index], head, false, call, place.src_row) *
                 cache->scale * LOG2_E * query_growth(cache, query->last_key);
  // Another core may hold the destination.
  prefetch_to_write(tensor_row(&call->op->dst, place.dst_row) + place.column,
                    cache->head_dim * sizeof(float));
}

static void end_query(const Call* call, Place place, Queries* state, int index) {
  int head_dim = call->step->cache.head_dim, dim = 0;
  float *sums = state->sums[index], *dst = tensor_row(&call->op->dst, place.dst_row) + place.column;
  Vec factor = 1 / sum_lanes(state->queries[index].total);
  for (; dim + LANES <= head_dim; dim += LANES) store(dst + dim, load(sums + dim) * factor);
  for (; dim < head_dim; dim++) dst[dim] = sums[dim] * factor[0];
}

INLINE uint64_t task_mark(const Call* call, int index) { return call->serial << 32 | index; }

// The queries go together over their group's shared blocks, and then span by span.
static void attend_task(const void* job, int index, int thread) {
  const Attending* attending = job;
  const Call* call = &attending->call;
  const Step* step = call->step;
  Range range = step->ranges[index % attending->range_count];
  int head = index / attending->range_count;
  Queries* state = thread_scratch(step, thread);
  Place places[TASK_QUERIES];
  bool scouted = state->scouted == task_mark(call, index);
  state->scouted = task_mark(call, index + 1);
  if (!scouted) prefetch_inputs(attending, index);
  place_queries(places, call, head, range);
  for (int i = 0; i < range.count; i++) {
    const Row* row = &step->rows[places[i].src_row];
    state->queries[i] = new_query(first_visible(call, row), row->position);
  }

  const Row* row = first_row(call, range);
  int shared_keys = row->shared_pages / BLOCK_PAGES * BLOCK_KEYS;
  Sweep sweeps[1 + TASK_QUERIES + 1];
  Sweep *own = add_sweep(sweeps, (Sweep){row->pages, head, 0, range.count}, state->queries, 0,
                         shared_keys),
        *end = own;
  for (int first = 0, next = 0; first < range.count; first = next) {
    const int32_t* pages = step->rows[places[first].src_row].pages;
    while (next < range.count && step->rows[places[next].src_row].pages == pages) next++;
    end = add_sweep(end, (Sweep){pages, head, first, next}, state->queries, shared_keys, INT32_MAX);
  }

  // The thread's next task is mostly the next in number.
  Scout scout = {call, sweeps, end, sweeps->first_key};
  if (index + 1 < attending->range_count * step->cache.kv_heads) {
    *end = opening_sweep(attending, index + 1);
    scout.end++;
  }
  for (int i = 0; i < BLOCK_PAGES; i++) {
    const HeadPage* page = scout_page(&scout);
    // The keys are enough, as the values are asked for while those are multiplied.
    if (!scouted) prefetch_bytes(page, step->cache.head_bytes / 2);
  }
  for (int i = 0; i < range.count; i++) encode_query(call, places[i], state, i);
  begin_folding(state);
  for (const Sweep* sweep = sweeps; sweep < end; sweep++) {
    if (sweep == end - 1 && scout.end > end) prefetch_inputs(attending, index + 1);
    if (attending->stores && sweep >= own) {
      store_key_and_value(call, places[sweep->first_query].src_row, head);
    }
    fold_sweep(call, sweep, state, &scout);
  }
  finish_tile(state, &(Lookahead){0});
  for (int i = 0; i < range.count; i++) end_query(call, places[i], state, i);
}

// Splits each group's queries evenly into ranges of at most most, and returns their number. A
// range has whole rows if a row's queries fit.
static int divide_queries(const Call* call, int most) {
  const Step* step = call->step;
  int grouped = grouped_heads(&step->cache), unit = grouped <= most ? grouped : 1, count = 0;
  for (int row = 0, first = 0; row < call->rows;) {
    int group = step->rows[source_row(call, row)].group;
    while (row < call->rows && step->rows[source_row(call, row)].group == group) row++;
    for (int size; first < row * grouped; first += size) {
      size = unit * next_tile((row * grouped - first) / unit, most / unit);
      step->ranges[count++] = (Range){first, size};
    }
  }
  return count;
}

static bool has_only_one_row_spans(const Step* step) {
  for (int i = 1; i < step->row_count; i++) {
    if (step->rows[i].pages == step->rows[i - 1].pages) return false;
  }
  return true;
}

static void plan_tasks(Attending* attending, const Call* call) {
  const Step* step = call->step;
  // Longer ranges read the keys fewer times; shorter ones keep all threads busy.
  int threads = bora_pool_threads(step->pool), most = 2 * TASK_QUERIES, tasks;
  do {
    most /= 2;
    attending->range_count = divide_queries(call, most);
    tasks = attending->range_count * step->cache.kv_heads;
  } while (tasks % threads != 0 && tasks < 4 * threads && most / 2 >= WIDE_TILE);
  attending->stores = !call->op->dst.per_output && grouped_heads(&step->cache) <= most &&
                      has_only_one_row_spans(step);
}

// attending starts each step as zeros, and carries the plan from layer to layer.
static void attend(Attending* attending, const Call* call) {
  const Op* last = attending->call.op;
  if (!last || last->dst.per_output != call->op->dst.per_output) plan_tasks(attending, call);
  attending->call = *call;
  if (!attending->stores) store_keys_and_values(call);
  bora_pool_run(call->step->pool, attend_task, attending,
                attending->range_count * call->step->cache.kv_heads);
}

#endif
