package conformance

import (
	"math"

	"bora/internal/device"
)

// irregularScript has prefills, decoding, and steps with no, one and many outputs per row.
func irregularScript(alphabet int) *script {
	s := &script{alphabet: alphabet}
	q := newSequences(3, 1)
	s.step(group{{q[0], 37, 0}})
	s.step(group{{q[1], 21, everyOtherRow}}, group{{q[0], 30, 3}}, group{{q[2], 1, 1}})
	s.step(apart(1, q...)...)
	s.step(together(1, s.candidates(q[0], 5)...))
	s.step(group{{q[1], 1, 8}})
	return s
}

// embedding is the reference for Embed.
type embedding struct {
	width int
	// positions may be nil.
	tokens, positions []float32
}

func (e embedding) row(token int32, position int) []expected {
	want := make([]expected, e.width)
	add := func(values []float32) {
		for i, value := range values {
			// A table may be held as float16, and the sum is rounded once more.
			want[i].value += float64(value)
			want[i] = want[i].widened(math.Abs(float64(value))*(halfRounding+2*singleRounding) + halfUnderflow)
		}
	}
	add(rowOf(e.tokens, e.width, int(token)))
	if e.positions != nil {
		add(rowOf(e.positions, e.width, position))
	}
	return want
}

func (e embedding) verify(got []float32, s *script, step *step) error {
	return compareRows(got, e.width, func(row int) []expected {
		history := step.histories[row]
		position := len(history) - 1
		return e.row(s.tokens[history[position]], position)
	})
}

func checkEmbed(dev device.Device, width int, withPositions bool) error {
	s, source := irregularScript(23), newRandom(width)
	tokens := source.mixedFloats(s.alphabet, width, 1)
	positions := source.mixedFloats(s.context, width, 0.5)
	want := embedding{width: width, tokens: tokens.Float32s()}
	return withRig(dev, s, noAttention, func(r *rig) error {
		dst, tokenTable := r.tensor(device.PerToken, width), r.table(tokens)
		var positionTable device.Table
		if withPositions {
			positionTable, want.positions = r.table(positions), positions.Float32s()
		}
		if err := r.prepare(func(ops device.Ops) { ops.Embed(dst, tokenTable, positionTable) }); err != nil {
			return err
		}
		return r.eachStep(s, func(step *step) error {
			rows := step.rows(device.PerToken)
			r.spoil(dst, rows)
			r.run(&step.batch)
			return want.verify(r.read(dst, rows), s, step)
		})
	})
}

func verifyGather(got, src []float32, width int, step *step) error {
	return compareRows(got, width, func(row int) []expected {
		return exactly(rowOf(src, width, int(step.batch.Outputs[row].Row)))
	})
}

func checkGather(dev device.Device) error {
	const width = 323
	s, source := irregularScript(1), newRandom(width)
	return withRig(dev, s, noAttention, func(r *rig) error {
		src, dst := r.tensor(device.PerToken, width), r.tensor(device.PerOutput, width)
		if err := r.prepare(func(ops device.Ops) { ops.Gather(dst, src) }); err != nil {
			return err
		}
		return r.eachStep(s, func(step *step) error {
			values, outputs := source.normal(step.rows(device.PerToken)*width, 1), step.rows(device.PerOutput)
			r.write(src, values)
			r.spoil(dst, outputs)
			// Read has to wait for the step by itself.
			r.submit(&step.batch)
			got := r.read(dst, outputs)
			r.wait()
			return verifyGather(got, values, width, step)
		})
	})
}
