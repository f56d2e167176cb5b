//go:build cuda || emulated

package cuda

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/quant"
)

var linearProfiles = []quant.Profile{quant.S0, quant.Q4, quant.None}

// variantCases aim at the edges of every tile and pipeline. Each runs the
// variants whose names contain `only`.
var variantCases = []struct {
	layer conformance.Layer
	rows  []int
	only  string
}{
	// One channel and one row past each tile, with K shorter than any pipeline.
	{layer: conformance.Layer{Name: "past-the-tiles", Rows: 257, Cols: 64, Bias: true}, rows: []int{1, 9, 17, 33, 65, 97, 129}},
	{layer: conformance.Layer{Name: "past-the-tallest", Rows: 17, Cols: 64}, rows: []int{161, 193}, only: "tile1"},
	{layer: conformance.Layer{Name: "swiglu", Rows: 2 * 137, Cols: 128, Norm: conformance.RMSNorm, Activation: device.SwiGLU}, rows: []int{8, 64, 96}},
	{layer: conformance.Layer{Name: "gelu", Rows: 33, Cols: 500, Bias: true, Activation: device.GELU}, rows: []int{31}},
	// 37 slabs go round the deepest ring, and leave its last stage a quarter full.
	{layer: conformance.Layer{Name: "deep-rings", Rows: 40, Cols: 37 * 64, Accumulate: true}, rows: []int{7}},
	{layer: conformance.Layer{Name: "shallow-rings", Rows: 70, Cols: 13 * 64, Bias: true, Accumulate: true}, rows: []int{70}},
	// 33 stages in 8 splits of 5 leave the last with nothing.
	{layer: conformance.Layer{Name: "empty-split", Rows: 2 * 9, Cols: 33 * 64, Activation: device.SwiGLU}, rows: []int{65}, only: "128x128/split8"},
	// The bucket of 257 rows is larger, so cuBLASLt sums rows that the step does not have.
	{layer: conformance.Layer{Name: "expanded", Rows: 2 * 21, Cols: 192, Activation: device.SwiGLU}, rows: []int{257, 260}, only: "+"},
}

func TestEveryVariant(t *testing.T) {
	tiles := []string{"tile8x32", "tile16x32", "tile32x64", "tile64x128", "tile96x128", "tile128x128", "tile128x256", "tile192x128"}
	required := map[quant.Profile][]string{
		quant.S0:   append([]string{"tile8x32/split2", "tile128x256/split3", "tile128x128/split8", "tile160x256"}, tiles...),
		quant.Q4:   append([]string{"tile8x32/split2", "tile128x256/split3", "tile160x128", "int8+tile160x256"}, tiles...),
		quant.None: {"tile8x32", "tile32x128", "tile64x128", "tile8x32/split2", "tile64x128/split3"},
	}
	for _, profile := range linearProfiles {
		t.Run(string(profile), func(t *testing.T) {
			g := openGPU(t, Options{})
			if library := map[quant.Profile]string{quant.S0: "cublaslt0", quant.Q4: "int8+cublaslt0"}[profile]; library != "" && g.products.library() != nil {
				required[profile] = append(required[profile], library)
			}
			ran := map[string]bool{}
			for _, c := range variantCases {
				c.layer.Profile = profile
				if err := c.layer.Load(g, c.rows, func(p *conformance.Product) error { return verifyVariants(p, c.rows, c.only, ran) }); err != nil {
					t.Fatalf("%s: %v", c.layer.Name, err)
				}
			}
			for _, name := range required[profile] {
				if !ran[name] {
					t.Errorf("%s never ran, only %v", name, slices.Sorted(maps.Keys(ran)))
				}
			}
		})
	}
}

// Two multiprocessors take two of the three tiles of channels in a wave.
func TestALastWaveIsSplit(t *testing.T) {
	g := openGPU(t, Options{NoTuning: true})
	g.card.multiprocessors = 2
	for _, c := range []struct {
		layer conformance.Layer
		rows  int
		name  string
	}{
		{conformance.Layer{Profile: quant.S0, Rows: 2*128 + 21, Cols: 512, Accumulate: true}, 170, "tile96x128/tail"},
		{conformance.Layer{Profile: quant.Q4, Rows: 2*128 + 40, Cols: 576, Activation: device.SwiGLU, Narrow: true}, 130, "tile160x128/tail"},
	} {
		ran := map[string]bool{}
		err := c.layer.Load(g, []int{c.rows}, func(p *conformance.Product) error { return verifyVariants(p, []int{c.rows}, c.name, ran) })
		if err != nil || !ran[c.name] {
			t.Errorf("%s: ran %v: %v", c.name, ran, err)
		}
	}
}

func verifyVariants(p *conformance.Product, rowCounts []int, only string, ran map[string]bool) error {
	layer := p.Linear().(device.Tunable)
	for _, rows := range rowCounts {
		for _, name := range layer.Variants(rows) {
			if !strings.Contains(name, only) {
				continue
			}
			if err := layer.Force(name); err != nil || layer.Chosen(rows) != name {
				return fmt.Errorf("forcing %s at %d rows gave %s: %w", name, rows, layer.Chosen(rows), err)
			}
			if err := p.Verify(rows); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			ran[name] = true
		}
	}
	return nil
}

// Past 8,192 columns the input kernel holds longer slices and rotates them differently.
func TestLongInputRows(t *testing.T) {
	g := openGPU(t, Options{})
	// Here the long row is the 16-bit result, which a second layer reads.
	succeed(t, conformance.Layer{Profile: quant.S0, Rows: 8192 + 4, Cols: 64, Narrow: true}.Check(2).Run(g))
	for _, layer := range []conformance.Layer{
		{Profile: quant.S0, Cols: 8192, RotationBlock: 256, Norm: conformance.RMSNorm},
		{Profile: quant.S0, Cols: 8192 + 61, RotationBlock: 64, Norm: conformance.LayerNorm},
		{Profile: quant.Q4, Cols: 8192 + 128, RotationBlock: 128},
		{Profile: quant.Q4, Cols: 32768, RotationBlock: 256},
		{Profile: quant.None, Cols: 8192 + 4, Norm: conformance.RMSNorm},
	} {
		layer.Rows = 2
		if err := layer.Check(5).Run(g); err != nil {
			t.Errorf("%s, %d columns: %v", layer.Profile, layer.Cols, err)
		}
	}
}

func syntheticFloats(rows, cols int, seed uint32) device.Floats {
	return device.Floats{Cols: cols, Parts: []device.Part{{Rows: rows, Seed: seed, Amplitude: 0.05}}}
}

// loadedLayer is a runner whose forward pass is one layer.
type loadedLayer struct {
	*linear
	src, dst device.Tensor
}

func loadLayer(t *testing.T, g *gpu, spec device.LinearSpec, maxRows int) loadedLayer {
	t.Helper()
	return succeeding(prepareLayer(t, g, spec, device.PerToken, maxRows))(t)
}

// prepareLayer returns the error of Prepare.
func prepareLayer(t *testing.T, g *gpu, spec device.LinearSpec, extent device.Extent, maxRows int) (loadedLayer, error) {
	t.Helper()
	r := succeeding(g.NewRunner(device.Plan{
		MaxRows: maxRows, MaxOutputs: [2]int{device.PerOutput: maxRows}[extent], MaxContext: 16, Attention: device.Attention{Layers: 1, Heads: 1, KVHeads: 1, HeadDim: 64},
	}))(t)
	t.Cleanup(func() { r.Close() })
	l := loadedLayer{linear: succeeding(r.LoadLinear(spec))(t).(*linear)}
	l.src = succeeding(r.NewTensor(extent, int(l.layer.cols)))(t)
	l.dst = succeeding(r.NewTensor(extent, l.width()))(t)
	return l, r.Prepare(func(ops device.Ops) { ops.Apply(l.dst, l.src, l.linear) })
}

func succeeding[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// apply runs the layer alone, outside a step.
func (l loadedLayer) apply(input []float32) ([]float32, error) {
	rows := len(input) / l.src.Width()
	if err := l.src.Write(input); err != nil {
		return nil, err
	}
	p := pass{runner: l.runner}
	p.counts.Rows = int32(rows)
	if p.Apply(l.dst, l.src, l.linear); p.err != nil {
		return nil, p.err
	}
	output := make([]float32, rows*l.width())
	return output, l.dst.Read(output)
}

func TestIntegerProductsHaveTheReferencesBits(t *testing.T) {
	const channels, cols, rows = 50, 384, 11
	g := openGPU(t, Options{})
	input := syntheticFloats(rows, cols, 2).Float32s()
	for _, profile := range []quant.Profile{quant.S0, quant.Q4} {
		m := succeeding(quant.Quantize(syntheticFloats(channels, cols, 1).Float32s(), channels, cols, profile, nil))(t)
		want := make([]float32, rows*channels)
		m.Apply(want, input)
		if got := succeeding(loadLayer(t, g, device.LinearSpec{Stored: m}, rows).apply(input))(t); !slices.Equal(got, want) {
			t.Errorf("%s: got %v..., want %v...", profile, got[:4], want[:4])
		}
	}
}

// Activations rounded to one float16 would be off by 2e-4 of the result.
func TestNoneKeepsFloat32Activations(t *testing.T) {
	const channels, cols = 32, 256
	m := succeeding(quant.Quantize(syntheticFloats(channels, cols, 1).Float32s(), channels, cols, quant.None, nil))(t)
	l := loadLayer(t, openGPU(t, Options{}), device.LinearSpec{Stored: m}, 1)
	for _, scale := range []float32{1e-30, 1, 1e30} {
		input, want := syntheticFloats(1, cols, 2).Float32s(), make([]float32, channels)
		for i := range input {
			input[i] *= scale
		}
		m.Apply(want, input)
		var missed, total float64
		for i, got := range succeeding(l.apply(input))(t) {
			missed, total = math.Hypot(missed, float64(got-want[i])), math.Hypot(total, float64(want[i]))
		}
		if !(missed < 5e-6*total) {
			t.Errorf("inputs near %g: off by %.2g of the result", scale, missed/total)
		}
	}
}

func TestNaNInputSpoilsOnlyItsOwnRow(t *testing.T) {
	const channels, cols = 16, 128
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		input := syntheticFloats(3, cols, 2).Float32s()
		input[cols+5] = float32(math.NaN())
		l := loadLayer(t, g, device.LinearSpec{Floats: syntheticFloats(channels, cols, 1), Profile: profile}, 3)
		for i, got := range succeeding(l.apply(input))(t) {
			if math.IsNaN(float64(got)) != (i/channels == 1) {
				t.Fatalf("%s: row %d has %g", profile, i/channels, got)
			}
		}
	}
}

func TestQuantizeHasTheReferencesBits(t *testing.T) {
	const cols = 250
	// The search then takes a part in several batches.
	defer func(bytes int) { searchScratchBytes = bytes }(searchScratchBytes)
	searchScratchBytes = 3 * 4 * 256
	source := device.Floats{Cols: cols, Parts: []device.Part{{Rows: 7, Seed: 1, Amplitude: 0.1}, {}, {Rows: 4, Seed: 2, Amplitude: 3}}}
	g := openGPU(t, Options{})
	for _, profile := range linearProfiles {
		want := succeeding(quant.Quantize(source.Float32s(), source.Rows(), cols, profile, nil))(t)
		if got := succeeding(g.Quantize(source, profile))(t); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: the matrices differ", profile)
		}
	}
}

func TestLoadLinearNamesTheFault(t *testing.T) {
	r := loadLayer(t, openGPU(t, Options{}), device.LinearSpec{Floats: syntheticFloats(1, 1, 1), Profile: quant.S0}, 1).runner
	odd := syntheticFloats(3, 64, 1)
	for want, spec := range map[string]device.LinearSpec{
		"32768 columns, not 1 by 32769": {Floats: syntheticFloats(1, 32769, 1), Profile: quant.S0},
		"unknown profile":               {Floats: odd},
		"5 bytes do not make 1 by 2":    {Floats: device.Floats{Cols: 2, Parts: []device.Part{{Rows: 1, Data: make([]byte, 5)}}}, Profile: quant.Q4},
		"row 1, column 0":               {Floats: device.Floats{Cols: 1, Parts: []device.Part{{Rows: 1}, {Rows: 1, Data: []byte{0, 0x7c}, DType: device.F16}}}, Profile: quant.S0},
		"Half has 1 values":             {Stored: &quant.Matrix{Profile: quant.None, Rows: 1, Cols: 1, Half: []uint16{0}}},
		"even number of rows":           {Floats: odd, Profile: quant.S0, Activation: device.SwiGLU},
		"a bias of 2":                   {Floats: odd, Profile: quant.S0, Bias: []float32{1, 2}},
		"a norm of 1":                   {Floats: odd, Profile: quant.S0, Norm: &device.Norm{Gain: []float32{1}}},
	} {
		if _, err := r.LoadLinear(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
