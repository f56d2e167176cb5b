package engine

import (
	"slices"
	"sync/atomic"
)

// Adapter is one version of a fine-tune, whose weights wait on the host until a request
// needs them. Two Adapters never share cached pages.
type Adapter struct {
	id   uint64
	load func(slot int) error
	// inSlot is apart, so that a slot can clear it without holding the weights.
	inSlot *atomic.Bool
}

var lastAdapter atomic.Uint64

// NewAdapter takes a function that puts the weights in one of the runner's slots, which
// are counted from 1. The engine's goroutine calls it between two steps, of which the
// earlier may be in flight. The weights must be known to fit: its error stops the engine.
func NewAdapter(load func(slot int) error) *Adapter {
	return &Adapter{id: lastAdapter.Add(1), load: load, inSlot: new(atomic.Bool)}
}

// InSlot says whether a request for this adapter would find it in a slot, busy or idle.
func (a *Adapter) InSlot() bool { return a.inSlot.Load() }

// slot is the runner's room for one adapter. It names the adapter without holding it, so
// that one which nobody can ask for any more is freed.
type slot struct {
	adapter  uint64
	inSlot   *atomic.Bool
	loaded   bool
	users    int
	lastUsed int
}

// slotFor returns the slot that a job can run in: 0 for the base, and -1 while all are in use.
func (s *scheduler) slotFor(j *job) int {
	if j.adapter == nil {
		return 0
	}
	best := slices.IndexFunc(s.slots, func(held slot) bool { return held.adapter == j.adapter.id })
	if best >= 0 {
		return best + 1
	}
	for i, held := range s.slots {
		if held.users == 0 && (best < 0 || held.lastUsed < s.slots[best].lastUsed) {
			best = i
		}
	}
	if best < 0 {
		return -1
	}
	return best + 1
}

func (s *scheduler) takeSlot(j *job) {
	if j.slot = int32(s.slotFor(j)); j.slot == 0 {
		return
	}
	held := &s.slots[j.slot-1]
	if held.adapter != j.adapter.id {
		if held.inSlot != nil {
			held.inSlot.Store(false)
		}
		*held = slot{adapter: j.adapter.id, inSlot: j.adapter.inSlot}
		held.inSlot.Store(true)
	}
	held.users++
}

func (s *scheduler) releaseSlot(j *job) {
	if j.slot > 0 {
		held := &s.slots[j.slot-1]
		held.users, held.lastUsed, j.slot = held.users-1, s.steps+1, 0
	}
}

// loadAdapters fills the slots that the running jobs have taken.
func (s *scheduler) loadAdapters() error {
	for _, j := range s.running {
		if j.slot > 0 && !s.slots[j.slot-1].loaded {
			if err := j.adapter.load(int(j.slot)); err != nil {
				return err
			}
			s.slots[j.slot-1].loaded = true
		}
	}
	return nil
}
