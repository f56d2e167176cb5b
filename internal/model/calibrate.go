package model

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"bora/internal/device"
	"bora/internal/model/arch"
	"bora/quant"
)

// Calibration is the prompts, as token ids, whose activations choose the column
// scales of s0 and q4. With none, the scales come from the weights alone.
type Calibration [][]int32

// CalibrationState says whether activations chose a model's column scales. Its values read well in a log.
type CalibrationState string

// CalibrationUnknown is for a checkpoint from a release that did not record it.
const (
	Calibrated         CalibrationState = "true"
	NotCalibrated      CalibrationState = "false"
	CalibrationUnknown CalibrationState = "unknown"
)

func (s *Source) calibrated(profile quant.Profile, prompts Calibration) CalibrationState {
	stored := s.format.StoredMark().Calibrated
	switch {
	case profile == quant.None:
		return NotCalibrated
	case s.StoredProfile != "" && stored == nil:
		return CalibrationUnknown
	case stored != nil && *stored, stored == nil && len(prompts) > 0:
		return Calibrated
	}
	return NotCalibrated
}

// batch runs every prompt whole, and needs so many pages.
func (c Calibration) batch() (batch *device.Batch, pages int) {
	batch = &device.Batch{Tokens: slices.Concat(c...)}
	for _, prompt := range c {
		span := device.Span{Rows: int32(len(prompt))}
		for range device.PagesFor(len(prompt)) {
			span.Pages = append(span.Pages, int32(pages))
			pages++
		}
		batch.Groups = append(batch.Groups, device.Group{Spans: []device.Span{span}})
	}
	return batch, pages
}

// calibrator is the device.Ops that converts a model's matrices in the course of
// its forward pass. When the pass reaches a matrix, the input is at hand: it is
// measured, the matrix is quantized to suit it, and the result carries the pass on.
// So each matrix is quantized once, and only one is held at a time.
//
// Tensors live on the host. Each operation runs on the device, in a runner of its own.
type calibrator struct {
	dev    device.Device
	source *Source
	// model has stand-ins for its tensors and weights.
	model *Model
	batch *device.Batch
	pages int
	// convert is given a matrix and its input, and returns a spec that loads the result.
	convert func(arch.Linear, *hostTensor) (device.LinearSpec, error)
	// err is the first failure, after which nothing runs.
	err error
}

// hostTensor has a row for every token, whatever its extent. It takes no memory until written.
type hostTensor struct {
	device.Tensor
	width  int
	values []float32
}

// pendingTable and pendingLinear stand for weights that the pass has yet to reach.
type (
	pendingTable struct {
		device.Table
		table arch.Table
	}
	pendingLinear struct {
		device.Linear
		linear arch.Linear
	}
)

// calibrate calls convert for each of the source's matrices, in the layout's order.
func (s *Source) calibrate(dev device.Device, prompts Calibration, convert func(arch.Linear, *hostTensor) (device.LinearSpec, error)) error {
	c := calibrator{dev: dev, source: s, model: &Model{Attention: s.Config.Attention()}, convert: convert}
	c.batch, c.pages = prompts.batch()
	layout := s.Config.Layout()
	var tables []device.Table
	for _, t := range layout.Tables {
		tables = append(tables, pendingTable{table: t})
	}
	var linears []device.Linear
	for _, l := range layout.Linears {
		linears = append(linears, pendingLinear{linear: l})
	}
	c.model.setWeights(tables, linears)
	c.err = c.model.allocateActivations(s.Config, func(_ device.Extent, width int) (device.Tensor, error) {
		return &hostTensor{width: width}, nil
	})
	c.model.forward(&c)
	return c.err
}

// RunsOn reports why a device cannot run the model's attention, and so cannot calibrate it.
func (s *Source) RunsOn(dev device.Device) error {
	runner, err := dev.NewRunner(device.Plan{MaxRows: 1, MaxContext: 1, Attention: s.Config.Attention()})
	if err != nil {
		return err
	}
	return runner.Close()
}

// operation is a forward pass of one operation. src is nil if it has no input.
type operation func(ops device.Ops, dst, src device.Tensor)

func (c *calibrator) Embed(dst device.Tensor, tokens, positions device.Table) {
	c.run(0, dst, nil, func(runner device.Runner) (_ operation, err error) {
		for _, t := range []*device.Table{&tokens, &positions} {
			if pending, ok := (*t).(pendingTable); ok && err == nil {
				*t, err = runner.LoadTable(c.source.weights.Table(pending.table))
			}
		}
		return func(ops device.Ops, dst, _ device.Tensor) { ops.Embed(dst, tokens, positions) }, err
	})
	c.source.weights.Evict()
}

func (c *calibrator) Apply(dst, src device.Tensor, layer device.Linear) {
	if c.err != nil {
		return
	}
	l, output := layer.(pendingLinear).linear, dst.(*hostTensor)
	var spec device.LinearSpec
	if spec, c.err = c.convert(l, src.(*hostTensor)); dst == c.model.Head {
		return
	}
	if !l.Accumulate {
		output.values = output.values[:0]
	}
	c.run(0, dst, src, func(runner device.Runner) (operation, error) {
		loaded, err := runner.LoadLinear(spec)
		return func(ops device.Ops, dst, src device.Tensor) { ops.Apply(dst, src, loaded) }, err
	})
}

func (c *calibrator) Attend(dst, qkv device.Tensor, layer int) {
	c.run(layer, dst, qkv, func(device.Runner) (operation, error) {
		return func(ops device.Ops, dst, qkv device.Tensor) { ops.Attend(dst, qkv, 0) }, nil
	})
}

// Gather takes every row for an output.
func (c *calibrator) Gather(dst, src device.Tensor) {
	dst.(*hostTensor).values = slices.Clone(src.(*hostTensor).values)
}

func (c *calibrator) Sample(device.Tensor, int) {}
func (c *calibrator) Report(device.Tensor)      {}

// run loads an operation into a runner that has one layer's attention, and runs it.
func (c *calibrator) run(layer int, dst, src device.Tensor, load func(device.Runner) (operation, error)) {
	if c.err != nil {
		return
	}
	rows := len(c.batch.Tokens)
	runner, err := c.dev.NewRunner(device.Plan{MaxRows: rows, MaxContext: rows, Attention: c.model.Attention.Layer(layer), Brief: true})
	if err == nil {
		input, _ := src.(*hostTensor)
		err = errors.Join(c.step(runner, dst.(*hostTensor), input, load), runner.Close())
	}
	if err != nil {
		c.err = fmt.Errorf("calibrating, which --calibrate off would skip: %w", err)
	}
}

func (c *calibrator) step(runner device.Runner, dst, src *hostTensor, load func(device.Runner) (operation, error)) error {
	operation, err := load(runner)
	if err != nil {
		return err
	}
	// What dst holds goes to the device too, since a layer may add to it.
	var tensors [2]device.Tensor
	for i, host := range [2]*hostTensor{dst, src} {
		if host == nil {
			continue
		}
		if tensors[i], err = runner.NewTensor(device.PerToken, host.width); err != nil {
			return err
		}
		if err := tensors[i].Write(host.values); err != nil {
			return err
		}
	}
	if err := runner.Prepare(func(ops device.Ops) { operation(ops, tensors[0], tensors[1]) }); err != nil {
		return err
	}
	if err := runner.AllocatePages(c.pages); err != nil {
		return err
	}
	if err := runner.Submit(c.batch); err != nil {
		return err
	}
	if _, err := runner.Wait(); err != nil {
		return err
	}
	size := len(c.batch.Tokens) * dst.width
	dst.values = slices.Grow(dst.values[:0], size)[:size]
	return tensors[0].Read(dst.values)
}

// columnRMS measures the rows as a matrix sees them, behind its norm if it has one.
// It returns nil if the model has overflowed, which leaves nothing to go by.
func (t *hostTensor) columnRMS(norm *device.Norm) []float32 {
	squares, normalized := make([]float64, t.width), make([]float32, t.width)
	for row := range slices.Chunk(t.values, t.width) {
		if norm != nil {
			normalize(normalized, row, norm)
			row = normalized
		}
		for col, value := range row {
			squares[col] += float64(value) * float64(value)
		}
	}
	rms := make([]float32, t.width)
	for col, square := range squares {
		if math.IsNaN(square) || math.IsInf(square, 0) {
			return nil
		}
		rms[col] = float32(math.Sqrt(square / float64(len(t.values)/t.width)))
	}
	return rms
}

func normalize(dst, row []float32, norm *device.Norm) {
	var mean, variance float64
	if norm.Centered {
		for _, value := range row {
			mean += float64(value)
		}
		mean /= float64(len(row))
	}
	for _, value := range row {
		variance += (float64(value) - mean) * (float64(value) - mean)
	}
	factor := 1 / math.Sqrt(variance/float64(len(row))+float64(norm.Epsilon))
	for col, value := range row {
		dst[col] = float32((float64(value)-mean)*factor) * norm.Gain[col]
	}
	for col, bias := range norm.Bias {
		dst[col] += bias
	}
}
