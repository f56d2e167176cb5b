// A job waits for its tasks and never for a thread: whoever runs out of work takes tasks from
// the others' shares, so a worker that is asleep or descheduled holds up at most the task in its
// hands. Waiting threads spin briefly, since jobs last microseconds, and then sleep.
//
// A cache line can take 200 ns to pass between two cores, so a job passes few: one to each worker
// with its share, and one back with the count of what is done.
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
  LINE_BYTES = 64,
  // Two cache lines, because processors fetch them in pairs.
  SEPARATION = 2 * LINE_BYTES,
  // Even a look at a share slows its owner, who has often prefetched the rest of it too. So a
  // thread that has done its own waits this long before it helps.
  HELP_AFTER_NS = 2000,
  // After this long a waiting thread offers its core to any other that can run.
  YIELD_AFTER_NS = 20 * 1000,
  // Long enough to bridge the engine's work between two steps.
  SLEEP_AFTER_NS = 300 * 1000,
  // A waiting thread prefetches at most this much of what comes next, so many lines to a pause.
  AHEAD_BYTES = 128 << 10,
  AHEAD_LINES = 12,
  STACK_BYTES = 1 << 20,
};

// A Bed is where threads sleep until there is news.
typedef struct {
  _Alignas(SEPARATION) atomic_int sleepers;
  pthread_mutex_t mutex;
  pthread_cond_t woken;
} Bed;

// Stretch is memory that is still to be prefetched.
typedef struct {
  const uint8_t *next, *end;
} Stretch;

typedef struct {
  // The unclaimed tasks: the first in the low half, one past the last in the high half.
  _Alignas(SEPARATION) _Atomic uint64_t share;
  // These hold only for a thread that has a claim, which keeps the job from ending.
  Task* task;
  _Atomic(const void*) job;
  Stretch ahead;

  _Alignas(SEPARATION) Pool* pool;
  pthread_t handle;
} Worker;

struct Pool {
  _Alignas(SEPARATION) atomic_uint tasks_done;
  Bed for_tasks, for_ends;
  atomic_bool closing;
  int threads, started;
  // Only the caller uses these.
  _Alignas(SEPARATION) unsigned tasks_posted;
  Reading coming;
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

static void wake(Bed* bed) {
  if (atomic_load(&bed->sleepers) == 0) return;
  pthread_mutex_lock(&bed->mutex);
  pthread_mutex_unlock(&bed->mutex);
  pthread_cond_broadcast(&bed->woken);
}

static uint64_t new_share(uint64_t first, uint64_t end) { return first | end << 32; }
static bool is_empty(uint64_t share) { return (uint32_t)share == share >> 32; }

// The caller waits for its job's end, and the workers for tasks.
static bool has_news(Pool* pool, int thread) {
  if (thread == 0) return atomic_load(&pool->tasks_done) == pool->tasks_posted;
  return !is_empty(atomic_load(&pool->workers[thread].share)) || atomic_load(&pool->closing);
}

// Returns whether there was news within the time.
static bool spin(Pool* pool, int thread, int64_t ns, Stretch* ahead) {
  for (int64_t start = 0, waited = 0; waited < ns; waited = now_ns() - start) {
    for (int i = 0; i < 16; i++) {
      if (has_news(pool, thread)) return true;
      relax();
      for (int line = 0; line < AHEAD_LINES && ahead->next < ahead->end; line++) {
        __builtin_prefetch(ahead->next);
        ahead->next += LINE_BYTES;
      }
    }
    if (start == 0) start = now_ns();
    if (waited > YIELD_AFTER_NS) sched_yield();
  }
  return false;
}

static void await_news(Pool* pool, int thread, Stretch* ahead) {
  Bed* bed = thread == 0 ? &pool->for_ends : &pool->for_tasks;
  while (!spin(pool, thread, SLEEP_AFTER_NS, ahead)) {
    pthread_mutex_lock(&bed->mutex);
    atomic_fetch_add(&bed->sleepers, 1);
    // A woken worker spins again even if its share has been taken, as more jobs will follow.
    if (!has_news(pool, thread)) pthread_cond_wait(&bed->woken, &bed->mutex);
    atomic_fetch_sub(&bed->sleepers, 1);
    pthread_mutex_unlock(&bed->mutex);
  }
}

// Claims some tasks of the worker's share, and returns them as a share. A claim waits for the
// thread's stores, so the owner takes a third at a time. Others take one from the back, so that the
// owner's run through memory stays unbroken.
static uint64_t claim(Worker* worker, bool own) {
  uint64_t share = atomic_load(&worker->share);
  while (!is_empty(share)) {
    uint32_t first = (uint32_t)share, end = share >> 32;
    uint32_t cut = own ? first + (end - first + 2) / 3 : end - 1;
    uint64_t front = new_share(first, cut), back = new_share(cut, end);
    if (atomic_compare_exchange_weak(&worker->share, &share, own ? back : front)) {
      return own ? front : back;
    }
  }
  return share;
}

// Runs what is left of one worker's share.
static void drain(Pool* pool, int owner, int thread, Stretch* ahead) {
  Worker* worker = &pool->workers[owner];
  __builtin_prefetch(atomic_load_explicit(&worker->job, memory_order_relaxed));
  unsigned done = 0;
  for (uint64_t claimed; !is_empty(claimed = claim(worker, owner == thread));) {
    if (owner == thread) *ahead = worker->ahead;
    Task* task = worker->task;
    const void* job = atomic_load_explicit(&worker->job, memory_order_relaxed);
    for (; !is_empty(claimed); claimed++, done++) task(job, (uint32_t)claimed, thread);
  }
  if (thread == 0) {
    pool->tasks_posted -= done;
  } else if (done > 0) {
    atomic_fetch_add(&pool->tasks_done, done);
    wake(&pool->for_ends);
  }
}

// Does a thread's part of a job, and returns when it has news.
static void take_part(Pool* pool, int thread, Stretch ahead) {
  drain(pool, thread, thread, &ahead);
  if (spin(pool, thread, HELP_AFTER_NS, &ahead)) return;
  for (int i = 1; i < pool->threads && !has_news(pool, thread); i++) {
    drain(pool, (thread + i) % pool->threads, thread, &ahead);
  }
  await_news(pool, thread, &ahead);
}

static void* work(void* argument) {
  Worker* worker = argument;
  Pool* pool = worker->pool;
  while (!atomic_load(&pool->closing)) take_part(pool, worker - pool->workers, (Stretch){0});
  return NULL;
}

static uint64_t share_start(const Pool* pool, int thread, int count) {
  return ((uint64_t)count * thread + pool->threads - 1) / pool->threads;
}

static Stretch first_to_read(const Pool* pool, int thread) {
  Reading coming = pool->coming;
  if (coming.tasks == 0) return (Stretch){0};
  size_t from = share_start(pool, thread, coming.tasks) * coming.task_bytes;
  size_t to = share_start(pool, thread + 1, coming.tasks) * coming.task_bytes;
  return (Stretch){coming.start + from,
                   coming.start + (to - from < AHEAD_BYTES ? to : from + AHEAD_BYTES)};
}

void bora_pool_expect(Pool* pool, Reading coming) { pool->coming = coming; }

void bora_pool_run(Pool* pool, Task* task, const void* job, int count) {
  if (count <= 1 || pool->threads == 1) {
    for (int index = 0; index < count; index++) task(job, index, 0);
    return;
  }
  // The caller keeps task 0, because a claim would wait until the workers' shares are delivered.
  pool->tasks_posted += count - 1;
  for (int i = 0; i < pool->threads; i++) {
    Worker* worker = &pool->workers[i];
    worker->task = task;
    atomic_store_explicit(&worker->job, job, memory_order_relaxed);
    worker->ahead = first_to_read(pool, i);
    uint64_t first = i == 0 ? 1 : share_start(pool, i, count);
    atomic_store_explicit(&worker->share, new_share(first, share_start(pool, i + 1, count)),
                          memory_order_release);
  }
  // Without a fence this can miss a worker that is just falling asleep. The others then do its
  // share, and the next job wakes it.
  wake(&pool->for_tasks);
  task(job, 0, 0);
  take_part(pool, 0, pool->workers[0].ahead);
}

int bora_pool_threads(const Pool* pool) { return pool->threads; }

Pool* bora_pool_open(int threads) {
  size_t bytes = sizeof(Pool) + threads * sizeof(Worker);
  Pool* pool = aligned_alloc(SEPARATION, bytes);
  if (!pool) return NULL;
  memset(pool, 0, bytes);
  pool->threads = threads;
  Bed* beds[] = {&pool->for_tasks, &pool->for_ends};
  for (int i = 0; i < 2; i++) {
    pthread_mutex_init(&beds[i]->mutex, NULL);
    pthread_cond_init(&beds[i]->woken, NULL);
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
  wake(&pool->for_tasks);
  for (int i = 1; i <= pool->started; i++) pthread_join(pool->workers[i].handle, NULL);
  Bed* beds[] = {&pool->for_tasks, &pool->for_ends};
  for (int i = 0; i < 2; i++) {
    pthread_mutex_destroy(&beds[i]->mutex);
    pthread_cond_destroy(&beds[i]->woken);
  }
  free(pool);
}
