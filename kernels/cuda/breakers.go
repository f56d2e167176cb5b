//go:build cuda || emulated

package cuda

// #include "runtime.h"
import "C"

import (
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// tableBlockBytes holds over a hundred usual tables of DRY's breakers, or 16 of the largest.
const tableBlockBytes = 2 << 20

// tableStaging is the pinned memory from which one step's new tables are uploaded. It
// starts with one block. A step that needs more adds to it, since waiting for room would
// drain the pipeline. So would freeing a block, which is why they stay.
type tableStaging struct {
	blocks []pinned
	// The step has filled the blocks before current, and so many bytes of that one.
	current, used int
}

func (s *tableStaging) grow() error {
	var block pinned
	if err := block.open(tableBlockBytes); err != nil {
		block.close()
		return err
	}
	s.blocks = append(s.blocks, block)
	return nil
}

// rewind frees all the room. The step that last used it must have been waited for.
func (s *tableStaging) rewind() { s.current, s.used = 0, 0 }

// hold returns a pinned copy of a table.
func (s *tableStaging) hold(table []byte) (unsafe.Pointer, error) {
	if s.used+len(table) > tableBlockBytes {
		s.current, s.used = s.current+1, 0
	}
	if s.current == len(s.blocks) {
		if err := s.grow(); err != nil {
			return nil, err
		}
	}
	room := s.blocks[s.current].bytes[s.used:]
	s.used += copy(room, table)
	return addressOf(room), nil
}

func (s *tableStaging) close() {
	for i := range s.blocks {
		s.blocks[i].close()
	}
	*s = tableStaging{}
}

// uploadTables queues tables for the step that is being submitted.
func (r *runner) uploadTables(tables []step.Table) error {
	staging := &r.flights[r.submitted%device.MaxInFlight].tables
	for _, table := range tables {
		bytes := asBytes(table.Words)
		source, err := staging.hold(bytes)
		if err != nil {
			return err
		}
		status := C.bora_upload(unsafe.Add(unsafe.Pointer(r.view.header), table.Offset), source, C.int64_t(len(bytes)), r.gpu.stream)
		if err := check("uploading DRY's breakers", status); err != nil {
			return err
		}
	}
	return nil
}
