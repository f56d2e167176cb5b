package conformance_test

import (
	"bora/internal/device"
	"bora/quant"
)

type faultyDevice struct {
	device.Device
	*fault
}

func (d faultyDevice) Quantize(source device.Floats, profile quant.Profile) (*quant.Matrix, error) {
	if d.quantized != nil {
		return d.quantized(d.Device.Quantize(source, profile))
	}
	return d.Device.Quantize(source, profile)
}

func (d faultyDevice) NewRunner(plan device.Plan) (device.Runner, error) {
	alter(d.plan, &plan)
	runner, err := d.Device.NewRunner(plan)
	return faultyRunner{runner, d.fault}, err
}

func alter[T any](hook func(T), value T) {
	if hook != nil {
		hook(value)
	}
}

type faultyRunner struct {
	device.Runner
	*fault
}

func (r faultyRunner) LoadLinear(spec device.LinearSpec) (device.Linear, error) {
	alter(r.spec, &spec)
	return r.Runner.LoadLinear(spec)
}

func (r faultyRunner) NewTensor(extent device.Extent, width int) (device.Tensor, error) {
	tensor, err := r.Runner.NewTensor(extent, width)
	return faultyTensor{tensor, r.fault}, err
}

func (r faultyRunner) Prepare(forward func(device.Ops)) error {
	return r.Runner.Prepare(func(ops device.Ops) {
		if r.ops != nil {
			ops = r.ops(ops)
		}
		forward(unwrappingOps{ops})
	})
}

func (r faultyRunner) SetAdapter(slot int, updates []device.Update) error {
	alter(r.updates, updates)
	return r.Runner.SetAdapter(slot, updates)
}

func (r faultyRunner) NewHostPool(count int) (device.HostPool, error) {
	host, err := r.Runner.NewHostPool(count)
	return faultyHostPool{host, r.fault}, err
}

type faultyHostPool struct {
	device.HostPool
	*fault
}

func (h faultyHostPool) Start(transfer []device.HostCopy) error {
	alter(h.transfer, transfer)
	return h.HostPool.Start(transfer)
}

func (r faultyRunner) Submit(batch *device.Batch) error {
	alter(r.batch, batch)
	return r.Runner.Submit(batch)
}

func (r faultyRunner) Resume(maskings []device.Masking) error {
	alter(r.maskings, maskings)
	alter(r.masks, r.Masks().Words)
	return r.Runner.Resume(maskings)
}

func (r faultyRunner) Wait() ([]device.Sample, error) {
	samples, err := r.Runner.Wait()
	alter(r.samples, samples)
	return samples, err
}

type faultyTensor struct {
	device.Tensor
	*fault
}

func (t faultyTensor) Read(rows []float32) error {
	err := t.Tensor.Read(rows)
	alter(t.read, rows)
	return err
}

// unwrappingOps gives a back end its own tensors.
type unwrappingOps struct{ ops device.Ops }

func unwrap(tensor device.Tensor) device.Tensor { return tensor.(faultyTensor).Tensor }

func (o unwrappingOps) Embed(dst device.Tensor, tokens, positions device.Table) {
	o.ops.Embed(unwrap(dst), tokens, positions)
}

func (o unwrappingOps) Apply(dst, src device.Tensor, layer device.Linear) {
	o.ops.Apply(unwrap(dst), unwrap(src), layer)
}

func (o unwrappingOps) Attend(dst, qkv device.Tensor, layer int) {
	o.ops.Attend(unwrap(dst), unwrap(qkv), layer)
}

func (o unwrappingOps) Gather(dst, src device.Tensor) { o.ops.Gather(unwrap(dst), unwrap(src)) }

func (o unwrappingOps) Sample(logits device.Tensor, vocabulary int) {
	o.ops.Sample(unwrap(logits), vocabulary)
}

func (o unwrappingOps) Report(scores device.Tensor) { o.ops.Report(unwrap(scores)) }

type oneLayer struct{ device.Ops }

func (o oneLayer) Attend(dst, qkv device.Tensor, _ int) { o.Ops.Attend(dst, qkv, 0) }

type wholeWidth struct{ device.Ops }

func (o wholeWidth) Sample(logits device.Tensor, _ int) { o.Ops.Sample(logits, logits.Width()) }
