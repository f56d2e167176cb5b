// What the emulator's own files share. One host thread at a time is inside the emulator: every
// entry point from the host takes `host_mutex`.
#pragma once

#include <cuda_runtime.h>
#include <emulator_control.h>

#include <mutex>
#include <string>
#include <vector>

namespace emu {

// The limits are those of the smallest supported card, sm_89; the sizes are chosen for speed.
constexpr int kMaxThreads = 1024;
constexpr size_t kSharedBytes = 99 * 1024;
// What a test may raise that to: sm_90's.
constexpr size_t kMaxSharedBytes = 227 * 1024;
constexpr size_t kDefaultSharedBytes = 48 * 1024;
constexpr size_t kMemoryBytes = size_t{512} << 20;
constexpr int kMultiprocessors = 4;

constexpr size_t kStackBytes = 128 * 1024;
// As a float or a half, this byte repeated is NaN.
constexpr int kPoison = 0xff;

extern std::mutex host_mutex;
// The most that a block of the card may have.
extern size_t card_shared_bytes;

// Records what cudaGetErrorString will say of `error`, and returns it.
cudaError_t refuse(cudaError_t error, std::string reason);

// ---- Running a launch: block.cc ----

struct Launch {
  std::string name;
  dim3 grid, block;
  size_t shared_bytes;
  void (*call)(const void* closure);
  std::vector<char> closure;
};

struct AsyncCopy {
  void* shared;
  const void* global;
  int bytes, source_bytes, group;
};

struct Thread {
  void* stack_pointer;
  unsigned id;
  unsigned index[3];
  std::vector<AsyncCopy> copies;
  int committed_groups;
  // The entry that describes this thread's writes to global memory at time `writer_time`.
  uint32_t writer, writer_time;
};

// The block that is running. Time advances at each barrier, of the block or of a warp; accesses
// by two threads are ordered only if a barrier that holds both lies between them.
struct Block {
  const Launch* launch;
  unsigned index[3];
  uint64_t number;
  Thread* thread;
  uint32_t time, block_synced, warp_synced[32];
  bool counted;
};

extern Block block;
extern thread_local bool in_kernel;
extern char* stacks;

// Runs every block, and returns the first fault's description or an empty string.
std::string run_launch(const Launch& launch);

[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

// Whether thread `other` of this block, at `time`, is ordered before the running thread now.
inline bool ordered_before(unsigned other, uint32_t time) {
  const unsigned self = block.thread->id;
  return time < block.block_synced || other == self ||
         (other / 32 == self / 32 && time < block.warp_synced[self / 32]);
}

enum class Access { kRead, kWrite, kAtomic };

// ---- Shared memory: shared.cc ----

bool is_shared(const void* address);
void reset_shared();
void check_shared(const void* address, size_t bytes, Access access);

// ---- Global memory: global.cc ----

struct Allocation {
  char* begin;
  size_t bytes;
  // Whether one operation of the host has written all of it.
  bool filled;
  emu_traffic traffic;
};

bool is_global(const void* address);
void* allocate_global(size_t bytes);
bool free_global(void* memory);
size_t allocated_bytes();
// The allocation that holds all of the range, or null.
Allocation* find_allocation(const void* address, size_t bytes);
void mark_written(void* address, size_t bytes);
void reset_traffic();
void begin_global_checks();
void check_global(const void* address, size_t bytes, Access access);

// ---- Counters and planted faults: control.cc ----

extern emu_counters counters;

void begin_controls();
// Notes one lane's part in the instruction at `site`.
void count_access(const void* site, const void* address, size_t bytes, Access access);
// Accounts for the instructions of a warp whose lanes have met again.
void count_warp(unsigned warp);
// Accounts for `lanes` shared addresses that the hardware serves together.
void count_bank_conflicts(const void* const* addresses, int lanes, size_t bytes);
bool is_dropped(emu_fault fault, const void* site);
int planted_overrun();
bool is_refused(const std::string& kernel, bool in_capture);

// ---- Streams: stream.cc ----

bool any_capture_on_this_thread();
void drain_all_streams();
bool is_pinned(const void* address, size_t bytes);

}  // namespace emu
