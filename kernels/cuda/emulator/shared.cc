// Shared memory and cp.async. Each byte remembers its last write and its latest reads, which
// makes the race check exact: it does not depend on the order in which the warps happen to run.
#include <algorithm>

#include "state.h"

namespace emu {
namespace {

// A stamp is a time above an actor: a thread's id, or one of the codes below.
using Stamp = uint32_t;
constexpr int kActorBits = 11;
constexpr unsigned kLanesOfWarp = 1024;  // plus the warp's number
constexpr unsigned kAtomics = 2045, kSeveralWarps = 2046;
constexpr Stamp kNever = 0, kInFlight = ~0u;

// The margins turn an index that is a little out of range into a message that says so.
constexpr size_t kMargin = 64 * 1024;
alignas(1024) char window[kMargin + kMaxSharedBytes + kMargin];
char* const memory = window + kMargin;
Stamp last_write[kMaxSharedBytes], last_read[kMaxSharedBytes];

Stamp now(unsigned actor) { return block.time << kActorBits | actor; }
unsigned actor_of(Stamp stamp) { return stamp & ((1u << kActorBits) - 1); }
uint32_t time_of(Stamp stamp) { return stamp >> kActorBits; }
unsigned warp_of(unsigned actor) {
  return actor < kLanesOfWarp ? actor / 32 : actor - kLanesOfWarp;
}

bool ordered(Stamp earlier, unsigned actor) {
  const unsigned other = actor_of(earlier), warp = warp_of(actor);
  if (time_of(earlier) < block.block_synced) return true;
  if (other >= kAtomics) return false;
  return (other == actor && actor < kLanesOfWarp) ||
         (warp_of(other) == warp && time_of(earlier) < block.warp_synced[warp]);
}

[[noreturn]] void race(const char* kind, size_t offset, Stamp earlier) {
  const unsigned other = actor_of(earlier);
  if (other < kLanesOfWarp) fault("race on shared byte %zu: %s by thread %u", offset, kind, other);
  fault("race on shared byte %zu: %s by other threads", offset, kind);
}

Stamp add_reader(Stamp readers, unsigned actor) {
  if (ordered(readers, actor)) return now(actor);
  const bool one_warp = warp_of(actor_of(readers)) == warp_of(actor);
  return now(one_warp ? kLanesOfWarp + warp_of(actor) : kSeveralWarps);
}

// Checks an access to the byte at `offset`, and returns the new stamp for the access's kind.
Stamp check_byte(size_t offset, Access access, unsigned actor) {
  const Stamp written = last_write[offset], read = last_read[offset];
  if (written == kInFlight)
    fault("shared byte %zu is used before its cp.async is waited for", offset);
  if (written == kNever && access != Access::kWrite)
    fault("shared byte %zu is read uninitialized", offset);
  const bool both_atomic = access == Access::kAtomic && actor_of(written) == kAtomics;
  if (!both_atomic && !ordered(written, actor)) race("no barrier since a write", offset, written);
  if (access == Access::kRead) return add_reader(read, actor);
  if (!ordered(read, actor)) race("no barrier since a read", offset, read);
  return now(access == Access::kAtomic ? kAtomics : actor);
}

size_t checked_offset(const void* address, size_t bytes) {
  const ptrdiff_t offset = static_cast<const char*>(address) - memory;
  if (offset < 0 || offset + bytes > block.launch->shared_bytes) {
    fault("out of bounds: %zu bytes at %td in %zu bytes of shared memory", bytes, offset,
          block.launch->shared_bytes);
  }
  return offset;
}

[[gnu::always_inline]] inline void check_as(unsigned actor, const void* address, size_t bytes,
                                            Access access) {
  const size_t offset = checked_offset(address, bytes);
  Stamp* stamps = (access == Access::kRead ? last_read : last_write) + offset;
  // Nearly always the bytes share one history, and one check does for all.
  Stamp differences = 0;
  for (size_t i = 0; i < bytes; ++i) {
    differences |=
        (last_write[offset + i] ^ last_write[offset]) | (last_read[offset + i] ^ last_read[offset]);
  }
  if (differences == 0) {
    std::fill_n(stamps, bytes, check_byte(offset, access, actor));
    return;
  }
  for (size_t i = 0; i < bytes; ++i) stamps[i] = check_byte(offset + i, access, actor);
}

void require_aligned(const void* address, size_t bytes, const char* instruction) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) {
    fault("misaligned %zu-byte %s at %p", bytes, instruction, address);
  }
}

}  // namespace

void* shared_base() { return memory; }

bool is_shared(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(window) < sizeof window;
}

void reset_shared() {
  const size_t bytes = block.launch->shared_bytes;
  std::fill_n(memory, bytes, kPoison);
  std::fill_n(last_write, bytes, kNever);
  std::fill_n(last_read, bytes, kNever);
}

void check_shared(const void* address, size_t bytes, Access access) {
  if (bytes == 4) return check_as(block.thread->id, address, 4, access);
  if (bytes == 16) return check_as(block.thread->id, address, 16, access);
  check_as(block.thread->id, address, bytes, access);
}

void read_matrix_rows(const void* const rows[8]) {
  for (int i = 0; i < 8; ++i) {
    require_aligned(rows[i], 16, "ldmatrix row");
    check_as(kLanesOfWarp + block.thread->id / 32, rows[i], 16, Access::kRead);
  }
  if (block.counted) {
    ++counters.shared_requests;
    count_bank_conflicts(rows, 8, 16);
  }
}

void cp_async(void* shared, const void* global, int bytes, int source_bytes) {
  global = static_cast<const char*>(global) + planted_overrun();
  if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes < 0 || source_bytes > bytes) {
    fault("cp.async cannot copy %d of %d bytes", source_bytes, bytes);
  }
  require_aligned(shared, bytes, "cp.async destination");
  require_aligned(global, bytes, "cp.async source");
  check_shared(shared, bytes, Access::kWrite);
  if (source_bytes > 0) check_global(global, source_bytes, Access::kRead);
  if (block.counted) {
    const void* site = __builtin_return_address(0);
    count_access(site, shared, bytes, Access::kWrite);
    count_access(site, global, source_bytes, Access::kRead);
  }
  std::fill_n(static_cast<char*>(shared), bytes, kPoison);
  std::fill_n(last_write + checked_offset(shared, bytes), bytes, kInFlight);
  Thread& thread = *block.thread;
  thread.copies.push_back({shared, global, bytes, source_bytes, thread.committed_groups});
}

void cp_async_commit() { ++block.thread->committed_groups; }

void cp_async_wait(int groups_left) {
  if (is_dropped(EMU_DROP_WAIT, __builtin_return_address(0))) return;
  Thread& thread = *block.thread;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - groups_left;
       ++copy) {
    char* destination = static_cast<char*>(copy->shared);
    std::copy_n(static_cast<const char*>(copy->global), copy->source_bytes, destination);
    std::fill(destination + copy->source_bytes, destination + copy->bytes, 0);
    std::fill_n(last_write + (destination - memory), copy->bytes, now(thread.id));
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace emu
