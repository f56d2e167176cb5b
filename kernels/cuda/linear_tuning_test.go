//go:build cuda || emulated

package cuda

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/quant"
)

func TestBucketsFollowTheTiles(t *testing.T) {
	for maxRows, wantEnd := range map[int][]int{
		1: {1}, 8: {8}, 100: {8, 16, 32, 64, 96, 100}, 600: {480, 512, 576, 600}, 1280: {960, 1024, 1152, 1280},
	} {
		if tops := bucketTops(maxRows); !slices.Equal(tops[len(tops)-len(wantEnd):], wantEnd) {
			t.Errorf("up to %d rows: got %v, want an end of %v", maxRows, tops, wantEnd)
		}
	}
}

func TestChoicesAreCachedAndDamageIsMended(t *testing.T) {
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(20, 64, 1), Profile: profile, Accumulate: true}, 8)
		path := filepath.Join(t.TempDir(), "new", "choices.json")
		tune := func() map[string]string {
			t.Helper()
			if err := l.runner.tuneProducts(path); err != nil {
				t.Fatal(err)
			}
			return readChoices(path)
		}
		key, candidates := l.shape.name+" rows=8", l.Candidates(8)
		if choices := tune(); !maps.Equal(choices, map[string]string{key: l.Chosen(8)}) {
			t.Fatalf("%s was chosen, and the cache holds %v", l.Chosen(8), choices)
		}
		for _, name := range candidates {
			want := map[string]string{key: name, "another shape": "kept"}
			if err := writeChoices(path, want); err != nil {
				t.Fatal(err)
			}
			if choices := tune(); l.Chosen(8) != name || !maps.Equal(choices, want) {
				t.Errorf("with %s cached, %s was chosen and the cache holds %v", name, l.Chosen(8), choices)
			}
		}
		if profile != quant.S0 {
			continue
		}
		for _, damaged := range []string{`{"` + key + `": "tile1x1"}`, `{"cut`, `null`} {
			if err := os.WriteFile(path, []byte(damaged), 0o600); err != nil {
				t.Fatal(err)
			}
			if choices := tune(); !slices.Contains(candidates, choices[key]) {
				t.Errorf("after %s the cache holds %v", damaged, choices)
			}
		}
		// A folder that cannot be made must not stop the start.
		path = filepath.Join(path, "below-a-file")
		tune()
	}
}

func TestCandidateThatDisagreesIsNeverChosen(t *testing.T) {
	const rows = 65
	g := openGPU(t, Options{})
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 128, 1), Profile: quant.S0}, rows)
	// This one has half the work, so it would win on time.
	wrong := candidate{name: "half-of-k", plan: g.products.plan(planKey{16, 64, rows})}
	if wrong.plan == nil {
		t.Skip("cuBLASLt is not installed")
	}
	bench, err := newProductBench(l.shape.layers, rows)
	defer bench.close()
	if err = errors.Join(err, bench.expect()); err != nil {
		t.Fatal(err)
	}
	right := l.runner.candidates(l.linear, rows)[0]
	if best := succeeding(bench.fastest([]candidate{wrong, right}, rows))(t); best.name != right.name {
		t.Errorf("%s was chosen", best.name)
	}
	if _, err := bench.fastest([]candidate{wrong}, rows); !errors.Is(err, errDisagrees) {
		t.Errorf("with only the wrong candidate: got %v", err)
	}
}

func TestTimingCandidatesAndTheLibrary(t *testing.T) {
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
		t.Error("cuBLASLt was forced into a graph's rows")
	}
}

func TestProductsRunWithoutTheLibrary(t *testing.T) {
	const rows = 65
	g := openGPU(t, Options{})
	g.products.triedLibrary = true
	l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(16, 64, 1), Profile: quant.S0}, rows)
	if got, want := l.Candidates(rows), []string{"tile96x128", "tile64x128", "tile128x128", "tile128x256"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, err := l.TimeLibrary(rows); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("TimeLibrary: got %v", err)
	}
	succeeding(l.apply(make([]float32, rows*64)))(t)
}

// Listing candidates needs no weights, so this takes the real shapes and cards.
func TestRealShapesHaveCandidatesThatFillTheCard(t *testing.T) {
	l := loadLayer(t, openGPU(t, Options{}), device.LinearSpec{Floats: syntheticFloats(1, 1, 1), Profile: quant.S0}, 1)
	a100, layer := &runner{gpu: &gpu{}}, *l.layer
	a100.gpu.card.multiprocessors = 108
	layer.padded_channels, layer.padded_cols = 5120, 32768
	for rows, want := range map[int][]string{
		// 160 blocks, and splits that make more.
		8: {"tile8x32", "tile8x32/split4"},
		// 40 whole tiles would leave most of the card idle.
		160: {"tile96x128/split4", "tile128x256/split8"},
		// 160 blocks take two waves, and 320 take three of half the length.
		1024: {"tile128x256", "tile128x256/split2"},
	} {
		candidates := a100.tileCandidates(&linear{layer: &layer}, layer.format, rows)
		for _, name := range want {
			if findCandidate(candidates, name) == nil {
				t.Errorf("the 24B's down projection lacks %s at %d rows", name, rows)
			}
		}
	}
}

func TestEveryKindOfCandidateAgreesWithThePlainProduct(t *testing.T) {
	const rows = expandRows + 1
	spec := device.LinearSpec{Floats: syntheticFloats(2*9, 512, 1), Profile: quant.Q4, Activation: device.SwiGLU}
	l := loadLayer(t, openGPU(t, Options{}), spec, rows)
	bench, err := newProductBench(l.shape.layers, rows)
	defer bench.close()
	if err = errors.Join(err, bench.expect()); err != nil {
		t.Fatal(err)
	}
	candidates := slices.DeleteFunc(l.runner.candidates(l.linear, rows), func(c candidate) bool {
		return c.plan == nil && !strings.Contains(c.name, "96x128")
	})
	if right := succeeding(bench.rightCandidates(candidates, rows))(t); len(right) != len(candidates) || len(right) < 4 {
		t.Errorf("%d of %d candidates agree", len(right), len(candidates))
	}
}
