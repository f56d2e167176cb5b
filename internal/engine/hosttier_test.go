package engine

import (
	"slices"
	"testing"

	"bora/internal/device"
)

func newTieredRig(t *testing.T, pages, hostPages int) *rig {
	r := newRig(t, Limits{Rows: 256, Outputs: 16, Pages: pages, HostPages: hostPages, Adapters: 1}, true, true)
	r.runner.host.ready = hostPages
	return r
}

// cachedOf runs a request alone, and returns the tokens that it found cached.
func (r *rig) cachedOf(request Request) int {
	j := r.start(request)
	r.drain()
	r.check(j)
	return j.cachedTokens
}

func TestTheTiersAddUp(t *testing.T) {
	// Each chat has ten full pages, and the two tiers have room for two and three of them.
	for chats, want := range map[uint64]int{5: 160, 7: 0} {
		r := newTieredRig(t, 22, 32)
		for round := range 3 {
			for chat := range chats {
				if got := r.cachedOf(newRequest(chat, 161, 1, 2)); round > 0 && got != want {
					t.Errorf("of %d chats in turn, one found %d tokens, want %d", chats, got, want)
				}
			}
		}
		if stats := r.stats(); stats.RestoredTokens != stats.CachedTokens || !stats.OldestOnHost.Before(stats.OldestOnDevice) {
			t.Errorf("the hits and the oldest page should be the host's: %+v", stats)
		}
	}
}

func TestNothingIsCopiedWhileThePoolHasRoom(t *testing.T) {
	r := newTieredRig(t, 200, 200)
	for chat := range uint64(10) {
		r.cachedOf(newRequest(chat%5, 161, 4, 20))
	}
	if r.runner.host.finished != 0 {
		t.Errorf("there were %d transfers", r.runner.host.finished)
	}
}

func TestSaltsAndAdaptersStayApartOnTheHost(t *testing.T) {
	r := newTieredRig(t, 12, 100)
	plain, salted, adapted := newRequest(1, 161, 1, 2), newRequest(1, 161, 1, 2), newRequest(1, 161, 1, 2)
	salted.CacheSalt, adapted.Adapter = "tenant", NewAdapter(func(int) error { return nil })
	var got []int
	for _, request := range []Request{plain, salted, adapted, plain, salted, adapted} {
		got = append(got, r.cachedOf(request))
	}
	if want := []int{0, 0, 0, 160, 160, 160}; !slices.Equal(got, want) {
		t.Errorf("cached tokens: got %v, want %v", got, want)
	}
}

func TestRepliesGoOnWhileAChatIsRestored(t *testing.T) {
	r := newTieredRig(t, 64, 100)
	for chat := range uint64(7) {
		r.cachedOf(newRequest(chat, 161, 1, 2))
	}
	running := r.start(newRequest(9, 1, 1, 60))
	for len(running.sequences[0].tokens) < 2 {
		r.step()
	}
	returning := r.start(newRequest(0, 161, 1, 2))
	for tokens := 3; returning.live > 0; tokens++ {
		if r.step(); len(running.sequences[0].tokens) != tokens {
			t.Fatalf("the running reply missed its step for token %d", tokens)
		}
	}
	r.drain()
	if r.check(running, returning); returning.cachedTokens != 160 || r.stats().RestoredTokens == 0 {
		t.Errorf("%d tokens were cached, with %+v", returning.cachedTokens, r.stats())
	}
}

func TestPreemptedRequestsResumeFromTheHost(t *testing.T) {
	// Each is admitted on the bet that it ends early, and in the end needs the whole pool.
	recomputed := func(hostPages int) (rows int, preemptions int64) {
		r := newTieredRig(t, 70, hostPages)
		r.runner.onSubmit = func(b *device.Batch) error { rows += len(b.Tokens); return nil }
		first, second := r.start(newRequest(1, 100, 1, 1000)), r.start(newRequest(2, 100, 1, 1000))
		r.drain()
		r.check(first, second)
		return rows - 2*(100+999), r.stats().Preemptions
	}
	if rows, _ := recomputed(0); rows < 400 {
		t.Errorf("without the host, only %d rows were computed again", rows)
	}
	// The prompt's last page and the reply's are partial.
	if rows, preemptions := recomputed(100); preemptions == 0 || rows > 2*pageTokens*int(preemptions) {
		t.Errorf("%d rows were computed again after %d preemptions", rows, preemptions)
	}
}
