package conformance

import (
	"cmp"
	"fmt"
	"slices"

	"bora/internal/device"
	"bora/quant"
)

// Layer is the shape of a linear layer and what is fused into it.
type Layer struct {
	Name    string
	Profile quant.Profile
	// Rows and Cols are the weights': N and K.
	Rows, Cols int
	// RotationBlock is 64 if left out.
	RotationBlock int
	Norm          NormKind
	Bias          bool
	Activation    device.Activation
	Accumulate    bool
	Extent        device.Extent

	// fromFloats leaves the quantizing to LoadLinear.
	fromFloats bool
	// saturated makes the largest sums that there can be, and exact halves to round.
	saturated bool
}

// productCases aim at the edges of tiles and pipelines, on both sides of the 64
// rows at which a GPU changes kernels.
var productCases = []struct {
	layer Layer
	rows  []int
}{
	{Layer{Name: "one-channel", Rows: 1, Cols: 64, Norm: LayerNorm, Bias: true, Extent: device.PerOutput}, []int{1, 0, 9, 66}},
	{Layer{Name: "row-counts", Rows: 48, Cols: 128, RotationBlock: 128}, []int{1, 2, 7, 8, 9, 16, 17, 33, 64, 65, 3, 257}},
	{Layer{Name: "past-a-tile", Rows: 257, Cols: 320, Norm: RMSNorm}, []int{129, 5}},
	{Layer{Name: "long-k", Rows: 40, Cols: 2304, RotationBlock: 256, Accumulate: true}, []int{1, 8, 24, 70}},
	{Layer{Name: "padded-k", Rows: 67, Cols: 99, Norm: LayerNorm, Bias: true, Accumulate: true}, []int{8, 65}},
	{Layer{Name: "tiny-k", Rows: 19, Cols: 7, Norm: RMSNorm}, []int{8, 65}},
	{Layer{Name: "swiglu", Rows: 2 * 136, Cols: 256, RotationBlock: 256, Norm: RMSNorm, Activation: device.SwiGLU}, []int{1, 40, 67}},
	{Layer{Name: "swiglu-odd", Rows: 2 * 37, Cols: 64, Bias: true, Activation: device.SwiGLU, Extent: device.PerOutput}, []int{8, 0, 65}},
	{Layer{Name: "gelu", Rows: 72, Cols: 192, Norm: LayerNorm, Bias: true, Activation: device.GELU}, []int{8, 65}},
	{Layer{Name: "gelu-huge", Rows: 16, Cols: 64, Activation: device.GELU}, []int{8}},
	{Layer{Name: "from-floats", Rows: 51, Cols: 200, Norm: RMSNorm, fromFloats: true}, []int{8, 65}},
	{Layer{Name: "from-floats-swiglu", Rows: 2 * 24, Cols: 256, Activation: device.SwiGLU, fromFloats: true}, []int{8}},
	{Layer{Name: "saturated", Rows: 8, Cols: 2048, saturated: true}, []int{4, 65}},
}

func productChecks() []Check {
	var checks []Check
	for _, profile := range profiles {
		for _, c := range productCases {
			if c.layer.Profile = profile; !c.layer.saturated || profile != quant.None {
				checks = append(checks, c.layer.Check(c.rows...))
			}
		}
	}
	return checks
}

// Check checks every element of the layer's result in a step of each size.
func (l Layer) Check(rowCounts ...int) Check {
	return Check{fmt.Sprintf("apply/%s/%s", l.Profile, l.Name), func(dev device.Device) error {
		return l.Load(dev, rowCounts, func(p *Product) error {
			for _, rows := range rowCounts {
				if err := p.Verify(rows); err != nil {
					return err
				}
			}
			return nil
		})
	}}
}

// build returns what to load and its reference.
func (l Layer) build(dev device.Device, source random) (device.LinearSpec, *linearReference, error) {
	spec := device.LinearSpec{Norm: source.norm(l.Norm, l.Cols), Activation: l.Activation, Accumulate: l.Accumulate}
	if l.Bias {
		spec.Bias = source.normal(l.Rows, 0.5)
	}
	if !l.fromFloats {
		spec.Stored = source.matrix(l.Profile, l.Rows, l.Cols, cmp.Or(l.RotationBlock, 64))
		if l.saturated {
			saturate(spec.Stored)
		}
		reference := newLinearReference(spec, weightPeriod)
		reference.exactInputs = l.saturated
		return spec, reference, nil
	}
	// Quantizing at load must give the model that `bora quantize` would have stored.
	spec.Floats, spec.Profile = source.mixedFloats(l.Rows, l.Cols, 0.07), l.Profile
	stored, err := dev.Quantize(spec.Floats, l.Profile)
	if err == nil {
		err = stored.Validate()
	}
	if err != nil {
		return spec, nil, describe(err, "Quantize")
	}
	twin := spec
	twin.Stored = stored
	return spec, newLinearReference(twin, l.Rows), nil
}

// Product is a runner whose forward pass is one layer, with the expected results.
type Product struct {
	rig      *rig
	src, dst device.Tensor
	steps    map[int]*step
	// inputs, before and want each have a period of rows, which a step repeats.
	inputs, before []float32
	want           [][]expected
}

// Load calls use with the layer loaded for steps of the given sizes.
func (l Layer) Load(dev device.Device, rowCounts []int, use func(*Product) error) error {
	source := newRandom(l.Rows + l.Cols)
	spec, reference, err := l.build(dev, source)
	if err != nil {
		return err
	}
	width := reference.width()
	p := &Product{steps: map[int]*step{}, inputs: source.activations(l.Cols), before: filled(inputPeriod*width, nan)}
	if l.saturated {
		p.inputs = source.exactActivations(l.Cols)
	}
	if l.Accumulate {
		p.before = source.normal(len(p.before), 1)
	}
	for row := range min(inputPeriod, slices.Max(rowCounts)) {
		p.want = append(p.want, reference.row(rowOf(p.inputs, l.Cols, row), rowOf(p.before, width, row)))
	}
	s := &script{alphabet: 1}
	for _, rows := range rowCounts {
		p.steps[rows] = s.stepOfSize(l.Extent, rows)
	}
	return withRig(dev, s, noAttention, func(r *rig) error {
		p.rig, p.src, p.dst = r, r.tensor(l.Extent, l.Cols), r.tensor(l.Extent, width)
		layer := r.linear(spec)
		if err := r.prepare(func(ops device.Ops) { ops.Apply(p.dst, p.src, layer) }); err != nil {
			return err
		}
		return use(p)
	})
}

// largestDecodeStep is the most rows for which a GPU replays a graph.
const largestDecodeStep = 64

// stepOfSize appends a step in which tensors of an extent have that many rows.
func (s *script) stepOfSize(extent device.Extent, rows int) *step {
	switch {
	case extent == device.PerOutput:
		return s.step(group{{&sequence{}, rows + 3, rows}})
	case rows <= largestDecodeStep:
		return s.step(apart(1, newSequences(rows, 0)...)...)
	}
	return s.step(together(rows, &sequence{}))
}

// Verify runs a step of one of the loaded sizes and checks every element.
func (p *Product) Verify(rows int) error {
	r, width := p.rig, p.dst.Width()
	r.write(p.src, cycled(p.inputs, rows*p.src.Width()))
	r.write(p.dst, cycled(p.before, rows*width))
	r.run(&p.steps[rows].batch)
	got := r.read(p.dst, rows)
	err := compareRows(got, width, func(row int) []expected { return p.want[row%inputPeriod] })
	return describe(cmp.Or(r.err, err), "%d rows", rows)
}
