// Adapters' updates to a linear layer. Shrinking multiplies each row's input by its adapter's A,
// and expanding adds that times B to the layer's product. Both touch only the rows in the step's
// tiles, which are those that have an adapter.
#pragma once

#include "linear/linear.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BORA_MAX_ADAPTED_PARTS = 3 };
// Ranks are taken a group at a time, and columns in up to so many shares.
enum { BORA_RANK_GROUP = 16, BORA_MAX_SHRINK_SPLITS = 8 };

// A device.Update, whose factors lie at these offsets from its slot. A slot begins with one for
// each of the runner's adapted parts.
typedef struct {
  int64_t a, b;
  int32_t rank;
  float scale;
} bora_update;

// What an adapted layer's kernels read and write.
typedef struct {
  const uint8_t* slots;
  int64_t slot_bytes;
  // The layer's parts among the runner's, and the stored row at which each begins or the last ends.
  int first_part, parts, part_rows[BORA_MAX_ADAPTED_PARTS + 1];
  // A slot has room for so many groups of ranks.
  int groups;
  int multiprocessors;
  const bora_adapter_tile* tiles;
  // The layer's input as under none.
  const uint16_t* halves;
  const float* token_scales;
  // [tile][part][group][split] of a tile's rows by a group's ranks.
  float* shrunk;
  // The product's `bare` and token_scales. If the first is null, the output holds the bare product.
  const float* product;
  float* product_scales;
} bora_adapted;

// Fills shrunk from halves, and marks the rows in product_scales if `product` is set. So it runs
// between the product's input and the product. `tiles` may exceed the step's.
bora_status bora_shrink(const bora_linear* layer, const bora_adapted* adapted, int tiles,
                        bora_stream stream);
// Fills the tiles' rows of output from the product and shrunk.
bora_status bora_expand_updates(const bora_linear* layer, const bora_adapted* adapted, void* output,
                                int output_type, int tiles, bora_stream stream);

#ifdef __cplusplus
}
#endif
