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
	pool := &h.runner.kv
	if err := device.CheckTransfer(transfer, len(pool.tokens), len(h.tokens)); err != nil {
		return err
	}
	for _, c := range transfer {
		if c.Restore {
			pool.copyPage(c.Page, &h.pagePool, c.HostPage)
		} else {
			h.copyPage(c.HostPage, pool, c.Page)
		}
	}
	h.finished++
	return nil
}

func (h *hostPool) Finished() (int, error) { return h.finished, nil }

func (h *hostPool) Wait() error { return nil }
