// A job waits for its tasks and never for a thread: whoever runs out of work takes tasks from
// the others' shares, so a worker that is asleep or descheduled holds up at most the task in its
// hands. Waiting threads spin briefly, since jobs last microseconds, and then sleep.
#include "pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  // Two cache lines, because processors fetch them in pairs.
  SEPARATION = 128,
  // After this long a waiting thread offers its core to any other that can run.
  YIELD_AFTER_NS = 20 * 1000,
  // Long enough to bridge the engine's work between two steps.
  SLEEP_AFTER_NS = 300 * 1000,
  STACK_BYTES = 1 << 20,
};

// A Signal is a counter that threads can wait on.
typedef struct {
  _Alignas(SEPARATION) atomic_uint value;
  atomic_int sleepers;
  pthread_mutex_t mutex;
  pthread_cond_t changed;
} Signal;

typedef struct {
  // The unclaimed tasks: the first in the low half, one past the last in the high half.
  _Alignas(SEPARATION) _Atomic uint64_t share;
  Pool* pool;
  pthread_t handle;
} Worker;

struct Pool {
  Signal jobs_posted, tasks_done;
  // Read only by a thread that holds a claim, which keeps the job from ending.
  Task* task;
  const void* job;
  atomic_bool closing;
  int threads, started;
  Worker workers[];
};

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void signal_add(Signal* signal, unsigned amount) {
  atomic_fetch_add(&signal->value, amount);
  if (atomic_load(&signal->sleepers) > 0) {
    pthread_mutex_lock(&signal->mutex);
    pthread_mutex_unlock(&signal->mutex);
    pthread_cond_broadcast(&signal->changed);
  }
}

// Returns the signal's value once it differs from seen.
static unsigned signal_wait(Signal* signal, unsigned seen) {
  unsigned value;
  for (int64_t start = 0, waited = 0; waited < SLEEP_AFTER_NS; waited = now_ns() - start) {
    for (int i = 0; i < 64; i++) {
      if ((value = atomic_load(&signal->value)) != seen) return value;
      relax();
    }
    if (start == 0) start = now_ns();
    if (waited > YIELD_AFTER_NS) sched_yield();
  }
  pthread_mutex_lock(&signal->mutex);
  atomic_fetch_add(&signal->sleepers, 1);
  while ((value = atomic_load(&signal->value)) == seen) {
    pthread_cond_wait(&signal->changed, &signal->mutex);
  }
  atomic_fetch_sub(&signal->sleepers, 1);
  pthread_mutex_unlock(&signal->mutex);
  return value;
}

// Returns a task of the worker's share, or -1. Others take from the back, so that the owner's
// run through memory stays unbroken.
static int claim(Worker* worker, bool own) {
  uint64_t share = atomic_load(&worker->share);
  for (;;) {
    uint32_t first = (uint32_t)share, end = share >> 32;
    if (first == end) return -1;
    uint64_t rest = own ? share + 1 : share - (UINT64_C(1) << 32);
    if (atomic_compare_exchange_weak(&worker->share, &share, rest)) return own ? first : end - 1;
  }
}

static void drain(Pool* pool, int thread) {
  unsigned done = 0;
  for (int i = 0; i < pool->threads; i++) {
    Worker* worker = &pool->workers[(thread + i) % pool->threads];
    for (int index; (index = claim(worker, i == 0)) >= 0; done++) {
      pool->task(pool->job, index, thread);
    }
  }
  if (done > 0) signal_add(&pool->tasks_done, done);
}

static void* work(void* argument) {
  Worker* worker = argument;
  Pool* pool = worker->pool;
  for (unsigned seen = 0;;) {
    seen = signal_wait(&pool->jobs_posted, seen);
    if (atomic_load(&pool->closing)) return NULL;
    drain(pool, worker - pool->workers);
  }
}

void bora_pool_run(Pool* pool, Task* task, const void* job, int count) {
  if (count <= 1 || pool->threads == 1) {
    for (int index = 0; index < count; index++) task(job, index, 0);
    return;
  }
  pool->task = task;
  pool->job = job;
  unsigned done = atomic_load(&pool->tasks_done.value), goal = done + count;
  uint64_t first = 0;
  for (int i = 0; i < pool->threads; i++) {
    uint64_t end = ((uint64_t)count * (i + 1) + pool->threads - 1) / pool->threads;
    atomic_store_explicit(&pool->workers[i].share, first | end << 32, memory_order_release);
    first = end;
  }
  signal_add(&pool->jobs_posted, 1);
  drain(pool, 0);
  while (done != goal) done = signal_wait(&pool->tasks_done, done);
}

int bora_pool_threads(const Pool* pool) { return pool->threads; }

Pool* bora_pool_open(int threads) {
  size_t bytes = sizeof(Pool) + threads * sizeof(Worker);
  Pool* pool = aligned_alloc(SEPARATION, bytes);
  if (!pool) return NULL;
  memset(pool, 0, bytes);
  pool->threads = threads;
  Signal* signals[] = {&pool->jobs_posted, &pool->tasks_done};
  for (int i = 0; i < 2; i++) {
    pthread_mutex_init(&signals[i]->mutex, NULL);
    pthread_cond_init(&signals[i]->changed, NULL);
  }

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int failure = 0;
  for (int i = 1; i < threads && !failure; i++) {
    Worker* worker = &pool->workers[i];
    worker->pool = pool;
    failure = pthread_create(&worker->handle, &attributes, work, worker);
    if (!failure) pool->started = i;
  }
  pthread_attr_destroy(&attributes);
  if (failure) {
    bora_pool_close(pool);
    errno = failure;
    return NULL;
  }
  return pool;
}

void bora_pool_close(Pool* pool) {
  atomic_store(&pool->closing, true);
  signal_add(&pool->jobs_posted, 1);
  for (int i = 1; i <= pool->started; i++) pthread_join(pool->workers[i].handle, NULL);
  Signal* signals[] = {&pool->jobs_posted, &pool->tasks_done};
  for (int i = 0; i < 2; i++) {
    pthread_mutex_destroy(&signals[i]->mutex);
    pthread_cond_destroy(&signals[i]->changed);
  }
  free(pool);
}
