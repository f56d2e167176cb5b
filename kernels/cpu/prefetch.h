// Spreads the reading of memory over the work before it is needed. Memory is the limit at few
// rows, and hardware prefetchers rest while a panel is reused.
#ifndef BORA_PREFETCH_H
#define BORA_PREFETCH_H

#include "vector.h"

// A tile of few rows reads so far ahead. That covers the latency of busy memory, and Zen 5 drops a
// prefetch while more than about this much is on its way.
enum { STREAM_BYTES = 8192 };

// Prefetches the lines that begin between two constant offsets from start.
INLINE void prefetch_lines(const void* start, int from, int to) {
  UNROLL for (int i = round_up(from, CACHE_LINE); i < to; i += CACHE_LINE) {
    __builtin_prefetch((const uint8_t*)start + i);
  }
}

typedef struct {
  const uint8_t* next;
  size_t stride;
  int lines;
} Prefetch;

// Returns what reads the panel after the given one in so many calls of prefetch.
INLINE Prefetch prefetch_after(const Linear* layer, const uint8_t* panel, int calls) {
  int bytes = divide_up(layer->panel_bytes, calls), lines = divide_up(bytes, CACHE_LINE);
  return (Prefetch){panel + layer->panel_bytes, divide_up(bytes, lines), lines};
}

// A panel may outgrow the first-level cache, and the second has more reads in flight.
INLINE void prefetch(Prefetch* ahead) {
  for (int i = ahead->lines; i > 0; i--, ahead->next += ahead->stride) {
    __builtin_prefetch(ahead->next, 0, 2);
  }
}

#endif
