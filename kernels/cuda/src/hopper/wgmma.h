// Hopper's int8 product: CUTLASS's wgmma main loop with our epilogue. It is compiled only where the
// build finds CUTLASS, and never for the emulator.
#pragma once

#include "linear/linear.h"

#ifdef __cplusplus
extern "C" {
#endif

// A block takes `rows` tokens by `channels` channels at a time. Names differ.
typedef struct {
  const char* name;
  int rows, channels;
} bora_wgmma_tile;

// Returns 0 if the build lacks the product. Only compute capability 9.0 can run it.
int bora_wgmma_tile_count(void);
bora_wgmma_tile bora_wgmma_tile_at(int index);
// What a tile's products need, whatever their size. Only stream-K needs any.
size_t bora_wgmma_workspace_bytes(int index, int multiprocessors);

// Fills output from the activations and an s0 layer's weights, for any number of rows. A graph may
// hold the work. Both operands and the workspace, which may hold anything, must be 16-byte aligned.
bora_status bora_wgmma_product(const bora_linear* layer, const bora_product_buffers* buffers,
                               int rows, int tile_index, int multiprocessors, void* workspace,
                               bora_stream stream);

#ifdef __cplusplus
}
#endif
