package engine

import (
	"slices"
	"testing"

	"bora/internal/device"
)

func TestAdaptersShareStepsButNotPages(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 64, Pages: 600, Adapters: 2}, true, true)
	mixed, loads := 0, 0
	r.runner.onSubmit = func(b *device.Batch) error {
		slots := map[int32]bool{}
		for _, group := range b.Groups {
			slots[group.Adapter] = true
		}
		mixed = max(mixed, len(slots))
		return nil
	}
	// The fake adapter number n acts as if the prompt began with token n.
	adapters := []*Adapter{nil}
	for token := range int32(3) {
		adapters = append(adapters, NewAdapter(func(slot int) error {
			r.runner.adapters[int32(slot)] = stateOf([]int32{token + 1})
			loads++
			return nil
		}))
	}
	var jobs []*job
	order := []int32{0, 1, 2, 1, 3, 0, 3, 2}
	for i, number := range order {
		request := newRequest(1, 40, 2, 10+i)
		request.Adapter = adapters[number]
		jobs = append(jobs, r.start(request))
	}
	if r.step(); !adapters[1].InSlot() || adapters[3].InSlot() {
		t.Errorf("in a slot: the first adapter %v, the third %v", adapters[1].InSlot(), adapters[3].InSlot())
	}
	r.drain()
	for i, j := range jobs {
		request := *generationOf(j).request
		if order[i] > 0 {
			request.Prompt = slices.Concat(order[i:i+1], request.Prompt)
		}
		checkAgainstSolo(t, request, generationOf(j).whole())
	}
	if mixed != 3 || loads != 3 || jobs[4].cachedTokens != 0 {
		t.Errorf("%d models in a step, %d loads, and %d cached tokens", mixed, loads, jobs[4].cachedTokens)
	}
}

func TestWaitingForASlotHoldsUpNobodyAndEnds(t *testing.T) {
	r := newRig(t, Limits{Rows: 256, Outputs: 64, Pages: 600, Adapters: 1}, true, false)
	busy, rare := NewAdapter(func(int) error { return nil }), NewAdapter(func(int) error { return nil })
	start := func(adapter *Adapter) *job {
		request := newRequest(1, 40, 1, 10)
		request.Adapter = adapter
		return r.start(request)
	}
	start(busy)
	r.step()
	waiting := start(rare)
	for waiting.live > 0 {
		base, again := start(nil), start(busy)
		if r.step(); !base.everAdmitted || r.scheduler.steps < 10 && again.cachedTokens != 32 || r.scheduler.steps > 100 {
			t.Fatalf("at step %d: %+v", r.scheduler.steps, r.stats())
		}
	}
	r.drain()
}
