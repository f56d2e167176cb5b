//go:build cuda || emulated

package cuda

// #include "runtime.h"
import "C"

import (
	"fmt"
	"unsafe"
)

// allocate returns uninitialized device memory, aligned to 256 bytes.
func (g *gpu) allocate(bytes int64) (unsafe.Pointer, error) {
	if err := g.enter(); err != nil {
		return nil, err
	}
	var memory unsafe.Pointer
	if status := C.bora_allocate(&memory, C.int64_t(bytes)); status != 0 {
		return nil, check(fmt.Sprintf("allocating %d bytes on the GPU", bytes), status)
	}
	return memory, nil
}

// free waits for the card. It fails only after a fault, which other calls report.
func (g *gpu) free(memory unsafe.Pointer) {
	// cudaFree is not promised to wait for the kernels that still use the memory.
	_ = g.synchronize()
	C.bora_free(memory)
}

func (g *gpu) fill(memory unsafe.Pointer, value byte, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	return check("filling GPU memory", C.bora_fill(memory, C.int(value), C.int64_t(bytes), g.stream))
}

func (g *gpu) zero(memory unsafe.Pointer, bytes int64) error { return g.fill(memory, 0, bytes) }

// pinned is page-locked host memory, with an event that says when the stream is done with it.
type pinned struct {
	bytes []byte
	idle  C.bora_event
}

func newEvent() (C.bora_event, error) {
	var event C.bora_event
	err := check("making an event", C.bora_new_event(&event, 0))
	return event, err
}

func (p *pinned) open(bytes int) (err error) {
	var memory unsafe.Pointer
	if status := C.bora_allocate_pinned(&memory, C.int64_t(bytes)); status != 0 {
		return fmt.Errorf("pinning %d bytes of host memory: %s", bytes, C.GoString(C.bora_status_text(status)))
	}
	p.bytes = unsafe.Slice((*byte)(memory), bytes)
	p.idle, err = newEvent()
	return err
}

func (p *pinned) close() {
	if p.idle != nil {
		C.bora_free_event(p.idle)
	}
	if p.bytes != nil {
		C.bora_free_pinned(addressOf(p.bytes))
	}
	*p = pinned{}
}

// release marks the end of the stream's work on the memory so far.
func (p *pinned) release(stream C.bora_stream) error {
	return check("recording an event", C.bora_record(p.idle, stream))
}

// await waits for the last release, if there was one.
func (p *pinned) await() error { return check("running on the GPU", C.bora_await(p.idle)) }

// staging lets the host fill one buffer while the card reads the other.
type staging struct {
	buffers [2]pinned
	turn    int
}

func (s *staging) open() error {
	const bufferBytes = 8 << 20
	for i := range s.buffers {
		if err := s.buffers[i].open(bufferBytes); err != nil {
			return err
		}
	}
	return nil
}

func (s *staging) close() {
	for i := range s.buffers {
		s.buffers[i].close()
	}
}

// upload queues a copy to the device, and is done with src when it returns.
func (g *gpu) upload(dst unsafe.Pointer, src []byte) error {
	for done := 0; done < len(src); {
		buffer := &g.staging.buffers[g.staging.turn]
		g.staging.turn = 1 - g.staging.turn
		if err := buffer.await(); err != nil {
			return err
		}
		bytes := copy(buffer.bytes, src[done:])
		status := C.bora_upload(unsafe.Add(dst, done), addressOf(buffer.bytes), C.int64_t(bytes), g.stream)
		if err := check("copying to the GPU", status); err != nil {
			return err
		}
		if err := buffer.release(g.stream); err != nil {
			return err
		}
		done += bytes
	}
	return nil
}

// download waits for the stream's work and copies from the device.
func (g *gpu) download(dst []byte, src unsafe.Pointer) error {
	if len(dst) > 0 {
		if err := check("copying from the GPU", C.bora_download(addressOf(dst), src, C.int64_t(len(dst)), g.stream)); err != nil {
			return err
		}
	}
	return g.synchronize()
}

func addressOf(bytes []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(bytes)) }

func asBytes[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}
