// A pool of threads that share the tasks of one job at a time with their caller.
#ifndef BORA_POOL_H
#define BORA_POOL_H

#include <stddef.h>
#include <stdint.h>

typedef struct Pool Pool;

// A Task does piece number index of a job. The caller of bora_pool_run is thread 0.
typedef void Task(const void* job, int index, int thread);

// bora_pool_open returns null and sets errno if it cannot start the threads.
Pool* bora_pool_open(int threads);
void bora_pool_close(Pool* pool);
int bora_pool_threads(const Pool* pool);

// bora_pool_run returns when tasks 0 to count-1 are done. Each thread starts on its own
// consecutive share, so a task does well to prefetch for the next one.
void bora_pool_run(Pool* pool, Task* task, const void* job, int count);

// Reading is memory of which each of a job's tasks reads a part, in order.
typedef struct {
  const uint8_t* start;
  size_t task_bytes;
  int tasks;
} Reading;

// bora_pool_expect says what a later job will read. Until the next call, threads that wait for a
// job's end prefetch the start of their share of it.
void bora_pool_expect(Pool* pool, Reading coming);

#endif
