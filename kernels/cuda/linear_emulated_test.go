//go:build emulated && !cuda

package cuda

import (
	"slices"
	"strings"
	"testing"
	"unsafe"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/kernels/cuda/internal/emulation"
	"bora/kernels/cuda/internal/tuner"
	"bora/quant"
)

func (l loadedLayer) countVariant(t *testing.T, name string, rows int) emulation.Counters {
	t.Helper()
	if err := l.Force(name); err != nil {
		t.Fatal(err)
	}
	return emulation.Count("product", func() { succeeding(l.apply(make([]float32, rows*l.src.Width())))(t) })
}

func TestProductsHaveNoBankConflicts(t *testing.T) {
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 192, 1), Profile: profile}, 160)
		counted := map[string]bool{}
		for _, rows := range []int{8, 64, 160} {
			for _, name := range l.Variants(rows) {
				if counted[name] || strings.ContainsAny(name, "/+") || !strings.HasPrefix(name, "tile") {
					continue
				}
				counted[name] = true
				if c := l.countVariant(t, name, rows); c.SharedRequests == 0 || c.BankConflicts != 0 {
					t.Errorf("%s %s: %d conflicts in %d requests", profile, name, c.BankConflicts, c.SharedRequests)
				}
			}
		}
		if want := map[bool]int{false: 9, true: 3}[profile == quant.None]; len(counted) != want {
			t.Errorf("%s: counted %v, want %d tiles", profile, counted, want)
		}
	}
}

func TestTheInputKernelHasNoBankConflicts(t *testing.T) {
	g := openGPU(t, Options{})
	for _, cols := range []int{5120, 14336} {
		norm := &device.Norm{Gain: make([]float32, cols), Epsilon: 1, Centered: true}
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(1, cols, 1), Profile: quant.Q4, Norm: norm}, 1)
		c := emulation.Count("linear_input", func() { succeeding(l.apply(make([]float32, cols)))(t) })
		if c.SharedRequests == 0 || c.BankConflicts != 0 {
			t.Errorf("%d columns: %d conflicts in %d requests", cols, c.BankConflicts, c.SharedRequests)
		}
	}
}

// K goes round each ring more than once.
func TestTheDeeperRingsOfLargerCards(t *testing.T) {
	for kilobytes, wantStages := range map[int]int{163: 6, 227: 8} {
		emulation.WithSharedBytes(kilobytes<<10, func() {
			g := openGPU(t, Options{NoInt8Copy: true, NoGraphs: true})
			for _, c := range []struct {
				profile    quant.Profile
				rows, cols int
				tile       string
			}{
				{quant.S0, 129, 640, "tile160x256"}, {quant.Q4, 65, 640, "tile96x128"},
				{quant.Q4, 8, 2560, "tile8x32"}, {quant.None, 17, 640, "tile32x128"},
			} {
				layer := conformance.Layer{Profile: c.profile, Rows: 20, Cols: c.cols}
				succeed(t, layer.Load(g, []int{c.rows}, func(p *conformance.Product) error {
					l := p.Linear().(*linear)
					succeed(t, l.Force(c.tile))
					if stages := l.shape.Bucket(c.rows).Current().Stages; c.profile == quant.S0 && stages != wantStages {
						t.Errorf("%s has %d stages in %d kB", c.tile, stages, kilobytes)
					}
					return p.Verify(c.rows)
				}))
			}
		})
	}
}

// One layer is all that `bora doctor` loads, and the L2 cache could hold it.
func TestTuningTimesColdWeights(t *testing.T) {
	const rows, channels, cols = tuner.CopyRows + 1, 64, 128
	g := openGPU(t, Options{})
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(channels, cols, 1), Profile: quant.Q4}, rows)
	succeed(t, l.withBench(rows, func(bench *productBench) error {
		for _, name := range []string{"tile96x128", "int8+tile96x128"} {
			c := tuner.Find(l.variants(rows), name)
			emulation.Count("product", func() { must(bench.TimeProduct(c, 1, 2)) })
			if read := emulation.TrafficOf(unsafe.Pointer(l.layer.weights)).BytesRead + emulation.TrafficOf(l.int8Copy).BytesRead; read != 0 {
				t.Errorf("%s read %d bytes of the layer itself", name, read)
			}
		}
		seen := map[unsafe.Pointer]bool{}
		var last *linear
		for last = bench.cold(); !seen[last.int8Copy]; last = bench.cold() {
			seen[last.int8Copy], seen[unsafe.Pointer(last.layer.weights)] = true, true
		}
		if between := int64(len(seen)/2) * channels * cols / 2; between < 4*int64(g.card.l2_bytes) {
			t.Errorf("weights come round again after %d bytes", between)
		}
		// The copies must hold the layer's values, on which a card's power and so its clock depend.
		want, got := make([]byte, channels*cols), make([]byte, channels*cols)
		succeed(t, g.download(want, l.int8Copy))
		succeed(t, g.download(got, last.int8Copy))
		if !slices.Equal(got, want) {
			t.Error("a copy differs from the layer")
		}
		return nil
	}))
}

func TestEachWeightIsReadOnceAtEightRows(t *testing.T) {
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(80, 2048, 1), Profile: profile}, 8)
		weights, groups := l.weightBytes()
		for _, name := range l.Variants(8) {
			if _, splits, _ := strings.Cut(name, "/split"); splits > "2" {
				continue
			}
			l.countVariant(t, name, 8)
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
