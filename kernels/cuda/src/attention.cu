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
#include <algorithm>

#include "page_products.cuh"

namespace bora {
namespace {

constexpr int kTileRows = BORA_TILE_ROWS;
constexpr int kWarpRows = 16;
constexpr int kWarps = kTileRows / kWarpRows;
constexpr int kThreads = kWarps * kWarpSize;
// Leaves 168 registers for each thread.
constexpr int kResidentBlocks = 3;

// A grid fills the card at most so many times.
constexpr int kGridWaves = 6;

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
  static constexpr int kStagePages = 2 * Products::kFoldPages;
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
    find_whole_pages(item);
  }

  // Folds in kFoldPages of the item's pages, from the n-th on.
  __device__ __forceinline__ void fold(const uint4* pages, const bora_item& item, int n) {
    const bool whole = n >= first_whole_ && n + kFoldPages <= whole_end_;
    if (!whole) {
      uint32_t seen = 0;
#pragma unroll
      for (int i = 0; i < 2 * kFoldPages; ++i) seen |= seen_slots(item, n + i / 2, i % 2);
      if (!__any_sync(kFullWarp, seen != 0)) return;
    }

    Scores scores[kFoldPages] = {};
    float headroom = kWeightHeadroom;
#pragma unroll
    for (int p = 0; p < kFoldPages; ++p) {
      products_.multiply_keys(pages + p * Products::kChunks, scores[p]);
      headroom = fminf(headroom, Products::headroom(pages + p * Products::kChunks));
    }
    if (!whole) {
#pragma unroll
      for (int i = 0; i < 2 * kFoldPages; ++i) {
        const int p = i / 2, h = i % 2;
        const uint32_t seen = seen_slots(item, n + p, h) >> 2 * lane_t();
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if ((seen & 1 << (j / 2 * 8 + j % 2)) == 0) scores[p][j / 2][2 * h + j % 2] = -INFINITY;
        }
      }
    }
    exponentiate(scores, headroom);
#pragma unroll
    for (int p = 0; p < kFoldPages; ++p)
      Products::multiply_values(pages + p * Products::kChunks, scores[p], values_);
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

  static constexpr int kFoldPages = Products::kFoldPages;

  // A bit for each slot of the item's n-th page that a row sees.
  __device__ __forceinline__ uint32_t seen_slots(const bora_item& item, int n, int h) const {
    const int slot = entry_index(item, n) * kPageTokens;
    const bool shared = n < item.shared_pages, absent = n >= item.shared_pages + item.own_pages;
    const int first = (shared ? visible_[h].shared_first : visible_[h].own_first) - slot;
    const int end = shared ? kPageTokens : absent ? 0 : visible_[h].own_last + 1 - slot;
    const auto below = [](int slots) { return (1u << min(max(slots, 0), kPageTokens)) - 1; };
    return below(end) & ~below(first);
  }

  // Finds a run of the item's pages that all the warp's rows see whole, and so need no masks.
  __device__ __forceinline__ void find_whole_pages(const bora_item& item) {
    const auto most = [](int a, int b) {
      return static_cast<int>(__reduce_max_sync(kFullWarp, max(a, b)));
    };
    const auto pages_up_to = [](int slot) { return ceil_div(slot, kPageTokens); };
    const int shared_first =
        pages_up_to(most(visible_[0].shared_first, visible_[1].shared_first)) - item.shared_entry;
    const int own_first =
        pages_up_to(most(visible_[0].own_first, visible_[1].own_first)) - item.own_entry;
    const int own_last =
        INT32_MAX - most(INT32_MAX - visible_[0].own_last, INT32_MAX - visible_[1].own_last);
    const int own_end = min((own_last + 1) / kPageTokens - item.own_entry, item.own_pages);
    first_whole_ =
        shared_first < item.shared_pages ? shared_first : item.shared_pages + max(own_first, 0);
    whole_end_ = item.shared_pages;
    if (own_first <= 0 || shared_first >= item.shared_pages) whole_end_ += max(own_end, 0);
  }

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

  // Turns scores into weights. Rescaling the state would be a quarter of a page's work, so the
  // base follows the largest exponent only when that passes it by more than the headroom.
  __device__ __forceinline__ void exponentiate(Scores (&scores)[kFoldPages], float headroom) {
    float largest[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      largest[h] = scores[0][0][2 * h];
#pragma unroll
      for (int i = 1; i < 4 * kFoldPages; ++i)
        largest[h] = fmaxf(largest[h], scores[i / 4][i / 2 % 2][2 * h + i % 2]);
      largest[h] *= scales_[h];
    }
    if (__any_sync(kFullWarp, fmaxf(largest[0] - base_[0], largest[1] - base_[1]) > headroom)) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        largest[h] = fmaxf(largest[h], __shfl_xor_sync(kFullWarp, largest[h], 1));
        raise_base(h, fmaxf(largest[h], __shfl_xor_sync(kFullWarp, largest[h], 2)));
      }
    }
#pragma unroll
    for (int i = 0; i < 8 * kFoldPages; ++i) {
      const int h = i / 2 % 2;
      float& score = scores[i / 8][i / 4 % 2][i % 4];
      score = ptx::exp2_approx(fmaf(score, scales_[h], -base_[h]));
      sum_[h] += score;
    }
  }

  Products products_;
  Visible visible_[2];
  int first_whole_, whole_end_;
  // From a row's scores to exponents.
  float scales_[2];
  // The running state, with weights of 2^(exponent - base). Each lane sums only its own weights,
  // until the end.
  float values_[kDim / 8][4] = {};
  float base_[2] = {kNoBase, kNoBase}, sum_[2] = {};
};

template <typename Products>
__device__ __forceinline__ void attend(const bora_step& step, const Task& task,
                                       const bora_item& item, int index, int kv_head) {
  constexpr int kFoldPages = Products::kFoldPages, kStagePages = 2 * kFoldPages;
  constexpr int kStages = Products::kStages, kStageChunks = kStagePages * Products::kChunks;
  uint4* stages = shared_memory<uint4>();
  PageLoader<Products> loader(step, item, task.layer, kv_head);
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) loader.load(stages + stage * kStageChunks);

  // A short tile leaves some warps only the loading. Which ones varies, so that the blocks on one
  // multiprocessor do not all compute on the same of its four tensor cores.
  const int place = (threadIdx.x / kWarpSize + index) % kWarps;
  const bool paired = item.rows <= kTileRows / 2, is_second = paired && place % 2 == 1;
  const int first_row = (paired ? place / 2 : place) * kWarpRows;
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
    if (!has_rows) continue;
#pragma unroll 1
    for (int p = is_second ? kFoldPages : 0; p < kStagePages;
         p += paired ? kStagePages : kFoldPages)
      warp.fold(stages + stage * kStageChunks + p * Products::kChunks, item, page + p);
  }
  if (paired) {
    static_assert(kThreads / 2 * Warp::kStateFloats <= kStages * kStageChunks * 4);
    float* state = shared_memory<float>() + place / 2 * kWarpSize * Warp::kStateFloats + lane();
    __syncthreads();
    if (has_rows && is_second) warp.give(state);
    __syncthreads();
    if (has_rows && !is_second) warp.take(state);
  }
  // The loop had no registers to keep the item in.
  if (has_rows && !is_second) warp.store(step, task, task.items[index], kv_head, first_row);
}

// A graph's grid cannot follow the step, and a block with nothing to do still takes time. So a
// grid has room for the usual number of items, and its blocks take any others in turn.
template <typename Products>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attention_kernel(bora_step step, Task task) {
  ptx::follow_previous_kernel();
#pragma unroll 1
  for (int index = blockIdx.y; index < step.header->counts[task.schedule].items;
       index += gridDim.y) {
    const bora_item item = task.items[index];
    attend<Products>(step, task, item, index, blockIdx.x);
    __syncthreads();
  }
}

// A warp merges the partial states of one row, with four columns to a lane. A part that saw no
// key has the lowest base and so no weight; some part always holds the row's own key.
__device__ __forceinline__ void merge_row(const bora_step& step, const Task& task,
                                          const bora_merge& merge, int kv_head, int row) {
  const size_t first = partial_row(step, merge.first_partial, kv_head, row);
  const size_t stride = partial_row(step, 1, 0, 0);
  const float2* weights = reinterpret_cast<const float2*>(step.partial_weights) + first;
  const int vectors = step.head_dim / 4;
  if (lane() >= vectors) return;
  const float4* values =
      reinterpret_cast<const float4*>(step.partial_values) + first * vectors + lane();
  float4 total = {0, 0, 0, 0};
  float sum = 0, base = -INFINITY;
#pragma unroll 4
  for (int part = 0; part < merge.partials; ++part) {
    const float2 weight = weights[part * stride];
    const float4 value = values[part * stride * vectors];
    const float raised = fmaxf(base, weight.x), shrink = ptx::exp2_approx(base - raised),
                factor = ptx::exp2_approx(weight.x - raised);
    base = raised;
    sum = sum * shrink + weight.y * factor;
    total = {total.x * shrink + value.x * factor, total.y * shrink + value.y * factor,
             total.z * shrink + value.z * factor, total.w * shrink + value.w * factor};
  }
  const QueryRow query(step, kv_head, merge.first_row + row);
  const float factor = __fdividef(1, sum);
  const size_t column = query.index(step, query.token) * step.head_dim + 4 * lane();
  store2(task.dst, task.dtype, column, total.x * factor, total.y * factor);
  store2(task.dst, task.dtype, column + 2, total.z * factor, total.w * factor);
}

constexpr int kMergeWarps = 8;

// The grid is KV heads by merges. A merge's rows are spread over as many blocks as the grid has.
__global__ void __launch_bounds__(kMergeWarps* kWarpSize) merge_kernel(bora_step step, Task task) {
  ptx::follow_previous_kernel();
  const int rows = step.header->counts[task.schedule].merges * kTileRows;
  for (int i = blockIdx.y * kMergeWarps + threadIdx.x / kWarpSize; i < rows;
       i += gridDim.y * kMergeWarps) {
    // Merges vary fastest, so that the rows which short tiles lack fall to all warps alike.
    const int merges = rows / kTileRows;
    const bora_merge merge = task.merges[i % merges];
    if (i / merges < merge.rows) merge_row(step, task, merge, blockIdx.x, i / merges);
  }
}

struct Variant {
  void (*kernel)(bora_step, Task);
  int shared_bytes;
};

template <typename Products>
Variant variant_with() {
  return {attention_kernel<Products>,
          Products::kStages * 2 * Products::kFoldPages * Products::kChunks * 16};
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
  return std::min(kResidentBlocks,
                  resident_blocks(*card, variant_for(head_dim, int8_pages).shared_bytes));
}

bora_status bora_attend(const bora_step* step, void* dst, int dtype, int extent, int schedule,
                        bora_layer layer, int items, int merges, bora_stream stream) {
  if (step->head_dim != 64 && step->head_dim != 128) return cudaErrorInvalidValue;
  if (items == 0) return cudaSuccess;
  const Task task{
      step->items[schedule], step->merges[schedule], dst, dtype, extent, schedule, layer.index,
      layer.window};
  const Variant variant = variant_for(step->head_dim, step->int8_pages);
  const int blocks = std::min(items, kGridWaves * step->attention_wave);
  BORA_TRY(launch("attention", variant.kernel,
                  early(LaunchShape(dim3(step->kv_heads, blocks), kThreads, variant.shared_bytes)),
                  stream, *step, task));
  if (merges == 0) return cudaSuccess;
  const int merge_blocks = std::min(merges * kTileRows / kMergeWarps, 2 * step->attention_wave);
  return launch("merge", merge_kernel,
                early({dim3(step->kv_heads, merge_blocks), kMergeWarps * kWarpSize}), stream, *step,
                task);
}
