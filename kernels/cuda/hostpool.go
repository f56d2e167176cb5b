//go:build cuda || emulated

package cuda

// #include "runtime.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"bora/internal/device"
)

// hostPool copies whole pages with the card's copy engines, on a stream of its own. That
// stream waits for the steps' stream, and never the other way round.
type hostPool struct {
	runner *runner
	memory *hostMemory
	stream C.bora_stream
	// submitted marks the end of the steps that a transfer follows.
	submitted C.bora_event
	// underWay has an event for each transfer that is not known to have finished, oldest first.
	underWay, spare []C.bora_event
	finished        int
}

func (r *runner) NewHostPool(count int) (device.HostPool, error) {
	if r.packer == nil || r.host != nil {
		return nil, errors.New("a host pool is made once, after AllocatePages")
	}
	if count < 1 {
		return nil, fmt.Errorf("a host pool cannot have %d pages", count)
	}
	var stream C.bora_stream
	if err := cmp.Or(r.gpu.enter(), check("making a stream", C.bora_new_stream(&stream))); err != nil {
		return nil, err
	}
	r.host = &hostPool{runner: r, stream: stream, memory: newHostMemory(r.gpu, count, r.pageBytes())}
	var err error
	r.host.submitted, err = newEvent()
	return r.host, err
}

func (h *hostPool) Grow(wanted int) int { return h.memory.grow(wanted) }

func (h *hostPool) Start(transfer []device.HostCopy) error {
	r, blocks := h.runner, h.memory.pinned()
	if err := device.CheckTransfer(transfer, r.validator.Pages, blocks.pages); err != nil {
		return err
	}
	if err := cmp.Or(
		r.gpu.enter(),
		check("recording an event", C.bora_record(h.submitted, r.gpu.stream)),
		check("ordering a transfer after the steps", C.bora_follow(h.stream, h.submitted)),
	); err != nil {
		return err
	}
	bytes := r.pageBytes()
	for _, c := range transfer {
		onCard, onHost := unsafe.Add(r.pool, int(c.Page)*bytes), h.memory.address(blocks, int(c.HostPage))
		var status C.bora_status
		if c.Restore {
			status = C.bora_upload(onCard, onHost, C.int64_t(bytes), h.stream)
		} else {
			status = C.bora_download(onHost, onCard, C.int64_t(bytes), h.stream)
		}
		if err := check("copying a KV page between the GPU and the host", status); err != nil {
			return err
		}
	}
	if len(h.spare) == 0 {
		event, err := newEvent()
		if err != nil {
			return err
		}
		h.spare = append(h.spare, event)
	}
	end := h.spare[len(h.spare)-1]
	h.spare, h.underWay = h.spare[:len(h.spare)-1], append(h.underWay, end)
	return check("recording an event", C.bora_record(end, h.stream))
}

func (h *hostPool) Finished() (int, error) {
	for len(h.underWay) > 0 {
		status := C.bora_poll(h.underWay[0])
		if status == C.BORA_NOT_READY {
			break
		}
		if err := check("copying KV pages", status); err != nil {
			return h.finished, err
		}
		h.spare = append(h.spare, h.underWay[0])
		h.underWay = slices.Delete(h.underWay, 0, 1)
		h.finished++
	}
	return h.finished, nil
}

func (h *hostPool) Wait() error {
	if len(h.underWay) == 0 {
		return errors.New("no transfer is under way")
	}
	return check("copying KV pages", C.bora_await(h.underWay[0]))
}

// close does nothing to a nil pool.
func (h *hostPool) close() error {
	if h == nil {
		return nil
	}
	// A fault has been reported by the call that met it, or is of no interest any more.
	C.bora_synchronize(h.stream)
	for _, event := range slices.Concat(h.underWay, h.spare, []C.bora_event{h.submitted}) {
		if event != nil {
			C.bora_free_event(event)
		}
	}
	C.bora_close_stream(h.stream)
	return h.memory.close()
}
