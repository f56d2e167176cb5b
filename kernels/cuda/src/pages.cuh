// Finding a sequence's positions in the KV pool.
//
// A step lists the pages that it reads as entries. A "listed slot" is an entry's index times
// kPageTokens plus a slot, so the positions that a row sees are two ranges of listed slots: one
// in its group's shared pages and one in its own.
#pragma once

#include <cuda_fp16.h>

#include "launch.cuh"
#include "step.h"

namespace bora {

constexpr int kPageTokens = BORA_PAGE_TOKENS;

__device__ __forceinline__ uint32_t entry_page(uint32_t entry) { return entry / kPageTokens; }

// The number of the page's slots that hold anything once this step has stored its rows.
__device__ __forceinline__ int entry_slots(uint32_t entry) { return entry % kPageTokens + 1; }

__device__ __forceinline__ int listed_slot(const bora_row& row, int position) {
  const int shared = row.shared_pages * kPageTokens;
  return position < shared ? row.shared_entry * kPageTokens + position
                           : row.own_entry * kPageTokens + position - shared;
}

// A page's keys for one head, and likewise its values, are stored in 16-byte chunks of eight
// elements, with the same chunk of all slots side by side. So a page goes to shared memory as it
// is, and there each matrix of an ldmatrix is 128 consecutive bytes: no bank conflicts, and no
// swizzled addresses to keep in registers.
constexpr int kChunkElements = 8;
__device__ __forceinline__ int chunk_index(int slot, int chunk) {
  return chunk * kPageTokens + slot;
}

// The float16 elements of one page, in one layer.
__host__ __device__ __forceinline__ size_t page_elements(const bora_step& step) {
  return size_t{2} * kPageTokens * step.kv_heads * step.head_dim;
}

__device__ __forceinline__ uint16_t* layer_pages(const bora_step& step, int layer) {
  return reinterpret_cast<uint16_t*>(step.header->pool) +
         page_elements(step) * step.header->pages * layer;
}

__device__ __forceinline__ int32_t* pool_tokens(const bora_step& step) {
  return reinterpret_cast<int32_t*>(step.header->pool_tokens);
}

// Two float16 values in one register, `low` at the lower address.
__device__ __forceinline__ uint32_t pack_halves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return __half_as_ushort(pair.x) | uint32_t{__half_as_ushort(pair.y)} << 16;
}

}  // namespace bora
