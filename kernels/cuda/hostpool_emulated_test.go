//go:build emulated && !cuda

package cuda

import (
	"runtime"
	"testing"

	"bora/internal/device"
	"bora/kernels/cuda/internal/emulation"
)

// The emulator runs work only when something waits for it, so whatever a step had waited for would have run.
func TestStepsDoNotWaitForTransfers(t *testing.T) {
	a := newAdaptable(t, 0)
	host := must(a.Runner.NewHostPool(4))
	for host.Grow(4) < 4 {
		runtime.Gosched()
	}
	counters := emulation.Count("", func() {
		a.submit(0)
		succeed(t, host.Start([]device.HostCopy{{Page: 6, HostPage: 3}, {Page: 7, HostPage: 3, Restore: true}}))
		for range 3 {
			if finished := must(host.Finished()); finished != 0 {
				t.Error("a transfer has passed the step before it")
			}
		}
		a.submit(0)
		must(a.Runner.Wait())
		must(a.Runner.Wait())
	})
	if finished := must(host.Finished()); finished != 0 || counters.Allocations != 0 {
		t.Errorf("the steps waited for %d transfers, with %+v", finished, counters)
	}
	succeed(t, host.Wait())
	if finished := must(host.Finished()); finished != 1 {
		t.Errorf("%d transfers have finished, want 1", finished)
	}
}

func TestHostMemoryIsPinnedOnlyAsItIsWanted(t *testing.T) {
	a := newAdaptable(t, 0)
	// Terabytes.
	host := must(a.Runner.NewHostPool(1 << 30))
	if ready := host.Grow(0); ready != 0 {
		t.Errorf("%d pages are pinned before any is wanted", ready)
	}
	for host.Grow(1) == 0 {
		runtime.Gosched()
	}
	if bytes := host.Grow(1) * a.Runner.(*runner).pageBytes(); bytes > hostBlockBytes {
		t.Errorf("%d bytes are pinned for one page", bytes)
	}
}
