package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

// noAttention is the smallest valid shape, for forward passes that do not attend.
var noAttention = device.Attention{Layers: 1, Heads: 1, KVHeads: 1, HeadDim: 64, Scale: 0.125}

// rig is a runner that fits a script. It remembers the first error and then does
// nothing more, so a check looks at err only before it uses a result.
type rig struct {
	runner device.Runner
	plan   device.Plan
	// pageOf scatters the script's pages over the pool.
	pageOf []int
	// host is nil unless the script is viaHost. So many transfers have been started on it.
	host      device.HostPool
	viaHost   bool
	transfers int
	err       error
}

// withRig calls body with a new runner, and closes it.
func withRig(dev device.Device, s *script, attention device.Attention, body func(*rig) error) error {
	plan := s.plan(attention)
	runner, err := dev.NewRunner(plan)
	if err != nil {
		return fmt.Errorf("NewRunner: %w", err)
	}
	r := &rig{runner: runner, plan: plan, viaHost: s.viaHost, pageOf: newRandom(s.pages).Perm(s.pages)}
	err = body(r)
	// After a failed call, wrong values are only its symptom.
	return errors.Join(cmp.Or(r.err, err), describe(runner.Close(), "Close"))
}

func (r *rig) try(call string, do func() error) {
	if r.err == nil {
		r.err = describe(do(), "%s", call)
	}
}

func (r *rig) tensor(extent device.Extent, width int) (tensor device.Tensor) {
	r.try("NewTensor", func() (err error) {
		tensor, err = r.runner.NewTensor(extent, width)
		if err == nil && tensor.Width() != width {
			err = fmt.Errorf("the width is %d, want %d", tensor.Width(), width)
		}
		return err
	})
	return tensor
}

func (r *rig) table(source device.Floats) (table device.Table) {
	r.try("LoadTable", func() (err error) {
		table, err = r.runner.LoadTable(source)
		return err
	})
	return table
}

func (r *rig) linear(spec device.LinearSpec) (layer device.Linear) {
	r.try("LoadLinear", func() (err error) {
		layer, err = r.runner.LoadLinear(spec)
		return err
	})
	return layer
}

// prepare ends the set-up.
func (r *rig) prepare(forward func(device.Ops)) error {
	r.try("Prepare", func() error { return r.runner.Prepare(forward) })
	r.try("AllocatePages", func() error { return r.runner.AllocatePages(len(r.pageOf)) })
	if r.viaHost {
		r.try("NewHostPool", r.openHostPool)
	}
	return r.err
}

func (r *rig) write(tensor device.Tensor, values []float32) {
	r.try("Write", func() error { return tensor.Write(values) })
}

// spoil fills rows with NaN, so that a row which a step skips cannot pass on an earlier value.
func (r *rig) spoil(tensor device.Tensor, rows int) {
	r.write(tensor, filled(rows*tensor.Width(), nan))
}

func (r *rig) read(tensor device.Tensor, rows int) []float32 {
	values := make([]float32, rows*tensor.Width())
	r.try("Read", func() error { return tensor.Read(values) })
	return values
}

// submit hands over a copy of the batch and then ruins the copy, to which the
// runner must have kept no reference.
func (r *rig) submit(batch *device.Batch) {
	placed := r.place(batch)
	r.try("Submit", func() error { return r.runner.Submit(placed) })
	if !batch.Held {
		r.endStep()
	}
	for _, g := range placed.Groups {
		for _, span := range g.Spans {
			clear(span.Pages)
		}
		clear(g.Shared)
		clear(g.Spans)
	}
	for _, output := range placed.Outputs {
		if output.Params != nil {
			clear(output.Params.Bias)
			*output.Params = sampler.Neutral()
		}
	}
	clear(placed.Copies)
	clear(placed.Tokens)
	clear(placed.Groups)
	clear(placed.Outputs)
}

// endStep follows a step that is no longer held.
func (r *rig) endStep() {
	if r.viaHost {
		r.try("moving pages through the host", r.moveThroughHost)
	}
}

// place returns a deep copy of a batch, with its pages scattered.
func (r *rig) place(batch *device.Batch) *device.Batch {
	scatter := func(pages ...int32) (placed []int32) {
		for _, page := range pages {
			placed = append(placed, int32(r.pageOf[page]))
		}
		return placed
	}
	placed := &device.Batch{Tokens: slices.Clone(batch.Tokens), Held: batch.Held}
	for _, pageCopy := range batch.Copies {
		pages := scatter(pageCopy.From, pageCopy.To)
		placed.Copies = append(placed.Copies, device.PageCopy{From: pages[0], To: pages[1]})
	}
	for _, g := range batch.Groups {
		spans := slices.Clone(g.Spans)
		for i := range spans {
			spans[i].Pages = scatter(spans[i].Pages...)
		}
		placed.Groups = append(placed.Groups, device.Group{Shared: scatter(g.Shared...), Spans: spans, Adapter: g.Adapter})
	}
	for _, output := range batch.Outputs {
		if output.Params != nil {
			params := *output.Params
			params.Bias = slices.Clone(params.Bias)
			output.Params = &params
		}
		placed.Outputs = append(placed.Outputs, output)
	}
	return placed
}

// wait returns a copy of the oldest step's samples.
func (r *rig) wait() (samples []device.Sample) {
	r.try("Wait", func() error {
		borrowed, err := r.runner.Wait()
		for _, sample := range borrowed {
			sample.Top, sample.Scores = slices.Clone(sample.Top), slices.Clone(sample.Scores)
			samples = append(samples, sample)
		}
		return err
	})
	return samples
}

// run runs a step of a forward pass that does not sample.
func (r *rig) run(batch *device.Batch) {
	r.submit(batch)
	if samples := r.wait(); len(samples) > 0 && r.err == nil {
		r.err = fmt.Errorf("a forward pass that does not sample gave %d samples", len(samples))
	}
}

// eachStep calls body with each step of a script, until one fails.
func (r *rig) eachStep(s *script, body func(*step) error) error {
	for i, step := range s.steps {
		if err := body(step); err != nil || r.err != nil {
			return describe(err, "step %d (%d rows, %d outputs)", i, len(step.batch.Tokens), len(step.batch.Outputs))
		}
	}
	return nil
}

// eachStepOverlapped runs a script with as many steps in flight as there may be.
func (r *rig) eachStepOverlapped(s *script, verify func(*step, []device.Sample) error) error {
	submitted, waited := 0, 0
	return r.eachStep(s, func(step *step) error {
		if submitted == 0 {
			r.submit(&step.batch)
			submitted++
		}
		if step.batch.Held {
			r.resume(step.draws)
		}
		for ; submitted < min(waited+device.MaxInFlight, len(s.steps)); submitted++ {
			r.submit(&s.steps[submitted].batch)
		}
		waited++
		return verify(step, r.wait())
	})
}
