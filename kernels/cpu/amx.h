// The int8 product on Intel's matrix unit. Its sums are the same integers as those of tiles.h, so
// a row's result does not depend on which of the two computed it.
//
// A tile register is 16 rows of 64 bytes: a chunk of 16 rows of activations, a chunk of one side
// of a panel, or their sums. On other paths this is dead code, and is not assembled.
#ifndef BORA_AMX_H
#define BORA_AMX_H

#include "inputs.h"
#include "prefetch.h"
#ifdef BORA_SIMDE
#include "amx_model.h"
#else
#include "amx_instructions.h"
#endif

enum { AMX_ROWS = 16 };
_Static_assert(!HAS_AMX || BLOCK_ROWS % AMX_ROWS == 0, "a last tile would run past its block");

INLINE void begin_amx(void) {
  static const struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  CONFIGURE_TILES(shapes);
}

// Spares the kernel the saving of 8 KB of registers, and lets the core sleep deeply.
INLINE void end_amx(void) { RELEASE_TILES(); }

// Takes AMX_ROWS rows through a panel, or twice as many.
INLINE void amx_tile(bool twice, PanelRow* out, const uint8_t* weights, const InputChunk* input,
                     int chunks, int first, Prefetch* next) {
  ZERO_TILE(0);
  ZERO_TILE(1);
  ZERO_TILE(2);
  ZERO_TILE(3);
  Prefetch ahead = *next;
  for (; chunks > 0; chunks--, input++, weights += CHUNK * PANEL) {
    LOAD_TILE(4, input->values[first], CHUNK);
    LOAD_TILE(6, weights, QUAD_BYTES);
    DOT_TILES(0, 4, 6);
    LOAD_TILE(7, weights + VECTOR_BYTES, QUAD_BYTES);
    DOT_TILES(1, 4, 7);
    if (twice) {
      LOAD_TILE(5, input->values[first + AMX_ROWS], CHUNK);
      DOT_TILES(2, 5, 6);
      DOT_TILES(3, 5, 7);
    }
    prefetch(&ahead);
  }
  *next = ahead;
  STORE_TILE(0, &out[first][0], sizeof(PanelRow));
  STORE_TILE(1, &out[first][1], sizeof(PanelRow));
  if (twice) {
    STORE_TILE(2, &out[first + AMX_ROWS][0], sizeof(PanelRow));
    STORE_TILE(3, &out[first + AMX_ROWS][1], sizeof(PanelRow));
  }
}

// The calls of prefetch that multiply_on_amx makes.
INLINE int amx_prefetches(const Linear* layer, int rows) {
  return divide_up(rows, 2 * AMX_ROWS) * (layer->padded_cols / CHUNK);
}

// weights are in s0's layout. The rows that fill up the last tile hold anything, and are ignored.
OUTLINE void multiply_on_amx(PanelRow* out, const Linear* layer, const uint8_t* weights,
                             const InputBlock* block, int rows, Prefetch* ahead) {
  int chunks = layer->padded_cols / CHUNK;
  for (int first = 0; first < rows; first += 2 * AMX_ROWS) {
    if (rows - first > AMX_ROWS) {
      amx_tile(true, out, weights, input_chunks(block), chunks, first, ahead);
    } else {
      amx_tile(false, out, weights, input_chunks(block), chunks, first, ahead);
    }
  }
  for (int r = 0; r < rows; r++) {
    UNROLL for (int side = 0; side < 2; side++) {
      out[r][side] = to_floats((Ints)((Words)out[r][side] - block->excess[r])) * block->scales[r];
    }
  }
}

#endif
