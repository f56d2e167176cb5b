// The int8 product of one panel of weights and one block of activations, in register tiles.
#ifndef BORA_TILES_H
#define BORA_TILES_H

#include "inputs.h"
#include "panel.h"
#include "prefetch.h"

// Up to this many rows, a tile takes q4's codes straight from the panel and turns them into weights
// in its registers. More rows share one expansion of the panel.
enum { FEW_ROWS = 8 };
// Such a tile needs registers for the grids as well.
enum { DECODING_TILE = BYTE_TILE < FEW_ROWS ? 4 : FEW_ROWS };

// Grids is the steps and offsets of a chunk's groups, from the current one on.
typedef struct {
  Halfwords steps[2];
  Words offsets[2];
} Grids;

INLINE Grids load_grids(const Q4Chunk* chunk) {
  Grids grids;
  UNROLL for (int side = 0; side < 2; side++) {
    Words steps = load_bytes(chunk->steps + side * LANES);
    grids.steps[side] = (Halfwords)(steps | steps << 16);
    grids.offsets[side] = load_halfwords(chunk->offsets[side * LANES]) ^ WEIGHT_BIAS * 0x0101;
  }
  return grids;
}

INLINE void next_grids(Grids* grids) {
  UNROLL for (int side = 0; side < 2; side++) {
    grids->steps[side] >>= 4;
    grids->offsets[side] >>= 8;
  }
}

// A code times a step fits in a byte, so a 16-bit multiplication does two.
INLINE Ints apply_grid(Ints codes, const Grids* grids, int side) {
  Halfwords scaled = (Halfwords)codes * ((grids->steps[side] & 15) + 1);
  return (Ints)((Bytes)scaled + repeat_low_byte(grids->offsets[side]));
}

// Returns what s0's layout has for one quad of a group.
INLINE Ints decode_quad(const Q4Chunk* chunk, const Grids* grids, int group, int quad, int side) {
#if ROW_PAIRS
  return interleave_halves(apply_grid(quad_codes(chunk, group, quad & ~1, side), grids, side),
                           apply_grid(quad_codes(chunk, group, quad | 1, side), grids, side),
                           quad % 2);
#else
  return apply_grid(quad_codes(chunk, group, quad, side), grids, side);
#endif
}

// Writes a q4 panel in s0's layout.
INLINE void expand_panel(uint8_t* dst, const Linear* layer, const Q4Chunk* chunk) {
  for (int left = layer->padded_cols / CHUNK; left > 0; left--, chunk++) {
    Grids grids = load_grids(chunk);
    for (int group = 0; group < 2; group++, next_grids(&grids)) {
      UNROLL for (int quad = 0; quad < GROUP_QUADS; quad++, dst += QUAD_BYTES) {
        Ints weights[] = {decode_quad(chunk, &grids, group, quad, 0),
                          decode_quad(chunk, &grids, group, quad, 1)};
        store_ints(dst, weights[0]);
        store_ints(dst + VECTOR_BYTES, weights[1]);
      }
    }
  }
}

// Adds one quad of a group to a tile. x is the group in the tile's first row.
INLINE void add_quad(int rows, Ints (*sums)[2], const Ints weights[2], const int8_t* x, int quad) {
  UNROLL for (int r = 0; r < rows; r += 1 + ROW_PAIRS) {
    UNROLL for (int side = 0; side < 2; side++) {
#if ROW_PAIRS
      // sums[r] has channels 0 and 1 of this row and the next, and sums[r + 1] the other two.
      Ints* sum = &sums[r + quad % 2][side];
      *sum = dot_octets(*sum, load_ints(x + r * CHUNK + quad / 2 * 16), weights[side]);
#else
      Ints* sum = &sums[r][side];
      *sum = dot_quad(*sum, weights[side], x + r * CHUNK + quad / 4 * 16, quad % 4);
#endif
      PIN(*sum);
    }
  }
}

INLINE Ints row_sums(Ints (*sums)[2], int row, int side) {
#if ROW_PAIRS
  return join_halves(sums[row & ~1][side], sums[row | 1][side], row % 2);
#else
  return sums[row][side];
#endif
}

// Whether a tile prefetches the weights just ahead of it. A full tile is seldom the first to read
// them, and prefetches its activations instead.
INLINE bool streams(int rows, bool decodes) { return decodes || rows < BYTE_TILE; }

// panel has q4's layout if the tile decodes, and otherwise s0's.
INLINE void byte_tile(int rows, bool decodes, PanelRow* out, const Linear* layer,
                      const uint8_t* panel, const InputBlock* block, int first, Prefetch* next) {
  Ints sums[BYTE_TILE][2];
  UNROLL for (int r = 0; r < round_up(rows, 1 + ROW_PAIRS); r++) {
    sums[r][0] = sums[r][1] =
        SIGNED_WEIGHTS ? (Ints){0} : (Ints)((Words){0} - block->excess[first + r]);
  }
  Prefetch ahead = *next;
  const int8_t* x = input_chunks(block)->values[first];
  const uint8_t* weights = panel;
  for (int left = layer->padded_cols / CHUNK; left > 0; left--, x += sizeof(InputChunk)) {
    const Q4Chunk* chunk = (const Q4Chunk*)weights;
    Grids grids = decodes ? load_grids(chunk) : (Grids){0};
    if (!streams(rows, decodes)) prefetch_lines(x + 2 * sizeof(InputChunk), 0, rows * CHUNK);
    for (size_t group = 0; group < 2; group++, next_grids(&grids)) {
      // Only decoding gains from unrolling this loop. Hiding its counter halves the other code.
      if (!decodes) __asm__("" : "+r"(group));
      prefetch(&ahead);
      UNROLL for (int quad = 0; quad < GROUP_QUADS; quad++) {
        const uint8_t* stored = weights + (group * GROUP_QUADS + quad) * QUAD_BYTES;
        if (streams(rows, decodes)) {
          int part = (decodes ? sizeof(Q4Chunk) : CHUNK * PANEL) / (2 * GROUP_QUADS);
          prefetch_lines(weights + group * GROUP_QUADS * part + STREAM_BYTES, quad * part,
                         (quad + 1) * part);
        }
        Ints both[2];
        UNROLL for (int side = 0; side < 2; side++) {
          both[side] = decodes ? decode_quad(chunk, &grids, group, quad, side)
                               : load_ints(stored + side * VECTOR_BYTES);
        }
        add_quad(rows, sums, both, x + group * (GROUP << ROW_PAIRS), quad);
        // GCC would move all of a group's prefetches to its start.
        if (streams(rows, decodes) && !decodes) FORGET_MEMORY();
      }
    }
    weights += decodes ? sizeof(Q4Chunk) : CHUNK * PANEL;
  }
  *next = ahead;
  if (PAIRS_SATURATE) {
    const Remainder* remainders = row_remainders(layer, block, first);
    for (int i = block->remainder_counts[first]; i > 0; i--, remainders += BYTE_TILE) {
      UNROLL for (int r = 0; r < rows; r++) {
        const uint8_t* quad = panel + remainders[r].offset;
        Ints both[] = {load_ints(quad), load_ints(quad + VECTOR_BYTES)};
        add_quad(1, sums + r, both, remainders[r].quad, 0);
      }
    }
  }
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int side = 0; side < 2; side++) {
      out[first + r][side] = to_floats(row_sums(sums, r, side)) * block->scales[first + r];
    }
  }
}

// The size of the next tile, with left rows to go. Remainders and pairs of rows need tiles that
// start at fixed rows. Elsewhere even sizes leave no tile too small to hide the latencies.
INLINE int next_byte_tile(int left, int most) {
  int rows = PAIRS_SATURATE || ROW_PAIRS ? min_int(left, most) : next_tile(left, most);
  return rows < most ? min_int(rows, 8) : rows;
}

// The calls of prefetch that either function below makes, or slightly fewer.
INLINE int byte_prefetches(const Linear* layer, int rows, bool decodes) {
  return divide_up(rows, decodes ? DECODING_TILE : BYTE_TILE) * (layer->padded_cols / GROUP);
}

OUTLINE void multiply_bytes(PanelRow* out, const Linear* layer, const uint8_t* panel,
                            const InputBlock* block, int rows, Prefetch* ahead) {
  for (int row = 0, tile; row < rows; row += tile) {
    tile = next_byte_tile(rows - row, BYTE_TILE);
    WITH_CONSTANT_ROWS(tile, BYTE_TILE, byte_tile, false, out, layer, panel, block, row, ahead);
  }
}

#if !PAIRS_SATURATE
OUTLINE void multiply_codes(PanelRow* out, const Linear* layer, const uint8_t* panel,
                            const InputBlock* block, int rows, Prefetch* ahead) {
  for (int row = 0, tile; row < rows; row += tile) {
    tile = next_byte_tile(rows - row, DECODING_TILE);
    WITH_CONSTANT_ROWS(tile, DECODING_TILE, byte_tile, true, out, layer, panel, block, row, ahead);
  }
}
#endif

#endif
