// The functions that -fsanitize=thread makes a kernel call before each load and store. The build
// renames them from __tsan_* to emu_*, so that they do not clash with Go's race detector.
#include "state.h"

// The linker's bounds of the program's own code and data.
extern "C" char __executable_start[], _end[];

namespace emu {
namespace {

void check_memory(const void* address, size_t bytes, Access access, const void* site) {
  const bool shared = is_shared(address);
  // What is left of the program's image is constants and the kernel's arguments.
  if (!shared && access == Access::kRead && address >= __executable_start && address < _end) return;
  const bool one_instruction = bytes <= 16 && (bytes & (bytes - 1)) == 0;
  if (site != nullptr && one_instruction && reinterpret_cast<uintptr_t>(address) % bytes != 0) {
    fault("misaligned %zu-byte access at %p", bytes, address);
  }
  if (shared) {
    check_shared(address, bytes, access);
  } else {
    check_global(address, bytes, access);
  }
  if (block.counted) count_access(site, address, bytes, access);
}

// `site` is null for a struct of lesser alignment than size, which a card moves in pieces.
[[gnu::always_inline]] inline void check(const void* address, size_t bytes, Access access,
                                         const void* site) {
  if (!in_kernel) return;
  const uintptr_t in_stacks =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stacks);
  if (in_stacks >= kMaxThreads * kStackBytes) check_memory(address, bytes, access, site);
}

}  // namespace

void check_read(const void* address, size_t bytes) {
  check(address, bytes, Access::kRead, __builtin_return_address(0));
}

void check_write(void* address, size_t bytes) {
  check(address, bytes, Access::kWrite, __builtin_return_address(0));
}

uint64_t atomic(void* address, size_t bytes, uint64_t operand,
                uint64_t (*combine)(uint64_t, uint64_t)) {
  check_memory(address, bytes, Access::kAtomic, __builtin_return_address(0));
  uint64_t old = 0;
  memcpy(&old, address, bytes);
  const uint64_t result = combine(old, operand);
  memcpy(address, &result, bytes);
  return old;
}

extern "C" {

#define BORA_HOOKS(bytes)                                               \
  void emu_read##bytes(const void* address) {                           \
    check(address, bytes, Access::kRead, __builtin_return_address(0));  \
  }                                                                     \
  void emu_write##bytes(void* address) {                                \
    check(address, bytes, Access::kWrite, __builtin_return_address(0)); \
  }

BORA_HOOKS(1)
BORA_HOOKS(2)
BORA_HOOKS(4)
BORA_HOOKS(8)
BORA_HOOKS(16)

void emu_read_range(const void* address, size_t bytes) {
  check(address, bytes, Access::kRead, nullptr);
}
void emu_write_range(void* address, size_t bytes) {
  check(address, bytes, Access::kWrite, nullptr);
}

// The host code beside the kernels is instrumented too, and calls these.
void emu_init() {}
void emu_vptr_update(void**, void*) {}
uint8_t emu_atomic8_load(const uint8_t* address, int) {
  return __atomic_load_n(address, __ATOMIC_SEQ_CST);
}

}  // extern "C"

}  // namespace emu
