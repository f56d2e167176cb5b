// The macros of amx_instructions.h in plain C, so that a processor without the matrix unit can test
// amx.h. They follow Intel's Software Developer's Manual for palette 1, and end the process where
// the processor would raise #GP or #UD. Only tests are built with this.
#ifndef BORA_AMX_MODEL_H
#define BORA_AMX_MODEL_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONFIGURE_TILES(shapes) model_ldtilecfg((const uint8_t*)&(shapes))
#define RELEASE_TILES() model_tilerelease()
#define LOAD_TILE(tile, source, stride) model_tileloadd(tile, (const uint8_t*)(source), stride)
#define STORE_TILE(tile, target, stride) model_tilestored(tile, (uint8_t*)(target), stride)
#define ZERO_TILE(tile) model_tilezero(tile)
#define DOT_TILES(sums, values, weights) model_tdpbsud(sums, values, weights)

enum { MODEL_TILES = 8, MODEL_ROWS = 16, MODEL_ROW_BYTES = 64 };

typedef struct {
  int rows, row_bytes;
  union {
    uint8_t bytes[MODEL_ROWS][MODEL_ROW_BYTES];
    uint32_t sums[MODEL_ROWS][MODEL_ROW_BYTES / 4];
  };
} ModelTile;

// Each thread has registers of its own, which are unconfigured at first.
static _Thread_local struct {
  // Where the next load or store begins, as after an interrupt.
  int start_row;
  ModelTile tiles[MODEL_TILES];
} matrix_unit;

static inline void model_require(bool holds, const char* fault) {
  if (holds) return;
  fprintf(stderr, "AMX fault: %s\n", fault);
  _Exit(EXIT_FAILURE);
}

static inline void model_tilerelease(void) { memset(&matrix_unit, 0, sizeof matrix_unit); }

// config is 64 bytes, which are read by their offsets so that a wrong struct shows.
static inline void model_ldtilecfg(const uint8_t* config) {
  enum { PALETTE = 0, START_ROW = 1, ROW_BYTES = 16, ROWS = 48, END = 64 };
  model_tilerelease();
  if (config[PALETTE] == 0) return;
  model_require(config[PALETTE] == 1, "there is no such palette");
  for (int i = START_ROW + 1; i < END; i++) {
    bool used = (i >= ROW_BYTES && i < ROW_BYTES + 2 * MODEL_TILES) ||
                (i >= ROWS && i < ROWS + MODEL_TILES);
    model_require(used || config[i] == 0, "a reserved byte is set");
  }
  matrix_unit.start_row = config[START_ROW];
  for (int i = 0; i < MODEL_TILES; i++) {
    ModelTile* tile = &matrix_unit.tiles[i];
    tile->rows = config[ROWS + i];
    tile->row_bytes = config[ROW_BYTES + 2 * i] | config[ROW_BYTES + 2 * i + 1] << 8;
    model_require(tile->rows <= MODEL_ROWS && tile->row_bytes <= MODEL_ROW_BYTES,
                  "a tile is too large");
    model_require((tile->rows == 0) == (tile->row_bytes == 0), "a tile has only one of its sizes");
  }
}

static inline ModelTile* model_configured_tile(int number) {
  model_require(number < MODEL_TILES && matrix_unit.tiles[number].rows > 0,
                "a tile is not configured");
  return &matrix_unit.tiles[number];
}

static inline ModelTile* model_tile_of_words(int number) {
  ModelTile* tile = model_configured_tile(number);
  model_require(tile->row_bytes % 4 == 0, "a row is not whole words");
  return tile;
}

static inline int model_take_start_row(const ModelTile* tile) {
  int row = matrix_unit.start_row;
  model_require(row < tile->rows, "the start row is past the tile");
  matrix_unit.start_row = 0;
  return row;
}

// What lies outside a tile's shape is zeroed by ldtilecfg, and never written.
static inline void model_tileloadd(int number, const uint8_t* source, size_t stride) {
  ModelTile* tile = model_tile_of_words(number);
  for (int row = model_take_start_row(tile); row < tile->rows; row++) {
    memcpy(tile->bytes[row], source + row * stride, tile->row_bytes);
  }
}

static inline void model_tilestored(int number, uint8_t* target, size_t stride) {
  const ModelTile* tile = model_tile_of_words(number);
  for (int row = model_take_start_row(tile); row < tile->rows; row++) {
    memcpy(target + row * stride, tile->bytes[row], tile->row_bytes);
  }
}

static inline void model_tilezero(int number) {
  ModelTile* tile = model_configured_tile(number);
  memset(tile->bytes, 0, sizeof tile->bytes);
  matrix_unit.start_row = 0;
}

// The sums wrap around.
static inline void model_tdpbsud(int target, int left, int right) {
  model_require(target != left && target != right && left != right, "a product names a tile twice");
  ModelTile* c = model_tile_of_words(target);
  const ModelTile *a = model_tile_of_words(left), *b = model_tile_of_words(right);
  model_require(c->rows == a->rows && c->row_bytes == b->row_bytes && a->row_bytes / 4 == b->rows,
                "a product's shapes do not match");
  for (int m = 0; m < c->rows; m++) {
    for (int n = 0; n < c->row_bytes / 4; n++) {
      uint32_t sum = c->sums[m][n];
      for (int k = 0; k < a->row_bytes; k++) {
        sum += (int8_t)a->bytes[m][k] * b->bytes[k / 4][4 * n + k % 4];
      }
      c->sums[m][n] = sum;
    }
  }
  matrix_unit.start_row = 0;
}

#endif
