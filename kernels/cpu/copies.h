// Copies KV pages on all of a pool's threads.
#ifndef BORA_COPIES_H
#define BORA_COPIES_H

#include <stddef.h>
#include <stdint.h>

#include "pool.h"

typedef struct {
  uint8_t* to;
  const uint8_t* from;
} PageCopy;

// bora_copy_pages has the effect of making the copies in order.
void bora_copy_pages(Pool* pool, const PageCopy* copies, int count, size_t page_bytes);

#endif
