// A linear layer: divides the product among the threads and applies what is fused after it.
#ifndef BORA_PRODUCT_H
#define BORA_PRODUCT_H

#include "adapters.h"
#include "amx.h"
#include "call.h"
#include "halves.h"
#include "inputs.h"
#include "tiles.h"
#if PAIRS_SATURATE
#include "codes.h"
#endif

// Two panels write whole cache lines, even under SwiGLU.
enum { TASK_PANELS = 2 };
// With so many tasks each, threads finish close together.
enum { THREAD_TASKS = 8 };
// With fewer rows, vectors keep up with memory.
enum { FEWEST_AMX_ROWS = 5 };

// Up to this many activations, it is quicker for every thread to prepare them all than to share
// the work, wait for each other and pass the results between cores.
enum { PRIVATE_INPUTS = 16384 };

// x / (1 + e^-gate)
INLINE Vec gated(Vec x, Vec gate) {
  Vec exponent = minimum(maximum(gate * -LOG2_E, splat(-100)), splat(100));
  return x / (1 + power_of_two(exponent, false));
}

// (1 + tanh(u)) / 2 is the logistic function of 2u.
INLINE Vec gelu(Vec x) { return gated(x, 1.59576912f * (x + 0.044715f * x * x * x)); }

static void finish_panel(float* dst, int stride, const Linear* layer, int panel, PanelRow* products,
                         PanelRow* updates, int rows) {
  Vec scale[2], bias[2];
  UNROLL for (int side = 0; side < 2; side++) {
    scale[side] = load(layer->row_scale + panel * PANEL + side * LANES);
    bias[side] = layer->bias ? load(layer->bias + panel * PANEL + side * LANES) : (Vec){0};
  }
  int activation = layer->activation;
  bool accumulate = layer->accumulate;
  for (int r = 0; r < rows; r++, dst += stride) {
    Vec left = products[r][0] * scale[0] + bias[0], right = products[r][1] * scale[1] + bias[1];
    if (updates) left += updates[r][0], right += updates[r][1];
    if (activation == ACTIVATION_SWIGLU) {
      store(dst, gated(left, left) * right);
      continue;
    }
    if (activation == ACTIVATION_GELU) {
      left = gelu(left);
      right = gelu(right);
    } else if (accumulate) {
      left += load(dst);
      right += load(dst + LANES);
    }
    store(dst, left);
    store(dst + LANES, right);
  }
}

// A thread's scratch is room for a row of floats, an expanded q4 panel or an open q4 chunk, and
// then for its own copy of the inputs.
INLINE size_t panel_scratch_bytes(const Linear* layer) {
  return (size_t)(layer->padded_cols + CHUNK) * PANEL;
}

static size_t product_scratch_bytes(const Linear* layer) {
  return panel_scratch_bytes(layer) +
         (layer->padded_cols <= PRIVATE_INPUTS ? input_block_bytes(layer) : 0);
}

INLINE bool has_private_inputs(const Call* call) {
  return call->rows <= BLOCK_ROWS && call->rows * call->op->linear->padded_cols <= PRIVATE_INPUTS;
}

// Returns the thread's copy of the inputs, which its first task makes while its panel arrives.
static const InputBlock* private_inputs(const Call* call, int panel, int thread) {
  const Linear* layer = call->op->linear;
  uint8_t* scratch = thread_scratch(call->step, thread);
  InputBlock* block = (InputBlock*)(scratch + panel_scratch_bytes(layer));
  uint64_t* prepared = thread_mark(call->step, thread);
  if (*prepared == call->serial) return block;
  *prepared = call->serial;
  size_t row_bytes = layer->cols * sizeof(float);
  prefetch_bytes(layer->row_scale + panel * PANEL, PANEL * sizeof(float));
  if (layer->gain) prefetch_bytes(layer->gain, row_bytes);
  if (layer->input_scale) prefetch_bytes(layer->input_scale, row_bytes);
  prefetch_bytes(call->op->src.data, min_int(row_bytes, STREAM_BYTES));
  for (int first = 0; first < call->rows; first += INPUT_TILE) {
    prepare_tile(call, block, first, (float*)scratch);
    if (first == 0) prefetch_bytes(layer->panels + panel * layer->panel_bytes, STREAM_BYTES);
  }
  return block;
}

// Method is the way that a call multiplies a panel.
typedef enum { BY_HALVES, BY_BYTES, BY_CODES, BY_AMX } Method;

static Method choose_method(const Call* call) {
  int format = call->op->linear->format;
  if (format == FORMAT_HALF) return BY_HALVES;
  if (format == FORMAT_Q4 && (call->rows <= FEW_ROWS || PAIRS_SATURATE)) return BY_CODES;
  return HAS_AMX && call->step->amx && call->rows >= FEWEST_AMX_ROWS ? BY_AMX : BY_BYTES;
}

static int count_prefetches(Method method, const Linear* layer, int rows) {
  if (method == BY_AMX) return amx_prefetches(layer, rows);
  return method == BY_HALVES ? half_prefetches(layer, rows)
                             : byte_prefetches(layer, rows, method == BY_CODES);
}

// Whether one tile that streams takes all of the rows. Zen then reads a quarter faster if nothing
// is sent to its second-level cache alone.
static bool is_streamed(const Call* call, Method method) {
  if (!call->step->zen) return false;
  if (method == BY_CODES) return call->rows <= DECODING_TILE;
  return method == BY_BYTES && call->rows <= min_int(FEW_ROWS, BYTE_TILE - 1);
}

// Product is the job of product_task. A task takes a slab of rows through TASK_PANELS panels.
typedef struct {
  Call call;
  Method method;
  int slab_rows, tasks_per_slab;
  bool streamed;  // the tile's own prefetching is all there is
} Product;

// inputs are the blocks of rows first to end-1.
static void run_panel(const Product* product, int panel, const InputBlock* inputs, int first,
                      int end, uint8_t* scratch) {
  const Op* op = product->call.op;
  const Linear* layer = op->linear;
  Method method = product->method;
  const uint8_t* weights = layer->panels + panel * layer->panel_bytes;
  Prefetch ahead = prefetch_after(layer, weights, count_prefetches(method, layer, end - first));
  if (product->streamed) ahead.lines = 0;
  if (!PAIRS_SATURATE && layer->format == FORMAT_Q4 && method != BY_CODES) {
    expand_panel(scratch, layer, (const Q4Chunk*)weights);
    weights = scratch;
  }
  int width = layer->activation == ACTIVATION_SWIGLU ? LANES : PANEL, column = panel * width;
  prefetch_bytes(layer->row_scale + (panel + 1) * PANEL, PANEL * sizeof(float));
  for (; first < end; first += BLOCK_ROWS) {
    int rows = min_int(BLOCK_ROWS, end - first);
    float* dst = tensor_row(&op->dst, first) + column;
    // Another core may hold the destination.
    for (int r = 0; r < rows; r++) {
      prefetch_to_write(dst + r * op->dst.stride, width * sizeof(float));
    }
    PanelRow products[BLOCK_ROWS];
    if (method == BY_HALVES) multiply_halves(products, layer, weights, inputs, rows, &ahead);
    if (method == BY_BYTES) multiply_bytes(products, layer, weights, inputs, rows, &ahead);
#if PAIRS_SATURATE
    if (method == BY_CODES) multiply_codes(products, layer, weights, inputs, rows, scratch);
#else
    if (method == BY_CODES) multiply_codes(products, layer, weights, inputs, rows, &ahead);
#endif
    if (HAS_AMX && method == BY_AMX)
      multiply_on_amx(products, layer, weights, inputs, rows, &ahead);
    PanelRow updates[BLOCK_ROWS];
    bool adapted = is_adapted(&product->call);
    if (adapted) expand(&product->call, panel, first, rows, updates);
    finish_panel(dst, op->dst.stride, layer, panel, products, adapted ? updates : NULL, rows);
    inputs = (const InputBlock*)((const uint8_t*)inputs + input_block_bytes(layer));
  }
}

// Consecutive tasks take one slab through consecutive panels.
static void product_task(const void* job, int index, int thread) {
  const Product* product = job;
  const Call* call = &product->call;
  int first = index / product->tasks_per_slab * product->slab_rows;
  int end = min_int(first + product->slab_rows, call->rows);
  int panel = index % product->tasks_per_slab * TASK_PANELS;
  int end_panel = min_int(panel + TASK_PANELS, call->op->linear->panel_count);
  const InputBlock* inputs = has_private_inputs(call) ? private_inputs(call, panel, thread)
                                                      : shared_inputs(call, first / BLOCK_ROWS);
  bool amx = HAS_AMX && product->method == BY_AMX;
  if (amx) begin_amx();
  for (; panel < end_panel; panel++) {
    run_panel(product, panel, inputs, first, end, thread_scratch(call->step, thread));
  }
  if (amx) end_amx();
}

// The weights of the first linear layer from op on, as the tasks of one slab read them.
static Reading next_weights(const Step* step, const Op* op) {
  for (; op < step->ops + step->op_count; op++) {
    if (op->kind != OP_APPLY) continue;
    const Linear* layer = op->linear;
    return (Reading){layer->panels, TASK_PANELS * layer->panel_bytes,
                     divide_up(layer->panel_count, TASK_PANELS)};
  }
  return (Reading){0};
}

static void apply(const Call* call) {
  Pool* pool = call->step->pool;
  const Linear* layer = call->op->linear;
  if (call->rows == 0) return;
  if (is_adapted(call)) {
    shrink(call, !has_private_inputs(call));
  } else if (!has_private_inputs(call)) {
    bora_pool_run(pool, input_task, call, divide_up(call->rows, INPUT_TILE));
  }
  Product product = {*call, choose_method(call),
                     .tasks_per_slab = divide_up(layer->panel_count, TASK_PANELS)};
  product.streamed = is_streamed(call, product.method);
  // Longer slabs read and expand the weights fewer times; shorter ones keep all threads busy.
  int blocks = divide_up(call->rows, BLOCK_ROWS), threads = bora_pool_threads(pool);
  int cached = INPUT_CACHE_BYTES / input_value_bytes(layer);
  int shared = blocks * product.tasks_per_slab / (THREAD_TASKS * threads);
  product.slab_rows = BLOCK_ROWS * next_tile(blocks, max_int(1, min_int(cached, shared)));
  bora_pool_expect(pool, next_weights(call->step, call->op + 1));
  bora_pool_run(pool, product_task, &product,
                divide_up(call->rows, product.slab_rows) * product.tasks_per_slab);
}

#endif
