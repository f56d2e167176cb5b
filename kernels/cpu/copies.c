#include "copies.h"

#include <string.h>

// A shorter run is not worth another thread's wake-up.
enum { LEAST_STRIPE_BYTES = 32 << 10 };

typedef struct {
  const PageCopy* copies;
  int count;
  size_t page_bytes, stripes;
} Copying;

// A task takes the same stripe of every page, since a later copy may overwrite an earlier's source.
static void copy_task(const void* job, int stripe, int thread) {
  (void)thread;
  const Copying* c = job;
  size_t start = c->page_bytes * stripe / c->stripes,
         end = c->page_bytes * (stripe + 1) / c->stripes;
  for (const PageCopy* copy = c->copies; copy < c->copies + c->count; copy++) {
    memmove(copy->to + start, copy->from + start, end - start);
  }
}

void bora_copy_pages(Pool* pool, const PageCopy* copies, int count, size_t page_bytes) {
  size_t most = page_bytes / LEAST_STRIPE_BYTES + 1, threads = bora_pool_threads(pool);
  Copying job = {copies, count, page_bytes, most < threads ? most : threads};
  bora_pool_run(pool, copy_task, &job, job.stripes);
}
