//go:build emulated && !cuda

package cuda

import (
	"os"
	"slices"
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/kernels/cuda/internal/emulation"
	"bora/kernels/cuda/internal/tuner"
	"bora/quant"
)

// libraryRows is the fewest at which cuBLASLt is a variant.
const libraryRows = tuner.FewRows + 1

var smallLayer = device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.S0}

// tuneAsACardDoes makes Prepare tune for the rest of a test, and returns the folder of the saved choices.
func tuneAsACardDoes(t *testing.T) string {
	folder := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", folder)
	canTune = true
	t.Cleanup(func() { canTune = false })
	return folder
}

// tuneLastBucket tunes a layer's last bucket alone, among cuBLASLt and one of our tiles.
func tuneLastBucket(l loadedLayer) error {
	l.shape.Buckets = l.shape.Buckets[len(l.shape.Buckets)-1:]
	catalog := l.runner.products.catalog
	index := l.shape.Buckets[0].Chosen.Index
	for i := range catalog.Tiles {
		if i != index {
			catalog.Tiles[i].Profile = quant.None
		}
	}
	return l.runner.tuneProducts()
}

func TestNoTuningLoadsNoLibraryAndSavesNothing(t *testing.T) {
	folder := tuneAsACardDoes(t)
	g := openGPU(t, Options{NoTuning: true})
	l := loadLayer(t, g, smallLayer, libraryRows)
	succeeding(l.apply(make([]float32, libraryRows*64)))(t)
	for _, c := range l.variants(libraryRows) {
		if c.Kernel != tuner.Own {
			t.Errorf("%s is a variant", c.Name)
		}
	}
	if files := must(os.ReadDir(folder)); g.products.blas != nil || len(files) != 0 {
		t.Errorf("cuBLASLt is loaded: %t; the cache holds %v", g.products.blas != nil, files)
	}
	// Doctor's untimed run still checks the library.
	if l := loadLayer(t, openGPU(t, Options{NoTiming: true}), smallLayer, libraryRows); !slices.Contains(l.Variants(libraryRows), "cublaslt0") {
		t.Errorf("without timing the variants are %v", l.Variants(libraryRows))
	}
}

func TestTheCheckAtStartTunesNothing(t *testing.T) {
	folder := tuneAsACardDoes(t)
	g := openGPU(t, Options{})
	succeed(t, conformance.Run(g, []conformance.Check{conformance.Layer{Profile: quant.S0, Rows: 16, Cols: 64}.Check(libraryRows)}))
	if files := must(os.ReadDir(folder)); g.products.blas != nil || len(files) != 0 {
		t.Errorf("cuBLASLt is loaded: %t; the cache holds %v", g.products.blas != nil, files)
	}
}

func TestARefusedVariantIsLeftOut(t *testing.T) {
	for name, c := range map[string]struct {
		kernel   string
		fault    emulation.Fault
		accepted int
		want     tuner.Kernel
	}{
		"ours":                     {"product", emulation.RefuseLaunch, 0, tuner.Library},
		"ours in a graph":          {"product", emulation.RefuseCapture, 0, tuner.Library},
		"ours while it is timed":   {"product", emulation.RefuseLaunch, 3, tuner.Library},
		"the library's":            {"cublaslt", emulation.RefuseLaunch, 0, tuner.Own},
		"the library's in a graph": {"cublaslt", emulation.RefuseCapture, 0, tuner.Own},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("XDG_CACHE_HOME", t.TempDir())
			l := loadLayer(t, openGPU(t, Options{}), smallLayer, libraryRows)
			emulation.Plant(c.kernel, c.fault, c.accepted, func() {
				succeed(t, tuneLastBucket(l))
				// The rest of the start, and a step.
				succeed(t, l.Force(""))
				succeeding(l.apply(make([]float32, libraryRows*64)))(t)
			})
			if chosen := l.shape.Bucket(libraryRows); chosen.Chosen.Kernel != c.want || chosen.Time <= 0 {
				t.Errorf("got %+v", *chosen)
			}
		})
	}
}

func TestTuningsErrorsNameTheFlag(t *testing.T) {
	tuneAsACardDoes(t)
	for _, c := range []struct {
		kernel  string
		fault   emulation.Fault
		message string
	}{
		// A fault is not taken for a refusal, so the first variant ends the start.
		{"product", emulation.DropWait, "at 8 rows: tile8x32: running on the GPU"},
		{"product", emulation.RefuseLaunch, "no variant works"},
		{"fill_probe", emulation.RefuseLaunch, "making a probe"},
	} {
		emulation.Plant(c.kernel, c.fault, 0, func() {
			_, err := prepareLayer(t, openGPU(t, Options{}), smallLayer, device.PerToken, 8)
			expectError(t, err, c.message)
			expectError(t, err, "--no-tuning")
		})
	}
}

func TestProductsAreTimedAsStepsRunThem(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		extent  device.Extent
		rows    int
		graphs  int64
	}{
		"the trunk":             {Options{}, device.PerToken, libraryRows, 1},
		"the crown of a decode": {Options{}, device.PerOutput, maxGraphRows, 1},
		"a larger crown":        {Options{}, device.PerOutput, maxGraphRows + 1, 0},
		"--no-graphs":           {Options{NoGraphs: true}, device.PerToken, 8, 0},
	} {
		l := succeeding(prepareLayer(t, openGPU(t, c.options), smallLayer, c.extent, c.rows))(t)
		succeed(t, l.withBench(c.rows, func(bench *productBench) error {
			variants := l.variants(c.rows)
			for _, v := range []*tuner.Variant{&variants[0], &variants[len(variants)-1]} {
				if got := emulation.Count("none", func() { must(bench.TimeProduct(v, 1, 2)) }); got.GraphLaunches != c.graphs {
					t.Errorf("%s: timing %s replays %d graphs", name, v.Name, got.GraphLaunches)
				}
			}
			return nil
		}))
	}
}
