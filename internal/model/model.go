package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"bora/internal/device"
	"bora/internal/model/arch"
	"bora/quant"
)

// LoadOptions fix a model's format and the sizes of its steps.
type LoadOptions struct {
	// Profile may be empty, for the stored one or else s0.
	Profile quant.Profile
	// Calibration is for a source that is not stored.
	Calibration Calibration
	// MaxRows, MaxOutputs and MaxContext are those of device.Plan.
	MaxRows, MaxOutputs, MaxContext int
	// KV may be empty, for the precision that suits the device, the profile and the model.
	KV       device.KVPrecision
	Adapters device.AdapterSlots
	// Vocabulary says that only ids below it can be sampled. 0, or more than the
	// model has, means every row of the head.
	Vocabulary int
	// KeepLogits leaves the head's output to be read. Otherwise a generator samples
	// from it, and a classifier reports it.
	KeepLogits bool
}

// Model is a model on a device. Closing its Runner frees it.
type Model struct {
	// Runner is prepared, and waits for AllocatePages.
	Runner    device.Runner
	Attention device.Attention
	// Head has a row of logits, or of class scores, for each output. Sampling may overwrite it.
	Head    device.Tensor
	Profile quant.Profile
	// Calibrated is about this load, or about Quantize for a stored source.
	Calibrated CalibrationState

	embedding, positions device.Table
	layers               []layer
	head                 device.Linear
	qkv                  device.Tensor
	perToken, perOutput  activations
	// sampled is the number of ids that can be sampled, or 0 to sample nothing.
	sampled int
	reports bool
}

// layer is a decoder layer. Its norms, activation and residual additions are
// fused into the linears: see Config.Layout.
type layer struct {
	qkv, out, up, down device.Linear
}

type activations struct {
	residual, attended, inner device.Tensor
}

func (m *Model) forward(ops device.Ops) {
	rows := m.perToken
	ops.Embed(rows.residual, m.embedding, m.positions)
	for i, layer := range m.layers {
		ops.Apply(m.qkv, rows.residual, layer.qkv)
		if i == len(m.layers)-1 {
			// Every row's keys and values are known now. Only the head reads the rest.
			ops.Gather(m.perOutput.residual, rows.residual)
			rows = m.perOutput
		}
		ops.Attend(rows.attended, m.qkv, i)
		ops.Apply(rows.residual, rows.attended, layer.out)
		ops.Apply(rows.inner, rows.residual, layer.up)
		ops.Apply(rows.residual, rows.inner, layer.down)
	}
	ops.Apply(m.Head, rows.residual, m.head)
	if m.sampled > 0 {
		ops.Sample(m.Head, m.sampled)
	} else if m.reports {
		ops.Report(m.Head)
	}
}

// Load puts a model on a device, one matrix at a time.
func Load(ctx context.Context, dev device.Device, source *Source, options LoadOptions) (*Model, error) {
	config := source.Config
	profile, err := source.Profile(options.Profile)
	if err != nil {
		return nil, err
	}
	if options.MaxContext > config.MaxPositions {
		return nil, fmt.Errorf("a context of %d tokens is more than the model's %d", options.MaxContext, config.MaxPositions)
	}
	m := &Model{Attention: config.Attention(), Profile: profile, reports: config.Classifier && !options.KeepLogits}
	m.Calibrated = source.calibrated(profile, options.Calibration)
	m.Attention.KV = cmp.Or(options.KV, config.DefaultKV(dev.Info(), profile))
	if !options.KeepLogits && !config.Classifier {
		m.sampled = min(cmp.Or(max(options.Vocabulary, 0), config.Vocabulary), config.Vocabulary)
	}
	m.Runner, err = dev.NewRunner(device.Plan{
		MaxRows: options.MaxRows, MaxOutputs: options.MaxOutputs, MaxContext: options.MaxContext, Attention: m.Attention,
		Adapters: options.Adapters, NarrowActivations: profile != quant.None,
	})
	if err != nil {
		return nil, err
	}
	err = m.loadWeights(ctx, dev, source, options.Calibration)
	if err == nil {
		err = m.allocateActivations(config, m.Runner.NewTensor)
	}
	if err == nil {
		err = m.Runner.Prepare(m.forward)
	}
	if err != nil {
		return nil, errors.Join(err, m.Runner.Close())
	}
	return m, nil
}

func (m *Model) loadWeights(ctx context.Context, dev device.Device, source *Source, calibration Calibration) error {
	var tables []device.Table
	for _, t := range source.Config.Layout().Tables {
		loaded, err := m.Runner.LoadTable(source.weights.Table(t))
		if err != nil {
			return fmt.Errorf("loading %s: %w", t.Name, err)
		}
		tables = append(tables, loaded)
		source.weights.Evict()
	}
	var linears []device.Linear
	err := source.eachLinear(ctx, dev, m.Profile, calibration, func(l arch.Linear, spec device.LinearSpec) (device.LinearSpec, error) {
		spec.Adaptable = l.AdaptableRows()
		loaded, err := m.Runner.LoadLinear(spec)
		linears = append(linears, loaded)
		return device.LinearSpec{Borrowed: loaded}, err
	})
	if err == nil {
		m.setWeights(tables, linears)
	}
	return err
}

// setWeights takes them in the layout's order.
func (m *Model) setWeights(tables []device.Table, linears []device.Linear) {
	if m.embedding = tables[0]; len(tables) > 1 {
		m.positions = tables[1]
	}
	for ; len(linears) > arch.LinearsPerLayer; linears = linears[arch.LinearsPerLayer:] {
		m.layers = append(m.layers, layer{qkv: linears[0], out: linears[1], up: linears[2], down: linears[3]})
	}
	m.head = linears[0]
}

// eachLinear streams the source's matrices, in the layout's order, through visit,
// which quantizes one and returns a spec that loads the result.
func (s *Source) eachLinear(ctx context.Context, dev device.Device, profile quant.Profile, calibration Calibration,
	visit func(arch.Linear, device.LinearSpec) (device.LinearSpec, error),
) error {
	convert := func(l arch.Linear, input *hostTensor) (device.LinearSpec, error) {
		if err := ctx.Err(); err != nil {
			return device.LinearSpec{}, err
		}
		defer s.weights.Evict()
		spec, err := s.weights.Linear(l)
		if err == nil {
			if spec.Profile = l.Profile(profile); input != nil {
				spec.Floats.InputRMS = input.columnRMS(spec.Norm)
			}
			spec, err = visit(l, spec)
		}
		if err != nil {
			return spec, fmt.Errorf("the weights of %s: %w", l.Name, err)
		}
		return spec, nil
	}
	if len(calibration) > 0 {
		return s.calibrate(dev, calibration, convert)
	}
	for _, l := range s.Config.Layout().Linears {
		if _, err := convert(l, nil); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) allocateActivations(c Config, newTensor func(device.Extent, int) (device.Tensor, error)) (err error) {
	tensor := func(extent device.Extent, width int) (t device.Tensor) {
		if err == nil {
			t, err = newTensor(extent, width)
		}
		return t
	}
	rows := func(extent device.Extent) activations {
		return activations{tensor(extent, c.Hidden), tensor(extent, c.Heads*c.HeadDim), tensor(extent, c.Intermediate)}
	}
	m.perToken, m.perOutput = rows(device.PerToken), rows(device.PerOutput)
	m.qkv = tensor(device.PerToken, (c.Heads+2*c.KVHeads)*c.HeadDim)
	m.Head = tensor(device.PerOutput, cmp.Or(c.Labels, c.Vocabulary))
	return err
}
