package conformance

import (
	"cmp"
	"fmt"

	"bora/internal/device"
	"bora/quant"
)

const (
	toyHidden     = 128
	toyMLP        = 192
	toyVocabulary = 100
)

var toyAttention = device.Attention{
	Layers: 1, Heads: 2, KVHeads: 1, HeadDim: 64, Scale: 0.125, RopeFrequencies: ropeFrequencies(64, 1e4, 1),
}

// toyModel is a one-layer transformer. Each operation keeps its input and result,
// so that each is checked against what the device really gave it, and no error
// has to be followed through the layers. What it adds to the checks of single
// operations is their order, and the workspace that they share.
type toyModel struct {
	rig    *rig
	script *script

	embedding                    embedding
	attention                    attentionReference
	qkv, out, gateUp, down, head *linearReference

	embedded, qkvKept, attended, residual, gated device.Tensor
	mlp, gathered, logitsKept                    device.Tensor
}

// withToyModel calls use with the model prepared for a script, whose outputs it completes.
func withToyModel(dev device.Device, s *script, profile quant.Profile, kv device.KVPrecision, use func(*toyModel) error) error {
	source := newRandom(toyHidden)
	settings := []setting{cutSettings[1], penaltySettings[0], cutSettings[2]}
	for _, step := range s.steps {
		for i := range step.batch.Outputs {
			output := &step.batch.Outputs[i]
			output.Params, output.Uniform, output.TopLogprobs = settings[i%len(settings)].params(), source.Float32(), 2
		}
	}
	attention := toyAttention
	attention.KV = kv
	return withRig(dev, s, attention, func(r *rig) error {
		m := &toyModel{rig: r, script: s, attention: attentionReference{shape: attention}}
		if err := m.load(profile); err != nil {
			return err
		}
		return use(m)
	})
}

func (m *toyModel) load(profile quant.Profile) error {
	r, source := m.rig, newRandom(toyVocabulary)
	linear := func(rows, cols int, spec device.LinearSpec) (device.Linear, *linearReference) {
		spec.Stored = source.matrix(profile, rows, cols, 64)
		return r.linear(spec), newLinearReference(spec, weightPeriod)
	}
	norm, attendedWidth := source.norm(RMSNorm, toyHidden), toyAttention.Heads*toyAttention.HeadDim
	var qkv, out, gateUp, down, head device.Linear
	qkv, m.qkv = linear(qkvWidth(toyAttention), toyHidden, device.LinearSpec{Norm: norm})
	out, m.out = linear(toyHidden, attendedWidth, device.LinearSpec{Accumulate: true})
	gateUp, m.gateUp = linear(2*toyMLP, toyHidden, device.LinearSpec{Norm: norm, Activation: device.SwiGLU})
	down, m.down = linear(toyHidden, toyMLP, device.LinearSpec{})
	head, m.head = linear(toyVocabulary, toyHidden, device.LinearSpec{Norm: norm})
	tokens := source.mixedFloats(toyVocabulary, toyHidden, 1)
	table := r.table(tokens)
	m.embedding = embedding{width: toyHidden, tokens: tokens.Float32s()}

	perToken := func(width int) device.Tensor { return r.tensor(device.PerToken, width) }
	m.embedded, m.residual, m.mlp = perToken(toyHidden), perToken(toyHidden), perToken(toyHidden)
	m.qkvKept, m.attended, m.gated = perToken(qkvWidth(toyAttention)), perToken(attendedWidth), perToken(toyMLP)
	m.gathered, m.logitsKept = r.tensor(device.PerOutput, toyHidden), r.tensor(device.PerOutput, toyVocabulary)
	// Attend and Sample may overwrite their inputs, so those are computed twice.
	qkvUsed, logitsUsed := perToken(qkvWidth(toyAttention)), r.tensor(device.PerOutput, toyVocabulary)
	return r.prepare(func(ops device.Ops) {
		ops.Embed(m.embedded, table, nil)
		ops.Embed(m.residual, table, nil)
		ops.Apply(m.qkvKept, m.embedded, qkv)
		ops.Apply(qkvUsed, m.residual, qkv)
		ops.Attend(m.attended, qkvUsed, 0)
		ops.Apply(m.residual, m.attended, out)
		ops.Apply(m.gated, m.residual, gateUp)
		ops.Apply(m.mlp, m.gated, down)
		ops.Gather(m.gathered, m.mlp)
		ops.Apply(m.logitsKept, m.gathered, head)
		ops.Apply(logitsUsed, m.gathered, head)
		ops.Sample(logitsUsed, toyVocabulary)
	})
}

// verify waits for a submitted step and checks each of its operations.
func (m *toyModel) verify(step *step) error {
	r, rows, outputs := m.rig, step.rows(device.PerToken), step.rows(device.PerOutput)
	samples := r.wait()
	embedded, qkv, attended := r.read(m.embedded, rows), r.read(m.qkvKept, rows), r.read(m.attended, rows)
	residual, gated, mlp := r.read(m.residual, rows), r.read(m.gated, rows), r.read(m.mlp, rows)
	gathered, logits := r.read(m.gathered, outputs), r.read(m.logitsKept, outputs)
	var draws []draw
	for i, output := range step.batch.Outputs {
		draws = append(draws, newDraw(rowOf(logits, toyVocabulary, i), constraint{}, output, m.script.tokensOf(step.history(device.PerOutput, i))))
	}
	return cmp.Or(
		r.err,
		describe(m.embedding.verify(embedded, m.script, step), "embedding"),
		describe(m.qkv.verify(qkv, embedded, nil), "QKV product"),
		describe(m.attention.verify(attended, qkv, step, device.PerToken), "attention"),
		describe(m.out.verify(residual, attended, embedded), "output product"),
		describe(m.gateUp.verify(gated, residual, nil), "gate and up product"),
		describe(m.down.verify(mlp, gated, nil), "down product"),
		describe(verifyGather(gathered, mlp, toyHidden, step), "gather"),
		describe(m.head.verify(logits, gathered, nil), "head product"),
		describe(verifySamples(samples, draws, step.batch.Outputs), "sampling"),
	)
}

func forwardChecks() []Check {
	var checks []Check
	for _, profile := range profiles {
		checks = append(checks, Check{fmt.Sprintf("forward/%s", profile), func(dev device.Device) error {
			s := &script{alphabet: toyVocabulary}
			bestOf(4, largestDecodeStep+3, 3)(s)
			return withToyModel(dev, s, profile, device.KV16, func(m *toyModel) error {
				return m.rig.eachStep(s, func(step *step) error {
					m.rig.submit(&step.batch)
					return m.verify(step)
				})
			})
		}})
	}
	return checks
}

// checkTwoRunners keeps a step of each of two models in flight, and goes on with
// one after the other has closed.
func checkTwoRunners(dev device.Device) error {
	long, short := &script{alphabet: toyVocabulary}, &script{alphabet: toyVocabulary / 2}
	bestOf(3, 18, 3)(long)
	bestOf(2, 7, 2)(short)
	return withToyModel(dev, long, quant.S0, device.KV16, func(first *toyModel) error {
		if err := withToyModel(dev, short, quant.Q4, device.KVInt8, func(second *toyModel) error {
			for i, step := range short.steps {
				first.rig.submit(&long.steps[i].batch)
				second.rig.submit(&step.batch)
				if err := cmp.Or(describe(second.verify(step), "second runner"), describe(first.verify(long.steps[i]), "first runner")); err != nil {
					return describe(err, "step %d", i)
				}
			}
			return nil
		}); err != nil {
			return err
		}
		last := long.steps[len(short.steps)]
		first.rig.submit(&last.batch)
		return describe(first.verify(last), "after the second runner closed")
	})
}
