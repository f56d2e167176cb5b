// Paged attention on tensor cores, with a running softmax.
//
// A block takes one item and one KV head: a tile of up to 64 query rows, where a row is one head
// of one token, and a run of pages. The pages are first a group's shared ones and then those of
// the spans in the tile, each masked from the other spans' rows. So a prompt is read once for all
// its candidates, and their suffixes fold into the same running state. Where the host has split a
// tile's pages over several items, each leaves a partial state for the merge kernel.
//
// Each of four warps has 16 rows. A tile of up to 32 rows, as one request's candidates make, has
// two warps for the same rows instead, which take every other page and merge at the end.
//
// Exponents are in base 2. `Products` is one of the classes of page_products.cuh.
#include "page_products.cuh"
#include "reduce.cuh"

namespace bora {
namespace {

constexpr int kTileRows = BORA_TILE_ROWS;
constexpr int kWarpRows = 16;
constexpr int kWarps = kTileRows / kWarpRows;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStagePages = 2;
// Leaves 168 registers for each thread.
constexpr int kResidentBlocks = 3;

// What a launch works on.
struct Task {
  const bora_item* items;
  const bora_merge* merges;
  void* dst;
  int dtype, extent, schedule, layer, window;
};

// Where a row of a tile comes from and goes to.
struct QueryRow {
  // A row of dst, and the head within it.
  int token, head;

  __device__ __forceinline__ QueryRow(const bora_step& step, int kv_head, int tile_row) {
    const int ratio = step.heads / step.kv_heads;
    token = tile_row / ratio;
    head = kv_head * ratio + tile_row % ratio;
  }

  // The head's number among those of all rows.
  __device__ __forceinline__ size_t index(const bora_step& step, int row) const {
    return static_cast<size_t>(row) * step.heads + head;
  }
};

__device__ __forceinline__ size_t partial_row(const bora_step& step, int partial, int kv_head,
                                              int row) {
  return (static_cast<size_t>(partial) * step.kv_heads + kv_head) * kTileRows + row;
}

// The listed slots that a row sees: shared ones from `shared_first` on, and its own in a range.
struct Visible {
  int shared_first, own_first, own_last;
};

__device__ __forceinline__ Visible visible_slots(const bora_row& row, int window) {
  const int first = window == 0 ? 0 : max(0, row.position - window + 1);
  return {row.shared_entry * kPageTokens + first,
          listed_slot(row, max(first, row.shared_pages * kPageTokens)),
          listed_slot(row, row.position)};
}

// The index among the step's entries of an item's n-th page.
__device__ __forceinline__ int entry_index(const bora_item& item, int n) {
  return n < item.shared_pages ? item.shared_entry + n : item.own_entry + n - item.shared_pages;
}

// Streams an item's pages into the stages of shared memory, all threads together.
template <typename Products>
class PageLoader {
 public:
  __device__ __forceinline__ PageLoader(const bora_step& step, const bora_item& item, int layer,
                                        int kv_head)
      : item_(item),
        words_(step.words),
        pool_(page_layer(step, 0, layer) + kv_head * kChunks + threadIdx.x),
        page_stride_(step.page_stride) {
    fetch_entries();
  }

  // Starts the next pages on their way, as one group of copies.
  __device__ __forceinline__ void load(uint4* stage) {
    if (next_ < pages()) {
#pragma unroll
      for (int p = 0; p < kStagePages; ++p) {
        // Unwritten slots become zeros, since a weight of zero would not cancel a NaN in them.
        const int slot = threadIdx.x % kPageTokens;
        const bool written = next_ + p < pages() && slot < entry_slots(entries_[p]);
        const uint4* page = pool_ + size_t{entry_page(entries_[p])} * page_stride_;
#pragma unroll
        for (int i = 0; i < kSlotChunks; i += kThreads) {
          ptx::cp_async_16(stage + p * kChunks + i + threadIdx.x, page + i, written);
        }
        if (static_cast<int>(threadIdx.x) < kScaleChunks && kScaleChunks > 0) {
          ptx::cp_async_16(stage + p * kChunks + kSlotChunks + threadIdx.x, page + kSlotChunks,
                           next_ + p < pages());
        }
      }
      next_ += kStagePages;
      fetch_entries();
    }
    ptx::cp_async_commit();
  }

  __device__ __forceinline__ int pages() const { return item_.shared_pages + item_.own_pages; }

 private:
  static constexpr int kChunks = Products::kChunks, kSlotChunks = Products::kSlotChunks,
                       kScaleChunks = kChunks - kSlotChunks;

  // A stage ahead of their use, so that the copies never wait for them.
  __device__ __forceinline__ void fetch_entries() {
#pragma unroll
    for (int p = 0; p < kStagePages; ++p)
      entries_[p] = words_[entry_index(item_, min(next_ + p, pages() - 1))];
  }

  const bora_item& item_;
  const uint32_t* words_;
  const uint4* pool_;
  unsigned page_stride_;
  int next_ = 0;
  uint32_t entries_[kStagePages];
};

// One warp's 16 rows. A lane has a share of two of them, g and g + 8, which `h` counts.
template <typename Products>
class WarpAttention {
 public:
  // Rows past the item's last repeat it, and are not stored.
  __device__ __forceinline__ void begin(const bora_step& step, const Task& task,
                                        const bora_item& item, int kv_head, int first_row) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const QueryRow query(step, kv_head,
                           item.first_row + min(first_row + lane_g() + 8 * h, item.rows - 1));
      const int row = task.extent == BORA_PER_TOKEN ? query.token : step.outputs[query.token].row;
      visible_[h] = visible_slots(step.rows[row], task.window);
      products_.load_query(step, h, query.index(step, row));
      scales_[h] = step.scale * 1.44269504f * products_.query_scale(h);
    }
  }

  // Folds in the item's n-th page.
  __device__ __forceinline__ void fold(const uint4* page, const bora_item& item, int n) {
    // The slots of the page that each row sees.
    const int slot = entry_index(item, n) * kPageTokens;
    const bool shared = n < item.shared_pages;
    int first[2], last[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      first[h] = (shared ? visible_[h].shared_first : visible_[h].own_first) - slot;
      last[h] = shared ? kPageTokens : visible_[h].own_last - slot;
    }
    const bool masked = __any_sync(
        kFullWarp, max(first[0], first[1]) > 0 || min(last[0], last[1]) < kPageTokens - 1);
    if (masked &&
        !__any_sync(kFullWarp, min(first[0], first[1]) < kPageTokens && max(last[0], last[1]) >= 0))
      return;

    Scores scores = {};
    products_.multiply_keys(page, scores);
#pragma unroll
    for (int i = 0; i < 8; ++i) scores[i / 4][i % 4] *= scales_[i / 2 % 2];
    if (masked) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int key = i / 4 * 8 + 2 * lane_t() + i % 2, h = i / 2 % 2;
        if (key < first[h] || key > last[h]) scores[i / 4][i % 4] = -INFINITY;
      }
    }
    exponentiate(scores, Products::headroom(page));
    Products::multiply_values(page, scores, values_);
  }

  // Hands the state to the warp that has the same rows' other pages.
  static constexpr int kStateFloats = Products::kDim / 2 + 4;
  __device__ __forceinline__ void give(float* state) const {
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) state[i * kWarpSize] = values_[i / 4][i % 4];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      state[(kDim / 2 + h) * kWarpSize] = base_[h];
      state[(kDim / 2 + 2 + h) * kWarpSize] = sum_[h];
    }
  }

  __device__ __forceinline__ void take(const float* state) {
    float factors[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float base = state[(kDim / 2 + h) * kWarpSize];
      raise_base(h, base);
      factors[h] = ptx::exp2_approx(base - base_[h]);
      sum_[h] += state[(kDim / 2 + 2 + h) * kWarpSize] * factors[h];
    }
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i)
      values_[i / 4][i % 4] += state[i * kWarpSize] * factors[i / 2 % 2];
  }

  __device__ __forceinline__ void store(const bora_step& step, const Task& task,
                                        const bora_item& item, int kv_head, int first_row) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float sum = sum_[h] + __shfl_xor_sync(kFullWarp, sum_[h], 1);
      sum += __shfl_xor_sync(kFullWarp, sum, 2);
      const int row = first_row + lane_g() + 8 * h;
      if (row >= item.rows) continue;
      if (item.partial < 0) {
        const QueryRow query(step, kv_head, item.first_row + row);
        store_row(task.dst, task.dtype, query.index(step, query.token), h, __fdividef(1, sum));
        continue;
      }
      const size_t partial = partial_row(step, item.partial, kv_head, row);
      store_row(step.partial_values, kF32, partial, h, 1);
      if (lane_t() == 0)
        reinterpret_cast<float2*>(step.partial_weights)[partial] = make_float2(base_[h], sum);
    }
  }

 private:
  static constexpr int kDim = Products::kDim;
  // The base of a row that has seen no key. It is finite, so that differences are never NaN.
  static constexpr float kNoBase = -1e38f;

  __device__ __forceinline__ void store_row(void* dst, int dtype, size_t row, int h,
                                            float factor) const {
#pragma unroll
    for (int n = 0; n < kDim / 8; ++n) {
      store2(dst, dtype, row * kDim + 8 * n + 2 * lane_t(), values_[n][2 * h] * factor,
             values_[n][2 * h + 1] * factor);
    }
  }

  __device__ __forceinline__ void raise_base(int h, float least) {
    const float base = fmaxf(base_[h], least), shrink = ptx::exp2_approx(base_[h] - base);
    base_[h] = base;
    sum_[h] *= shrink;
#pragma unroll
    for (int n = 0; n < kDim / 8; ++n) {
      values_[n][2 * h] *= shrink;
      values_[n][2 * h + 1] *= shrink;
    }
  }

  // Turns exponents into weights. Rescaling the state would be a quarter of a page's work, so the
  // base follows the largest exponent only when that passes it by more than the headroom.
  __device__ __forceinline__ void exponentiate(Scores& scores, float headroom) {
    float largest[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      largest[h] = fmaxf(fmaxf(scores[0][2 * h], scores[0][2 * h + 1]),
                         fmaxf(scores[1][2 * h], scores[1][2 * h + 1]));
    }
    if (__any_sync(kFullWarp, fmaxf(largest[0] - base_[0], largest[1] - base_[1]) > headroom)) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        largest[h] = fmaxf(largest[h], __shfl_xor_sync(kFullWarp, largest[h], 1));
        raise_base(h, fmaxf(largest[h], __shfl_xor_sync(kFullWarp, largest[h], 2)));
      }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& score = scores[i / 4][i % 4];
      score = ptx::exp2_approx(score - base_[i / 2 % 2]);
      sum_[i / 2 % 2] += score;
    }
  }

  Products products_;
  Visible visible_[2];
  // From a row's scores to exponents.
  float scales_[2];
  // The running state, with weights of 2^(exponent - base). Each lane sums only its own weights,
  // until the end.
  float values_[kDim / 8][4] = {};
  float base_[2] = {kNoBase, kNoBase}, sum_[2] = {};
};

template <typename Products>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attention_kernel(bora_step step, Task task) {
  ptx::follow_previous_kernel();
  const int index = blockIdx.x / step.kv_heads, kv_head = blockIdx.x % step.kv_heads;
  const bora_item item = task.items[index];
  if (index >= step.header->counts[task.schedule].items) return;

  constexpr int kStages = Products::kStages, kStageChunks = kStagePages * Products::kChunks;
  uint4* stages = shared_memory<uint4>();
  PageLoader<Products> loader(step, item, task.layer, kv_head);
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) loader.load(stages + stage * kStageChunks);

  // A short tile leaves some warps only the loading. Which ones varies, so that the blocks on one
  // multiprocessor do not all compute on the same of its four tensor cores.
  const int place = (threadIdx.x / kWarpSize + index) % kWarps;
  const int parts = item.rows <= kTileRows / kStagePages ? kStagePages : 1;
  const int part = parts == 1 ? 0 : place % kStagePages;
  const int first_row = (parts == 1 ? place : place / kStagePages) * kWarpRows;
  const bool has_rows = first_row < item.rows;
  using Warp = WarpAttention<Products>;
  Warp warp;
  if (has_rows) warp.begin(step, task, item, kv_head, first_row);

  for (int page = 0, stage = 0; page < loader.pages();
       page += kStagePages, stage = stage == kStages - 1 ? 0 : stage + 1) {
    ptx::cp_async_wait<kStages - 2>();
    // This stage has arrived for all, and all are done with the one before, which is refilled.
    __syncthreads();
    loader.load(stages + (stage == 0 ? kStages - 1 : stage - 1) * kStageChunks);
#pragma unroll 1
    for (int p = part; has_rows && p < min(kStagePages, loader.pages() - page); p += parts)
      warp.fold(stages + stage * kStageChunks + p * Products::kChunks, item, page + p);
  }
  if (parts > 1) {
    static_assert(kStagePages == 2 &&
                  kThreads / 2 * Warp::kStateFloats <= kStages * kStageChunks * 4);
    float* state =
        shared_memory<float>() + first_row / kWarpRows * kWarpSize * Warp::kStateFloats + lane();
    __syncthreads();
    if (has_rows && part == 1) warp.give(state);
    __syncthreads();
    if (has_rows && part == 0) warp.take(state);
  }
  if (has_rows && part == 0) warp.store(step, task, item, kv_head, first_row);
}

// A warp merges the partial states of one row, with four columns to a lane. A part that saw no
// key has the lowest base and so no weight; some part always holds the row's own key.
__global__ void __launch_bounds__(kThreads) merge_kernel(bora_step step, Task task) {
  ptx::follow_previous_kernel();
  const int lane = threadIdx.x % kWarpSize, kv_head = blockIdx.y;
  const int warp = blockIdx.x * kWarps + threadIdx.x / kWarpSize, row = warp % kTileRows;
  const bora_merge merge = task.merges[warp / kTileRows];
  if (warp / kTileRows >= step.header->counts[task.schedule].merges || row >= merge.rows) return;

  const size_t first = partial_row(step, merge.first_partial, kv_head, row);
  const size_t stride = partial_row(step, 1, 0, 0);
  const float2* weights = reinterpret_cast<const float2*>(step.partial_weights) + first;
  float largest = -INFINITY;
  for (int part = lane; part < merge.partials; part += kWarpSize)
    largest = fmaxf(largest, weights[part * stride].x);
  largest = warp_max(largest);
  const int vectors = step.head_dim / 4;
  if (lane >= vectors) return;

  const float4* values =
      reinterpret_cast<const float4*>(step.partial_values) + first * vectors + lane;
  float4 total = {0, 0, 0, 0};
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < merge.partials; ++part) {
    const float2 weight = weights[part * stride];
    const float4 value = values[part * stride * vectors];
    const float factor = ptx::exp2_approx(weight.x - largest);
    sum += weight.y * factor;
    total = {total.x + value.x * factor, total.y + value.y * factor, total.z + value.z * factor,
             total.w + value.w * factor};
  }
  const QueryRow query(step, kv_head, merge.first_row + row);
  const float factor = __fdividef(1, sum);
  const size_t column = query.index(step, query.token) * step.head_dim + 4 * lane;
  store2(task.dst, task.dtype, column, total.x * factor, total.y * factor);
  store2(task.dst, task.dtype, column + 2, total.z * factor, total.w * factor);
}

struct Variant {
  void (*kernel)(bora_step, Task);
  int shared_bytes;
};

template <typename Products>
Variant variant_with() {
  return {attention_kernel<Products>, Products::kStages * kStagePages * Products::kChunks * 16};
}

Variant variant_for(int head_dim, bool int8) {
  if (head_dim == 64)
    return int8 ? variant_with<ByteProducts<64>>() : variant_with<HalfProducts<64>>();
  return int8 ? variant_with<ByteProducts<128>>() : variant_with<HalfProducts<128>>();
}

}  // namespace
}  // namespace bora

using namespace bora;

int bora_attention_residency(const bora_card* card, int head_dim, bool int8_pages) {
  // The driver takes 1 kB of shared memory for each block.
  const int fitting = card->shared_bytes_per_multiprocessor /
                      (variant_for(head_dim, int8_pages).shared_bytes + 1024);
  return fitting < kResidentBlocks ? fitting : kResidentBlocks;
}

bora_status bora_attend(const bora_step* step, void* dst, int dtype, int extent, int schedule,
                        bora_layer layer, int items, int merges, bora_stream stream) {
  if (step->head_dim != 64 && step->head_dim != 128) return cudaErrorInvalidValue;
  if (items == 0) return cudaSuccess;
  const Task task{
      step->items[schedule], step->merges[schedule], dst, dtype, extent, schedule, layer.index,
      layer.window};
  const Variant variant = variant_for(step->head_dim, step->int8_pages);
  BORA_TRY(launch("attention", variant.kernel,
                  early(LaunchShape(items * step->kv_heads, kThreads, variant.shared_bytes)),
                  stream, *step, task));
  if (merges == 0) return cudaSuccess;
  return launch("merge", merge_kernel,
                early({dim3(merges * kTileRows / kWarps, step->kv_heads), kThreads}), stream, *step,
                task);
}
