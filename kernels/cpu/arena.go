package cpu

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"bora/internal/device"
	"bora/internal/machine"
)

const (
	hugePageBytes = 2 << 20
	// An arena maps at least this much at a time.
	arenaChunkBytes = 32 << 20
	// alignment keeps allocations in separate pairs of cache lines.
	alignment = 128
)

// arena hands out zeroed memory that the garbage collector does not see and C
// may keep, and that takes up room only once it is touched. After a failure it
// hands out nil, so that a run of allocations needs one check, with takeError.
type arena struct {
	owner *processor
	// huge asks for huge pages, which suit memory that is used densely.
	huge bool
	// used is the number of bytes handed out.
	used int64

	mappings [][]byte
	free     []byte
	err      error
}

func roundUp(value, multiple int) int {
	return (value + multiple - 1) / multiple * multiple
}

func (a *arena) bytes(size int) unsafe.Pointer {
	size = roundUp(max(size, 1), alignment)
	if a.err == nil && size > len(a.free) {
		a.err = a.grow(size)
	}
	if a.err != nil {
		return nil
	}
	start := unsafe.Pointer(&a.free[0])
	a.free = a.free[size:]
	a.used += int64(size)
	a.owner.mapped += int64(size)
	return start
}

func (a *arena) grow(size int) error {
	// The kernel lends more than it has, and would kill the process later.
	if free, err := a.owner.FreeBytes(); err == nil && int64(size) > free {
		return fmt.Errorf("%w: %d MiB are needed and %d MiB are free", device.ErrOutOfMemory, size>>20, free>>20)
	}
	length := roundUp(max(size, arenaChunkBytes), hugePageBytes)
	mapping, err := unix.Mmap(-1, 0, length+hugePageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("%w: mapping %d MiB: %w", device.ErrOutOfMemory, length>>20, err)
	}
	a.mappings = append(a.mappings, mapping)
	a.free = mapping[-uintptr(unsafe.Pointer(&mapping[0]))%hugePageBytes:][:length]
	if a.huge && size > arenaChunkBytes/4 {
		// The end of a large allocation must not bring in a huge page for itself,
		// since what follows it may be too large to use the rest.
		machine.AdviseHugePages(a.free[:size/hugePageBytes*hugePageBytes])
	} else if a.huge {
		machine.AdviseHugePages(a.free)
	}
	return nil
}

func (a *arena) takeError() error {
	err := a.err
	a.err = nil
	return err
}

func (a *arena) close() error {
	var err error
	for _, mapping := range a.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	a.owner.mapped -= a.used
	a.mappings, a.free, a.used = nil, nil, 0
	return err
}

// allocate returns count zero values, or nil after a failure.
func allocate[T any](a *arena, count int) []T {
	start := a.bytes(count * int(unsafe.Sizeof(*new(T))))
	if start == nil {
		return nil
	}
	return unsafe.Slice((*T)(start), count)
}

// first returns a slice's address as a pointer to the matching C type.
func first[To, From any](values []From) *To {
	return (*To)(unsafe.Pointer(unsafe.SliceData(values)))
}
