// Finding a sequence's positions in the KV pool.
//
// A step lists the pages that it reads as entries. A "listed slot" is an entry's index times
// kPageTokens plus a slot, so the positions that a row sees are two ranges of listed slots: one
// in its group's shared pages and one in its own.
#pragma once

#include "launch.cuh"
#include "step.h"
#include "typed.cuh"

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

// A page is [layer][KV head] and then its token ids, int32 [slot]. It is one block so that it goes
// to the host and back in one large copy. A head's part of a page is its keys, its values and, in
// int8, their scales. Keys and values are stored in 16-byte chunks, with the same chunk of all
// slots side by side. So a page goes to shared memory as it is, and there each matrix of an
// ldmatrix is 128 consecutive bytes: no bank conflicts, and no swizzled addresses to keep in
// registers.
//
// In int8, elements from the two halves of a head alternate, as do those of the queries. Keys and
// queries have been through a Hadamard transform. A key is its bytes times its scale, and a value
// is (byte / kValueOffset - 1) times its scale.
constexpr int kValueOffset = 128;

__device__ __forceinline__ int chunk_index(int slot, int chunk) {
  return chunk * kPageTokens + slot;
}

// The scales are float [key, value][16], with the four that a lane needs side by side.
__device__ __forceinline__ int scale_index(int slot, bool of_value) {
  return of_value * kPageTokens + slot % 8 / 2 * 4 + slot / 8 * 2 + slot % 2;
}

// The chunks of a head's keys and values in one page.
__host__ __device__ constexpr int slot_chunks(int head_dim, bool int8) {
  return 2 * kPageTokens * head_dim / (int8 ? 16 : 8);
}

// The same with their scales.
__host__ __device__ constexpr int head_chunks(int head_dim, bool int8) {
  return slot_chunks(head_dim, int8) + (int8 ? 2 * kPageTokens / 4 : 0);
}

// The chunks of one page, in one layer.
__device__ __forceinline__ size_t page_chunks(const bora_step& step) {
  return step.kv_heads * head_chunks(step.head_dim, step.int8_pages);
}

// Where a layer begins in a page.
__device__ __forceinline__ uint4* page_layer(const bora_step& step, uint32_t page, int layer) {
  return reinterpret_cast<uint4*>(step.header->pool) + size_t{page} * step.page_stride +
         page_chunks(step) * layer;
}

__device__ __forceinline__ int32_t* page_tokens(const bora_step& step, uint32_t page) {
  return reinterpret_cast<int32_t*>(page_layer(step, page, step.layers));
}

}  // namespace bora
