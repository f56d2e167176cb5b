//go:build emulated && !cuda

package emulation

/*
#cgo CFLAGS: -I${SRCDIR}/../../emulator/include
#cgo LDFLAGS: ${SRCDIR}/../../../../build/emulated/libbora_emulated.a -lstdc++ -lm
#include <stdlib.h>
#include "emulator_control.h"
*/
import "C"

import "unsafe"

// Counters are totals over the counted kernels.
type Counters struct {
	Launches, GraphLaunches int64
	// SharedRequests are warp-wide instructions, and BankConflicts the extra passes that they take.
	SharedRequests, BankConflicts int64
	// Allocations are of device or pinned memory, whatever the kernel.
	Allocations int64
	// SpinningWaits are the host's waits that would spin on a card, and DrainingWaits
	// those that left the stream with nothing to do.
	SpinningWaits, DrainingWaits int64
}

// Traffic is what the counted kernels did to one allocation.
type Traffic struct {
	BytesRead, BytesWritten int64
	// SectorsRead sums the distinct 32-byte sectors of each warp-wide read.
	SectorsRead int64
}

// Count calls run, which must wait for its work, and counts the kernels whose
// names start with kernel. Earlier work must have been waited for too.
func Count(kernel string, run func()) Counters {
	name := C.CString(kernel)
	defer C.free(unsafe.Pointer(name))
	C.emu_count(name)
	defer C.emu_count(nil)
	run()
	c := C.emu_read_counters()
	return Counters{
		int64(c.launches), int64(c.graph_launches), int64(c.shared_requests), int64(c.bank_conflicts),
		int64(c.allocations), int64(c.spinning_waits), int64(c.draining_waits),
	}
}

// TrafficOf returns what the last Count saw of the allocation that holds an address.
func TrafficOf(address unsafe.Pointer) Traffic {
	t := C.emu_read_traffic(address)
	return Traffic{int64(t.bytes_read), int64(t.bytes_written), int64(t.sectors_read)}
}

// WithSharedBytes calls run, in which the cards that are opened give a block so much shared memory.
func WithSharedBytes(bytes int, run func()) {
	C.emu_set_shared_bytes(C.int(bytes))
	defer C.emu_set_shared_bytes(0)
	run()
}

// Fault is a mistake that can be planted in a compiled kernel.
type Fault int

const (
	// DropBarrier skips one __syncthreads: the argument numbers them in the order that a launch reaches them.
	DropBarrier Fault = C.EMU_DROP_BARRIER
	// DropWait does the same to one cp.async wait.
	DropWait Fault = C.EMU_DROP_WAIT
	// Overrun makes every cp.async read as many bytes further on as the argument says.
	Overrun Fault = C.EMU_OVERRUN
	// RefuseLaunch accepts as many launches as the argument says and refuses the rest. The card stays usable.
	RefuseLaunch Fault = C.EMU_REFUSE_LAUNCH
	// RefuseCapture does the same to the launches in a capture alone.
	RefuseCapture Fault = C.EMU_REFUSE_CAPTURE
)

// Plant calls run with a fault in the kernels whose names start with kernel.
func Plant(kernel string, fault Fault, argument int, run func()) {
	name := C.CString(kernel)
	defer C.free(unsafe.Pointer(name))
	C.emu_plant(name, C.emu_fault(fault), C.int(argument))
	defer C.emu_plant(name, C.EMU_NO_FAULT, 0)
	run()
}
