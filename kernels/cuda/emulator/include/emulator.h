// What a kernel, or a PTX wrapper's twin, may ask of the emulator. A check that fails ends the
// launch without returning, so no caller may hold anything that needs a destructor.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emu {

// These are constant for as long as one CUDA thread runs. `axis` is 0, 1 or 2 for x, y or z.
[[gnu::const]] unsigned thread_index(int axis);
[[gnu::const]] unsigned block_index(int axis);
[[gnu::const]] unsigned block_size(int axis);
[[gnu::const]] unsigned grid_size(int axis);
[[gnu::const]] void* shared_base();

// Waits until all 32 lanes have called with the same `compute`, which then runs once over their
// operands. As on a card, this does not order the lanes' memory accesses.
void warp_collective(void* operands, void (*compute)(void* const lanes[32]));

// Returns `value` as lane `source` passed it.
uint64_t shuffle(unsigned mask, uint64_t value, int source);
unsigned ballot(unsigned mask, bool predicate);
[[gnu::const]] int lane();

void sync_block();
void sync_warp(unsigned mask);
void fence_device();

// Checks and counts one 8x8 matrix of an ldmatrix: eight 16-byte rows of shared memory.
void read_matrix_rows(const void* const rows[8]);

// Poisons the destination now, and delivers at the wait that covers the copy's group. Bytes past
// `source_bytes` become zero.
void cp_async(void* shared, const void* global, int bytes, int source_bytes);
void cp_async_commit();
void cp_async_wait(int groups_left);

// Check an access that is made by code which is not instrumented.
void check_read(const void* address, size_t bytes);
void check_write(void* address, size_t bytes);

// Atomically stores combine(old value, operand) and returns the old value.
uint64_t atomic(void* address, size_t bytes, uint64_t operand,
                uint64_t (*combine)(uint64_t, uint64_t));

[[gnu::const]] float half_to_float(uint16_t bits);
[[gnu::const]] uint16_t float_to_half(float value);

// Names the calling host thread's next launch, for fault messages, counters and planted faults.
void name_next_launch(const char* name);

}  // namespace emu
