//go:build cuda || emulated

package cuda

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/tuner"
	"bora/quant"
)

func TestTuningIsSavedAndGivesTheProductsTime(t *testing.T) {
	g := openGPU(t, Options{NoTiming: true})
	for _, profile := range linearProfiles {
		folder := t.TempDir()
		t.Setenv("XDG_CACHE_HOME", folder)
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(20, 64, 1), Profile: profile, Accumulate: true}, 8)
		if files := must(os.ReadDir(folder)); len(files) != 0 || l.runner.ProductTime(8) != 0 {
			t.Fatalf("without tuning, the cache holds %v and the products take %v", files, l.runner.ProductTime(8))
		}
		succeed(t, l.runner.tuneProducts())
		first := *l.shape.Bucket(8)
		// No two measurements are equal, so an equal time comes from the file.
		succeed(t, l.runner.tuneProducts())
		if again := *l.shape.Bucket(8); again != first || first.Time <= 0 {
			t.Errorf("%s: got %+v and then %+v", profile, first, again)
		}
		l.shape.applied = [2]int{device.PerToken: 3, device.PerOutput: 1}
		if got := l.runner.ProductTime(5); got != 3*first.Time {
			t.Errorf("%s: three products of %v take %v", profile, first.Time, got)
		}
	}
}

func TestAnUnwritableCacheDoesNotStopTheStart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	succeed(t, os.WriteFile(file, nil, 0o600))
	t.Setenv("XDG_CACHE_HOME", file)
	l := loadLayer(t, openGPU(t, Options{}), device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.S0}, 1)
	succeed(t, l.runner.tuneProducts())
}

func TestTheBenchNoticesAWrongProduct(t *testing.T) {
	const rows = 65
	g := openGPU(t, Options{})
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 128, 1), Profile: quant.S0}, rows)
	library := tuner.Find(l.variants(rows), "cublaslt0")
	if library == nil || g.products.algorithms(16, 64, rows) == nil {
		t.Skip("cuBLASLt is not installed")
	}
	// The library then sums half of K.
	whole, half, plans := planKey{16, 128, rows}, planKey{16, 64, rows}, g.products.plans
	for _, output := range []device.DType{device.F32, device.F16, device.BF16} {
		l.shape.output = output
		succeed(t, l.withBench(rows, func(bench *productBench) error {
			for _, want := range []error{nil, tuner.ErrUnfit} {
				if err := bench.Verify(library); !errors.Is(err, want) {
					t.Errorf("type %d: got %v, want %v", output, err, want)
				}
				plans[whole], plans[half] = plans[half], plans[whole]
			}
			return nil
		}))
	}
}

// Values that agree to float32's precision may still round to neighbours.
func TestTheBenchAllowsOneStepOfTheOutputsTypeAndNoMore(t *testing.T) {
	const channels, cols = 16, 1024
	g := openGPU(t, Options{NoTiming: true})
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(channels, cols, 1), Profile: quant.None}, 8)
	c := l.shape.Bucket(8).Current()
	for output, tooMany := range map[device.DType]uint16{device.F16: 6, device.BF16: 3} {
		l.shape.output = output
		succeed(t, l.withBench(8, func(bench *productBench) error {
			// Steps are counted from the variant's own result.
			values := make([]uint16, 8*channels)
			succeed(t, bench.Verify(c))
			for steps, want := range map[uint16]error{1: nil, tooMany: tuner.ErrUnfit} {
				succeed(t, g.download(asBytes(values), bench.output.memory))
				for i := range values {
					values[i] += steps
				}
				succeed(t, g.upload(bench.expected, asBytes(values)))
				if err := bench.Verify(c); !errors.Is(err, want) {
					t.Errorf("type %d, %d steps away: got %v, want %v", output, steps, err, want)
				}
			}
			return nil
		}))
	}
	// A kernel that loses one instruction's worth of one channel's columns.
	l.shape.output = device.BF16
	succeed(t, l.withBench(8, func(bench *productBench) error {
		succeed(t, bench.Verify(c))
		succeed(t, g.zero(unsafe.Pointer(l.layer.weights), 2*16))
		if err := bench.Verify(c); !errors.Is(err, tuner.ErrUnfit) {
			t.Errorf("without 16 of %d weights: got %v", channels*cols, err)
		}
		return nil
	}))
}

func TestTimingVariantsAndTheLibrary(t *testing.T) {
	g := openGPU(t, Options{})
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.Q4}, 8)
	if times := succeeding(l.Time(3))(t); times.Input <= 0 || times.Product <= 0 {
		t.Errorf("got %+v", times)
	}
	if took, err := l.TimeLibrary(8); g.products.library() != nil && (err != nil || took <= 0) {
		t.Errorf("cuBLASLt took %v: %v", took, err)
	}
	if _, err := l.Time(9); err == nil {
		t.Error("more rows than the plan's were timed")
	}
	if err := l.Force("cublaslt0"); err == nil {
		t.Error("a variant that no bucket lists was forced")
	}
}

func TestProductsRunWithoutTheLibrary(t *testing.T) {
	const rows = 65
	g := openGPU(t, Options{NoWGMMA: true, NoTuning: true})
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.S0}, rows)
	if got, want := l.Variants(rows), []string{"tile96x128", "tile128x128", "tile128x256", "tile64x128"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, err := l.TimeLibrary(rows); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("TimeLibrary: got %v", err)
	}
	succeeding(l.apply(make([]float32, rows*64)))(t)
}

func TestEveryKindOfVariantAgreesWithThePlainProduct(t *testing.T) {
	const rows = tuner.ExpandRows + 1
	spec := device.LinearSpec{Floats: syntheticFloats(2*9, 64, 1), Profile: quant.Q4, Activation: device.SwiGLU}
	for prefix, options := range map[string]Options{"int8+": {}, "expand+": {NoInt8Copy: true}} {
		l := loadLayer(t, openGPU(t, options), spec, rows)
		l.shape.input, l.shape.output = device.F16, device.BF16
		variants := slices.DeleteFunc(l.variants(rows), func(c tuner.Variant) bool {
			return c.Kernel == tuner.Own && !strings.Contains(c.Name, "96x128")
		})
		if tuner.Find(variants, prefix+"tile96x128") == nil {
			t.Errorf("no %s among %v", prefix, variants)
		}
		succeed(t, l.withBench(rows, func(bench *productBench) (err error) {
			for _, c := range variants {
				err = errors.Join(err, bench.Verify(&c))
			}
			return err
		}))
	}
}

func TestQ4IsAlsoKeptAsInt8WhereThatFitsAndPays(t *testing.T) {
	const channels, cols, manyRows = 32, 128, tuner.CopyRows + 1
	spec := device.LinearSpec{Floats: syntheticFloats(channels, cols, 1), Profile: quant.Q4}
	copied := loadLayer(t, openGPU(t, Options{NoTiming: true}), spec, manyRows)
	if few, many := copied.Chosen(tuner.CopyRows), copied.Chosen(manyRows); strings.Contains(few, "+") || !strings.HasPrefix(many, "int8+") {
		t.Errorf("few rows use %s, and many %s", few, many)
	}
	for name, l := range map[string]loadedLayer{
		"refused":     loadLayer(t, openGPU(t, Options{NoInt8Copy: true}), spec, manyRows),
		"a huge pool": loadLayer(t, openGPU(t, Options{KVTokens: 1 << 30}), spec, manyRows),
		"few rows":    loadLayer(t, openGPU(t, Options{}), spec, tuner.CopyRows),
	} {
		if saved := copied.runner.Memory().Weights - l.runner.Memory().Weights; saved != channels*cols || copied.Bytes()-l.Bytes() != saved {
			t.Errorf("%s: the weights take %d bytes less than with a copy", name, saved)
		}
	}
}

// No product runs here, so the card need only claim to be a Hopper.
func TestWGMMAIsOfferedOnHopperAlone(t *testing.T) {
	tiles := wgmmaTiles
	defer func() { wgmmaTiles = tiles }()
	wgmmaTiles = func(int) []tuner.WGMMATile { return []tuner.WGMMATile{{Name: "wgmma1x1"}} }
	hopper := func(options Options) *gpu {
		options.NoTiming = true
		g := openGPU(t, options)
		g.card.major, g.card.minor = 9, 0
		return g
	}
	expect := func(when string, g *gpu, want bool) {
		t.Helper()
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.S0}, 65)
		if slices.Contains(l.Variants(65), "wgmma1x1") != want {
			t.Errorf("%s: the variants are %v", when, l.Variants(65))
		}
	}
	expect("by default", hopper(Options{}), true)
	expect("off", hopper(Options{NoWGMMA: true}), false)
	later := hopper(Options{})
	later.card.major = 10
	expect("on a card that cannot run it", later, false)
}
