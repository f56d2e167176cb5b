// Global memory: allocations with unmapped gaps between them, and for each byte its last writer.
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "state.h"

namespace emu {
namespace {

constexpr size_t kArenaBytes = 8 * kMemoryBytes;
constexpr size_t kPageBytes = 64 * 1024;

// Writer numbers rise from launch to launch, so that nothing needs clearing in between.
constexpr uint32_t kUnwritten = 0, kEarlier = 1;
struct Writer {
  uint64_t block;
  unsigned thread;
  uint32_t time;
};

char* arena;
uint32_t* shadow;
Allocation* owners[kArenaBytes / kPageBytes];
std::map<char*, Allocation> allocations;
size_t used_bytes, next_page;

// The writers of this launch: writers[i] has the number first_writer + i, and the first stands
// for all atomic operations.
std::vector<Writer> writers;
uint32_t first_writer = kEarlier + 1;
bool fenced;

size_t offset_of(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arena);
}
size_t pages_for(size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; }

bool map_arena() {
  void* memory = mmap(nullptr, kArenaBytes * (1 + sizeof *shadow), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return false;
  arena = static_cast<char*>(memory);
  shadow = reinterpret_cast<uint32_t*>(arena + kArenaBytes);
  return true;
}

// Finds free pages with a free one on either side, or returns 0. The search goes on from where
// the last one ended, so that a freed address stays invalid for long.
size_t find_free_pages(size_t pages) {
  size_t run = 0;
  for (size_t step = 0; step < 2 * std::size(owners); ++step) {
    const size_t page = (next_page + step) % std::size(owners);
    run = owners[page] != nullptr || page == 0 ? 0 : run + 1;
    if (run == pages + 2) {
      next_page = page;
      return page - pages;
    }
  }
  return 0;
}

uint32_t own_writer() {
  Thread& thread = *block.thread;
  if (thread.writer_time != block.time) {
    thread.writer = first_writer + writers.size();
    thread.writer_time = block.time;
    writers.push_back({block.number, thread.id, block.time});
  }
  return thread.writer;
}

void check_writer(uint32_t number, Access access, const Allocation& allocation, size_t offset) {
  if (number == kUnwritten && !allocation.filled && access != Access::kWrite) {
    fault("byte %zu of an allocation of %zu is read uninitialized", offset, allocation.bytes);
  }
  if (number < first_writer) return;
  if (number == first_writer) {
    if (access == Access::kAtomic || fenced) return;
    fault("race on global byte %zu: atomic and plain accesses in one launch", offset);
  }
  const Writer& writer = writers[number - first_writer];
  if (writer.block == block.number ? ordered_before(writer.thread, writer.time) : fenced) return;
  fault("race on global byte %zu: written by thread %u of block %lu", offset, writer.thread,
        writer.block);
}

}  // namespace

bool is_global(const void* address) { return arena != nullptr && offset_of(address) < kArenaBytes; }

size_t allocated_bytes() { return used_bytes; }

void* allocate_global(size_t bytes) {
  if (bytes > kMemoryBytes - used_bytes || (arena == nullptr && !map_arena())) return nullptr;
  const size_t page = find_free_pages(pages_for(bytes));
  if (page == 0) return nullptr;
  char* begin = arena + page * kPageBytes;
  Allocation* allocation = &(allocations[begin] = {begin, bytes, false, {}});
  std::fill_n(owners + page, pages_for(bytes), allocation);
  used_bytes += bytes;
  return begin;
}

bool free_global(void* memory) {
  const auto found = allocations.find(static_cast<char*>(memory));
  if (found == allocations.end()) return false;
  const size_t pages = pages_for(found->second.bytes);
  std::fill_n(owners + offset_of(memory) / kPageBytes, pages, nullptr);
  madvise(memory, pages * kPageBytes, MADV_DONTNEED);
  madvise(shadow + offset_of(memory), pages * kPageBytes * sizeof *shadow, MADV_DONTNEED);
  used_bytes -= found->second.bytes;
  allocations.erase(found);
  return true;
}

Allocation* find_allocation(const void* address, size_t bytes) {
  if (!is_global(address)) return nullptr;
  Allocation* allocation = owners[offset_of(address) / kPageBytes];
  if (allocation == nullptr || bytes > allocation->bytes) return nullptr;
  const size_t offset = static_cast<const char*>(address) - allocation->begin;
  return offset <= allocation->bytes - bytes ? allocation : nullptr;
}

void mark_written(void* address, size_t bytes) {
  Allocation* allocation = find_allocation(address, bytes);
  allocation->filled |= bytes == allocation->bytes;
  if (!allocation->filled) std::fill_n(shadow + offset_of(address), bytes, kEarlier);
}

void reset_traffic() {
  for (auto& [begin, allocation] : allocations) allocation.traffic = {};
}

void begin_global_checks() {
  first_writer += writers.size();
  writers.assign(1, Writer{});
  fenced = false;
  if (first_writer < UINT32_MAX / 2) return;
  for (auto& [begin, allocation] : allocations) {
    uint32_t* numbers = shadow + offset_of(begin);
    std::replace_if(
        numbers, numbers + allocation.bytes, [](uint32_t n) { return n > kEarlier; }, kEarlier);
  }
  first_writer = kEarlier + 1;
}

void fence_device() { fenced = true; }

void check_global(const void* address, size_t bytes, Access access) {
  const Allocation* allocation = find_allocation(address, bytes);
  if (allocation == nullptr) {
    fault("out of bounds: %s of %zu bytes at %p, which no allocation holds",
          access == Access::kRead ? "read" : "write", bytes, address);
  }
  uint32_t* numbers = shadow + offset_of(address);
  const size_t offset = static_cast<const char*>(address) - allocation->begin;
  for (size_t i = 0; i < bytes; ++i) {
    if (i == 0 || numbers[i] != numbers[i - 1])
      check_writer(numbers[i], access, *allocation, offset + i);
  }
  if (access == Access::kRead) return;
  std::fill_n(numbers, bytes, access == Access::kAtomic ? first_writer : own_writer());
}

}  // namespace emu
