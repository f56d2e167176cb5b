// What a test may ask of the emulator: counters and planted faults. Both apply to the kernels
// whose names start with `kernel`, as they run.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int64_t launches, graph_launches;
  // Warp-wide shared-memory instructions, and the extra passes that their bank conflicts cost.
  int64_t shared_requests, bank_conflicts;
  // Calls of cudaMalloc and cudaMallocHost, whatever the kernel.
  int64_t allocations;
  // The host's waits that would spin on a card, and those that left the stream with nothing to do.
  int64_t spinning_waits, draining_waits;
} emu_counters;

typedef struct {
  int64_t bytes_read, bytes_written;
  // The distinct 32-byte sectors of each warp-wide read, summed.
  int64_t sectors_read;
} emu_traffic;

// Zeroes all counters and starts counting, or stops if `kernel` is null.
void emu_count(const char* kernel);
emu_counters emu_read_counters(void);
// The counted traffic of the allocation that holds `address`.
emu_traffic emu_read_traffic(const void* address);

// Gives a block so much shared memory, up to sm_90's 227 kB. 0 restores sm_89's.
void emu_set_shared_bytes(int bytes);

typedef enum {
  EMU_NO_FAULT,
  // The __syncthreads or cp.async wait numbered `argument`, in the order in which a launch first
  // reaches them, does nothing.
  EMU_DROP_BARRIER,
  EMU_DROP_WAIT,
  // Every cp.async reads `argument` bytes further on.
  EMU_OVERRUN,
  // After `argument` launches have been accepted, the rest are refused, and the card stays usable.
  EMU_REFUSE_LAUNCH,
  // The same, but only the launches in a capture are counted and refused.
  EMU_REFUSE_CAPTURE,
} emu_fault;

void emu_plant(const char* kernel, emu_fault fault, int argument);

#ifdef __cplusplus
}
#endif
