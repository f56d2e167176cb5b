//go:build cuda || emulated

package cuda

// #include "runtime.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"bora/internal/machine"
)

const (
	// hostBlockBytes is pinned at a time. The driver may hold up other threads' calls meanwhile.
	hostBlockBytes = 64 << 20
	// Pinned memory cannot be reclaimed, so a pool stops growing where it would leave the
	// machine or the container less than this part of its memory. Other servers may have
	// started beside this one, and have counted on the same free memory.
	hostSparePart = 10
)

// hostMemory is a host pool's page-locked memory. Pinning tens of gigabytes takes tens of
// seconds, so a goroutine does it a block at a time, and only as far as pages are wanted.
type hostMemory struct {
	gpu                          *gpu
	pages, pageBytes, blockPages int

	wanted atomic.Int64
	blocks atomic.Pointer[hostBlocks]
	// wake says that wanted has changed. Closing it ends the goroutine.
	wake    chan struct{}
	pinning sync.WaitGroup
}

// hostBlocks are those that have been pinned so far.
type hostBlocks struct {
	mappings [][]byte
	pages    int
}

func newHostMemory(g *gpu, pages, pageBytes int) *hostMemory {
	m := &hostMemory{gpu: g, pages: pages, pageBytes: pageBytes, blockPages: max(hostBlockBytes/pageBytes, 1), wake: make(chan struct{}, 1)}
	m.blocks.Store(&hostBlocks{})
	m.pinning.Go(func() {
		// The card is selected for a thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for range m.wake {
			for int64(m.pinned().pages) < m.wanted.Load() {
				if err := m.pinBlock(); err != nil {
					slog.Warn("the prefix cache's host tier stays smaller than planned", "pages", m.pinned().pages, "planned", pages, "reason", err)
					return
				}
			}
		}
	})
	return m
}

func (m *hostMemory) pinned() *hostBlocks { return m.blocks.Load() }

func (m *hostMemory) grow(wanted int) (ready int) {
	if wanted = min(wanted, m.pages); wanted > int(m.wanted.Load()) {
		m.wanted.Store(int64(wanted))
		select {
		case m.wake <- struct{}{}:
		default:
		}
	}
	return m.pinned().pages
}

func (m *hostMemory) address(blocks *hostBlocks, page int) unsafe.Pointer {
	return addressOf(blocks.mappings[page/m.blockPages][page%m.blockPages*m.pageBytes:])
}

// pinBlock maps the memory itself, where cudaMallocHost would not count as the container's
// anonymous memory, and would zero it within the driver's call.
func (m *hostMemory) pinBlock() error {
	before := m.pinned()
	pages := min(m.blockPages, m.pages-before.pages)
	bytes := alignUp(pages*m.pageBytes, os.Getpagesize())
	total, available, err := machine.Memory()
	if err != nil {
		return err
	}
	if before.pages > 0 && available-int64(bytes) < total/hostSparePart {
		return fmt.Errorf("only %d MB of the host's %d MB are free", available/1e6, total/1e6)
	}
	block, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	machine.AdviseHugePages(block)
	for i := 0; i < bytes; i += os.Getpagesize() {
		block[i] = 0
	}
	if err := cmp.Or(m.gpu.enter(), check("pinning host memory", C.bora_pin(addressOf(block), C.int64_t(bytes)))); err != nil {
		return errors.Join(err, unix.Munmap(block))
	}
	m.blocks.Store(&hostBlocks{append(before.mappings, block), before.pages + pages})
	return nil
}

// close comes after the last copy has finished.
func (m *hostMemory) close() (err error) {
	m.wanted.Store(0)
	close(m.wake)
	m.pinning.Wait()
	for _, block := range m.pinned().mappings {
		C.bora_unpin(addressOf(block))
		err = errors.Join(err, unix.Munmap(block))
	}
	return err
}
