// Runs a launch block by block. Each CUDA thread is a fiber, and a warp runs alone until all its
// lanes wait at a barrier of the block, which is the schedule most hostile to a missing barrier.
#include <sys/mman.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "state.h"

// Saves the callee-saved registers and the stack pointer, and resumes the fiber that saved `next`.
extern "C" void emu_switch(void** save, void* next);
asm(R"(
  .pushsection .text
  .type emu_switch, @function
emu_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emu {

Block block;
thread_local bool in_kernel;
char* stacks;

namespace {

constexpr uint32_t kAllLanes = ~0u;
constexpr int kSavedRegisters = 6;

// The first three fields are sets of lanes.
struct Warp {
  uint32_t runnable, at_collective, at_barrier;
  void (*compute)(void* const[32]);
  void* operands[32];
};

Thread threads[kMaxThreads];
Warp warps[kMaxThreads / 32];
unsigned warp_count, live_threads, threads_at_barrier;
void* host_stack_pointer;
char fault_text[512];
// Static, so that a kernel may read it: it may not touch the host's heap.
alignas(64) char closure[kMaxArgumentBytes];

Warp& own_warp() { return warps[block.thread->id / 32]; }
uint32_t own_bit() { return 1u << block.thread->id % 32; }

// Runs other threads until this one is runnable again.
void suspend() {
  Thread* self = block.thread;
  unsigned warp = self->id / 32;
  warps[warp].runnable &= ~own_bit();
  for (unsigned tried = 0; warps[warp].runnable == 0; warp = (warp + 1) % warp_count) {
    if (++tried > warp_count) fault("deadlock: not all 32 lanes reach a warp-wide instruction");
  }
  block.thread = &threads[warp * 32 + __builtin_ctz(warps[warp].runnable)];
  emu_switch(&self->stack_pointer, block.thread->stack_pointer);
}

void release_barrier() {
  for (unsigned warp = 0; warp < warp_count; ++warp) {
    warps[warp].runnable |= warps[warp].at_barrier;
    warps[warp].at_barrier = 0;
    if (block.counted) count_warp(warp);
  }
  threads_at_barrier = 0;
  block.block_synced = ++block.time;
}

void thread_main() {
  block.launch->call(closure);
  // As on a card, a barrier does not wait for threads that have exited.
  if (--live_threads == threads_at_barrier) release_barrier();
  if (live_threads == 0) emu_switch(&block.thread->stack_pointer, host_stack_pointer);
  suspend();
}

bool map_stacks() {
  void* memory = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return false;
  stacks = static_cast<char*>(memory);
  for (int i = 0; i < kMaxThreads; ++i) mprotect(stacks + i * kStackBytes, 4096, PROT_NONE);
  return true;
}

void start_thread(unsigned id, dim3 size) {
  Thread& thread = threads[id];
  thread.id = id;
  thread.index[0] = id % size.x;
  thread.index[1] = id / size.x % size.y;
  thread.index[2] = id / size.x / size.y;
  thread.copies.clear();
  thread.committed_groups = 0;
  thread.writer_time = 0;
  // The stagger keeps the lanes' stacks out of one another's cache sets.
  auto top = reinterpret_cast<void**>(stacks + (id + 1) * kStackBytes - id % 32 * 1088);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(thread_main);
  thread.stack_pointer = top - 2 - kSavedRegisters;
  warps[id / 32].runnable |= 1u << id % 32;
}

void run_block(uint64_t number) {
  const dim3 grid = block.launch->grid, size = block.launch->block;
  block.number = number;
  block.index[0] = number % grid.x;
  block.index[1] = number / grid.x % grid.y;
  block.index[2] = number / grid.x / grid.y;
  block.time = block.block_synced = 1;
  std::fill_n(block.warp_synced, 32, 1);
  reset_shared();

  live_threads = size.x * size.y * size.z;
  threads_at_barrier = 0;
  warp_count = (live_threads + 31) / 32;
  std::fill_n(warps, warp_count, Warp{});
  for (unsigned id = 0; id < live_threads; ++id) start_thread(id, size);

  block.thread = &threads[0];
  in_kernel = true;
  emu_switch(&host_stack_pointer, block.thread->stack_pointer);
  in_kernel = false;
}

void require_full_mask(unsigned mask) {
  if (mask != kAllLanes) fault("only the full warp mask is supported, not %#x", mask);
}

unsigned component(dim3 size, int axis) { return axis == 0 ? size.x : axis == 1 ? size.y : size.z; }

}  // namespace

std::string run_launch(const Launch& launch) {
  if (stacks == nullptr && !map_stacks()) return "the emulator cannot map its threads' stacks";
  block.launch = &launch;
  std::copy(launch.closure.begin(), launch.closure.end(), closure);
  fault_text[0] = '\0';
  begin_global_checks();
  begin_controls();

  // A block that reads what a later one overwrites is caught in the opposite order, so vary it.
  static uint32_t order_state = 1;
  order_state = order_state * 1664525 + 1013904223;
  const bool backward = order_state >> 31;
  const uint64_t blocks = uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  for (uint64_t i = 0; i < blocks && fault_text[0] == '\0'; ++i) {
    run_block(backward ? blocks - 1 - i : i);
  }
  return fault_text;
}

void fault(const char* format, ...) {
  const int used =
      snprintf(fault_text, sizeof fault_text,
               "kernel %.100s, block (%u,%u,%u), thread %u: ", block.launch->name.c_str(),
               block.index[0], block.index[1], block.index[2], block.thread->id);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault_text + used, sizeof fault_text - used, format, arguments);
  va_end(arguments);
  emu_switch(&block.thread->stack_pointer, host_stack_pointer);
  __builtin_unreachable();
}

unsigned thread_index(int axis) { return block.thread->index[axis]; }
unsigned block_index(int axis) { return block.index[axis]; }
unsigned block_size(int axis) { return component(block.launch->block, axis); }
unsigned grid_size(int axis) { return component(block.launch->grid, axis); }
int lane() { return block.thread->id % 32; }

void sync_block() {
  if (is_dropped(EMU_DROP_BARRIER, __builtin_return_address(0))) return;
  if (++threads_at_barrier == live_threads) return release_barrier();
  own_warp().at_barrier |= own_bit();
  suspend();
}

void warp_collective(void* operands, void (*compute)(void* const lanes[32])) {
  Warp& warp = own_warp();
  if (warp.at_collective != 0 && warp.compute != compute) {
    fault("the lanes of a warp reach different warp-wide instructions");
  }
  warp.compute = compute;
  warp.operands[lane()] = operands;
  warp.at_collective |= own_bit();
  if (warp.at_collective != kAllLanes) return suspend();
  if (block.counted) count_warp(block.thread->id / 32);
  compute(warp.operands);
  warp.at_collective = 0;
  warp.runnable = kAllLanes;
}

void sync_warp(unsigned mask) {
  require_full_mask(mask);
  warp_collective(nullptr,
                  [](void* const[32]) { block.warp_synced[block.thread->id / 32] = ++block.time; });
}

uint64_t shuffle(unsigned mask, uint64_t value, int source) {
  require_full_mask(mask);
  struct Operands {
    uint64_t value, result;
    int source;
  } own{value, 0, source & 31};
  warp_collective(&own, [](void* const lanes[32]) {
    for (int i = 0; i < 32; ++i) {
      auto* operands = static_cast<Operands*>(lanes[i]);
      operands->result = static_cast<Operands*>(lanes[operands->source])->value;
    }
  });
  return own.result;
}

unsigned ballot(unsigned mask, bool predicate) {
  require_full_mask(mask);
  unsigned own = predicate;
  warp_collective(&own, [](void* const lanes[32]) {
    unsigned votes = 0;
    for (int i = 0; i < 32; ++i) votes |= *static_cast<unsigned*>(lanes[i]) << i;
    for (int i = 0; i < 32; ++i) *static_cast<unsigned*>(lanes[i]) = votes;
  });
  return own;
}

}  // namespace emu
