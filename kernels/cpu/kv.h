// The KV pages. Keys and values are int16 with a float scale per token and head: as precise as
// float16 at nearly its size, faster to multiply, and exact sums. One head's
// part of a page is
//
//   float key_scales[PAGE_TOKENS], value_scales[PAGE_TOKENS]
//   int16 keys[padded_dim / 2][PAGE_TOKENS][2]    pairs of dimensions; lanes are tokens
//   int16 values[padded_dim / PANEL][PAGE_TOKENS / 2][PANEL][2]
//                                                 pairs of tokens; lanes are dimensions

typedef struct {
  float key_scales[PAGE_TOKENS], value_scales[PAGE_TOKENS];
  int16_t keys[];
} HeadPage;

// Queries and keys are scaled to this length. Each element then fits in an int16, and by
// Cauchy-Schwarz each product in an int32.
#define SHORT_RANGE 32767.0f
// Keeps the scales of all-zero heads, and what attention derives from them, normal numbers.
#define SMALLEST_HEAD 1e-7f

INLINE HeadPage* head_page(const Cache* cache, int page, int layer, int head) {
  size_t index = layer * cache->kv_heads + head;
  return (HeadPage*)(cache->pages + page * cache->page_bytes + index * cache->head_bytes);
}

// The values of an even slot and the next, from a dimension on.
INLINE int16_t* value_pairs(const HeadPage* page, size_t padded_dim, size_t slot, size_t dim) {
  size_t lane = dim % PANEL;
  return (int16_t*)page->keys + PAGE_TOKENS * (padded_dim + dim - lane) + slot * PANEL + 2 * lane;
}

// Records a row's token, and works out the rotation that all layers will share.
static void begin_row_task(const void* job, int index, int thread) {
  const Step* step = job;
  const Cache* cache = &step->cache;
  const Row* row = &step->rows[index];
  if (!cache->pages) return;
  size_t page = row->pages[row->position / PAGE_TOKENS];
  cache->tokens[page * PAGE_TOKENS + row->position % PAGE_TOKENS] = row->token;
  float* angles = step->angles + (size_t)index * 2 * cache->padded_dim;
  for (int i = 0; i < cache->head_dim / 2; i++) {
    float angle = cache->frequencies ? row->position * cache->frequencies[i] : 0;
    angles[i] = cosf(angle);
    angles[cache->padded_dim + i] = sinf(angle);
  }
}

INLINE void clear_padding(float* x, const Cache* cache) {
  for (int i = cache->head_dim; i < cache->padded_dim; i++) x[i] = 0;
}

// Rotates a query or a key of the given row, rounds it to int16 and returns its scale. It reads
// up to a vector past the head.
static float encode_head(int16_t* dst, const float* head, const Step* step, int row) {
  const Cache* cache = &step->cache;
  int half = cache->head_dim / 2, padded = cache->padded_dim;
  const float *cosines = step->angles + (size_t)row * 2 * padded, *sines = cosines + padded;
  float x[MAX_HEAD_DIM + LANES];
  for (int i = 0; i < half; i += LANES) {
    store(x + i, load(head + i) * load(cosines + i) - load(head + half + i) * load(sines + i));
  }
  for (int i = 0; i < half; i += LANES) {
    store(x + half + i,
          load(head + half + i) * load(cosines + i) + load(head + i) * load(sines + i));
  }
  clear_padding(x, cache);
  float length = sqrtf(sum_squares(x, padded)) + SMALLEST_HEAD;
  round_to_shorts(dst, x, padded, SHORT_RANGE / length);
  return length / SHORT_RANGE;
}

static void store_key(HeadPage* page, int slot, const float* key, const Step* step, int row) {
  int16_t shorts[MAX_HEAD_DIM];
  page->key_scales[slot] = encode_head(shorts, key, step, row);
  for (int i = 0, padded = step->cache.padded_dim; i < padded; i += 2) {
    memcpy(&page->keys[i * PAGE_TOKENS + 2 * slot], &shorts[i], 4);
  }
}

static void store_value(HeadPage* page, int slot, const float* value, const Cache* cache) {
  int padded = cache->padded_dim;
  float x[MAX_HEAD_DIM];
  for (int i = 0; i < cache->head_dim; i += LANES) store(x + i, load(value + i));
  clear_padding(x, cache);
  float largest = largest_magnitude(x, padded) + SMALLEST_HEAD;
  // Integers cannot carry a NaN, so the scale does.
  page->value_scales[slot] = largest / SHORT_RANGE + sum_squares(x, padded) * 0;
  int shift = slot % 2 * 16;
  for (int i = 0; i < padded; i += LANES) {
    int16_t* pairs = value_pairs(page, padded, slot & ~1, i);
    Words own = (Words)round_to_ints(load(x + i) * (SHORT_RANGE / largest)) & 0xffff;
    Words other = (Words)load_ints(pairs) & 0xffff0000u >> shift;
    store_ints(pairs, (Ints)(own << shift | other));
  }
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
  const Cache* cache = &step->cache;
  int per_head = divide_up(step->row_count, PAGE_TOKENS), head = index / per_head;
  int first = index % per_head * PAGE_TOKENS, end = min_int(first + PAGE_TOKENS, step->row_count);
  while (first < end && !opens_run(step->rows, first)) first++;
  if (first == end) return;
  while (end < step->row_count && !opens_run(step->rows, end)) end++;
  for (int r = first; r < end; r++) {
    const Row* row = &step->rows[r];
    int slot = row->position % PAGE_TOKENS;
    HeadPage* page =
        head_page(cache, row->pages[row->position / PAGE_TOKENS], call->op->argument, head);
    const float* key = tensor_row(&call->op->src, r) + (cache->heads + head) * cache->head_dim;
    store_key(page, slot, key, step, r);
    store_value(page, slot, key + cache->kv_heads * cache->head_dim, cache);
  }
}

static void store_keys_and_values(const Call* call) {
  const Step* step = call->step;
  int per_head = divide_up(step->row_count, PAGE_TOKENS);
  bora_pool_run(step->pool, store_task, call, per_head * step->cache.kv_heads);
}
