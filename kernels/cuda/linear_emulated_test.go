//go:build emulated && !cuda

package cuda

import (
	"strings"
	"testing"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/emulation"
	"bora/quant"
)

func (l loadedLayer) countCandidate(t *testing.T, name string, rows int) emulation.Counters {
	t.Helper()
	if err := l.Force(name); err != nil {
		t.Fatal(err)
	}
	return emulation.Count("product", func() { succeeding(l.apply(make([]float32, rows*l.src.Width())))(t) })
}

func TestProductsHaveNoBankConflicts(t *testing.T) {
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 320, 1), Profile: profile}, 64)
		counted := map[string]bool{}
		for _, rows := range []int{8, 64} {
			for _, name := range l.Candidates(rows) {
				if counted[name] || strings.Contains(name, "split") {
					continue
				}
				counted[name] = true
				if c := l.countCandidate(t, name, rows); c.SharedRequests == 0 || c.BankConflicts != 0 {
					t.Errorf("%s %s: %d conflicts in %d requests", profile, name, c.BankConflicts, c.SharedRequests)
				}
			}
		}
		if want := map[bool]int{false: 7, true: 3}[profile == quant.None]; len(counted) != want {
			t.Errorf("%s: counted %v, want %d tiles", profile, counted, want)
		}
	}
}

func TestEachWeightIsReadOnceAtEightRows(t *testing.T) {
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(80, 2048, 1), Profile: profile}, 8)
		weights, groups := l.weightBytes()
		for _, name := range l.Candidates(8) {
			if _, splits, _ := strings.Cut(name, "/split"); splits > "2" {
				continue
			}
			l.countCandidate(t, name, 8)
			// Sectors show that the loads are also coalesced: none is fetched twice or for a part.
			if got := emulation.TrafficOf(unsafe.Pointer(l.layer.weights)); got.BytesRead != weights+groups || 32*got.SectorsRead != weights+groups {
				t.Errorf("%s %s: read %d bytes in %d sectors, of %d bytes", profile, name, got.BytesRead, got.SectorsRead, weights+groups)
			}
		}
	}
}

func TestPlantedProductFaultsAreCaught(t *testing.T) {
	for _, test := range []struct {
		name     string
		fault    emulation.Fault
		argument int
	}{
		{"no barrier in the main loop", emulation.DropBarrier, 0},
		{"no barrier before the ring is reused", emulation.DropBarrier, 1},
		{"no wait in the main loop", emulation.DropWait, 0},
		{"no wait for the last copies", emulation.DropWait, 1},
		{"a read past the end", emulation.Overrun, 16},
	} {
		t.Run(test.name, func(t *testing.T) {
			// With two stages of K, the last copies go where the slabs then merge.
			l := loadLayer(t, openGPU(t, Options{}), device.LinearSpec{Floats: syntheticFloats(32, 512, 1), Profile: quant.Q4}, 8)
			emulation.Plant("product", test.fault, test.argument, func() {
				if _, err := l.apply(make([]float32, 8*512)); err == nil || !strings.Contains(err.Error(), "kernel product,") {
					t.Errorf("got %v", err)
				}
			})
		})
	}
}

func TestApplyAllocatesNothing(t *testing.T) {
	l := loadLayer(t, openGPU(t, Options{}), device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.S0}, 65)
	for _, name := range []string{"", "cublaslt1"} {
		if err := l.Force(name); err != nil {
			t.Fatal(err)
		}
		p := &pass{runner: l.runner}
		p.counts.Rows = 65
		if allocations := testing.AllocsPerRun(1, func() { p.Apply(l.dst, l.src, l.linear) }); allocations != 0 || p.err != nil {
			t.Errorf("%s: %g allocations, error %v", l.Chosen(65), allocations, p.err)
		}
	}
}
