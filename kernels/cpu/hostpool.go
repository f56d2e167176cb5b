package cpu

import (
	"errors"

	"bora/internal/device"
)

// hostPool is a second pool in the same memory. Start makes its copies at once, as Submit
// runs its step: every core is busy during a step, so there is nothing to overlap with.
type hostPool struct {
	runner *runner
	pagePool
	finished int
}

func (r *runner) NewHostPool(count int) (device.HostPool, error) {
	if r.kv.tokens == nil {
		return nil, errors.New("a host pool is made after AllocatePages")
	}
	pages, err := r.newPagePool(&r.hostPages, count)
	if err != nil {
		return nil, err
	}
	return &hostPool{runner: r, pagePool: pages}, nil
}

func (h *hostPool) Grow(int) int { return len(h.tokens) }

func (h *hostPool) Start(transfer []device.HostCopy) error {
	pool, copies := &h.runner.kv, &h.runner.copies
	if err := device.CheckTransfer(transfer, len(pool.tokens), len(h.tokens)); err != nil {
		return err
	}
	for _, c := range transfer {
		if c.Restore {
			copies.add(pool, c.Page, &h.pagePool, c.HostPage)
		} else {
			copies.add(&h.pagePool, c.HostPage, pool, c.Page)
		}
	}
	copies.flush(h.runner.processor)
	h.finished++
	return nil
}

func (h *hostPool) Finished() (int, error) { return h.finished, nil }

func (h *hostPool) Wait() error { return nil }
