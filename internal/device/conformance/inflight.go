package conformance

import (
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

// checkStepsInFlight generates with the next step always submitted before the last
// is waited for. The model is a table of each token's logits, so the reference
// knows every token beforehand, and penalties show whether the pages learnt them too.
// If masked, two steps in three are held.
func checkStepsInFlight(dev device.Device, viaHost, masked bool) error {
	const vocabulary = 48
	source := newRandom(vocabulary)
	table := floatsOf(source.between(vocabulary*vocabulary, -2, 2), vocabulary, device.F16)
	s := generationScript(table.Float32s(), vocabulary, masked, source)
	s.viaHost = viaHost
	return withRig(dev, s, noAttention, func(r *rig) error {
		embedded, logits := r.tensor(device.PerToken, vocabulary), r.tensor(device.PerOutput, vocabulary)
		loaded := r.table(table)
		if err := r.prepare(func(ops device.Ops) {
			ops.Embed(embedded, loaded, nil)
			ops.Gather(logits, embedded)
			ops.Sample(logits, vocabulary)
		}); err != nil {
			return err
		}
		return r.eachStepOverlapped(s, func(step *step, samples []device.Sample) error {
			return verifySamples(samples, step.draws, step.batch.Outputs)
		})
	})
}

// generationScript decodes a changing number of sequences in a changing order.
// One that was in the previous step names its token with device.Sampled.
func generationScript(table []float32, vocabulary int, masked bool, source random) *script {
	s := &script{alphabet: vocabulary}
	settings := []setting{penaltySettings[0], penaltySettings[1], cutSettings[0]}
	// finish draws the outputs of a step, which belong to these sequences.
	finish := func(step *step, sequences []*sequence) {
		step.batch.Held = masked && len(s.steps)%3 > 0
		for i, sequence := range sequences {
			output, tokens := &step.batch.Outputs[i], s.tokensOf(step.history(device.PerOutput, i))
			output.Params, output.TopLogprobs = settings[source.IntN(len(settings))].params(), int32(i%3)
			logits, limit := rowOf(table, vocabulary, int(tokens[len(tokens)-1])), constraint{}
			if step.batch.Held {
				limit = mixedMasks(len(s.steps)+i, logits, source)
			}
			d := newDraw(logits, limit, *output, tokens)
			output.Uniform = d.sharpUniform(source)
			sequence.next = new(sampler.Choose(d.strict, output.Uniform))
			step.draws = append(step.draws, d)
		}
	}
	prompt := &sequence{}
	first := s.step(group{{prompt, 29, 9}})
	all := s.candidates(prompt, 9)
	finish(first, all)
	previous := slices.Clone(all)
	for _, size := range []int{9, 8, 8, 3, 8, 1, 1, 9, 5, 5, 9, 2} {
		source.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		running := slices.Clone(all[:size])
		groups := []group{together(1, running...)}
		if size == 5 {
			groups = append(groups, group{{&sequence{}, 70, 0}})
		}
		step := s.step(groups...)
		for row, sequence := range running {
			if output := slices.Index(previous, sequence); output >= 0 {
				step.batch.Tokens[row] = device.Sampled(int32(output))
			}
		}
		finish(step, running)
		previous = running
	}
	return s
}
