package conformance

import (
	"cmp"
	"slices"
	"time"

	"bora/internal/device"
)

// Product is a runner whose forward pass is one layer, with the expected results.
type Product struct {
	rig   *rig
	layer device.Linear
	dst   device.Tensor
	// reader is nil unless the layer is Narrow.
	reader *narrowReader
	steps  map[int]*step
	// before is what dst holds when a step starts, and got what it holds after.
	before, got []float32
	// want has a period of rows, which a step repeats.
	want [][]expected
}

// Load calls use with the layer loaded for steps of the given sizes.
func (l Layer) Load(dev device.Device, rowCounts []int, use func(*Product) error) error {
	source := newRandom(l.Rows + l.Cols)
	spec, reference, err := l.build(dev, source)
	if err != nil {
		return err
	}
	if reference.narrow = l.Narrow; l.Narrow {
		dev = narrowing{dev}
	}
	width, mostRows := reference.width(), slices.Max(rowCounts)
	inputs, before := source.activations(l.Cols), filled(inputPeriod*width, nan)
	if l.saturated {
		inputs = source.exactActivations(l.Cols)
	}
	if l.Accumulate {
		before = source.normal(len(before), 1)
	}
	p := &Product{steps: map[int]*step{}, before: cycled(before, mostRows*width), got: make([]float32, mostRows*width)}
	for row := range min(inputPeriod, mostRows) {
		p.want = append(p.want, reference.row(rowOf(inputs, l.Cols, row), rowOf(before, width, row)))
	}
	s := &script{alphabet: 1}
	for _, rows := range rowCounts {
		p.steps[rows] = s.stepOfSize(l.Extent, rows)
	}
	return withRig(dev, s, noAttention, func(r *rig) error {
		src := r.tensor(l.Extent, l.Cols)
		p.rig, p.dst, p.layer = r, r.tensor(l.Extent, width), r.linear(spec)
		if l.Narrow {
			p.reader = newNarrowReader(r, l.Extent, width)
		}
		if err := r.prepare(func(ops device.Ops) {
			if ops.Apply(p.dst, src, p.layer); l.Narrow {
				ops.Apply(p.reader.dst, p.dst, p.reader.layer)
			}
		}); err != nil {
			return err
		}
		r.write(src, cycled(inputs, mostRows*l.Cols))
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

// Linear is the loaded layer, which may be a device.Tunable.
func (p *Product) Linear() device.Linear { return p.layer }

// Verify runs a step of one of the loaded sizes and checks every element.
func (p *Product) Verify(rows int) error {
	r, width := p.rig, p.dst.Width()
	got := p.got[:rows*width]
	r.write(p.dst, p.before[:len(got)])
	r.run(&p.steps[rows].batch)
	r.try("Read", func() error { return p.dst.Read(got) })
	var c comparison
	for row := range rows {
		values := rowOf(got, width, row)
		// Most rows equal one that was checked a period earlier, which is far quicker to see.
		if row < inputPeriod || c.wrong > 0 || !sameBits(values, rowOf(got, width, row-inputPeriod)) {
			c.add(row, 0, values, p.want[row%inputPeriod])
		}
	}
	err := c.err()
	if err == nil && p.reader != nil {
		err = p.reader.verify(r, got, rows)
	}
	return describe(cmp.Or(r.err, err), "%d rows", rows)
}

// Time returns the shortest time that a whole step of one of the loaded sizes takes.
func (p *Product) Time(rows int) (time.Duration, error) {
	elapsed := p.rig.fastest(&p.steps[rows].batch, false)
	return elapsed, p.rig.err
}
