package conformance

import (
	"fmt"
	"math"
	"slices"
	"time"

	"bora/internal/device"
	"bora/sampler"
)

// Workload is one operation at one size, to be timed.
type Workload struct {
	Name string
	Rows int
	// Bytes is the least that it must move through device memory, and Operations
	// counts its multiplications and additions.
	Bytes, Operations float64

	script    *script
	attention device.Attention
	// masked holds the timed step, and gives each output a mask of its own.
	masked bool
	// load returns the operations that make the input anew, since the timed one
	// may overwrite it, and the timed one. They run once for each layer.
	load func(*rig) (refill func(device.Ops), operation func(ops device.Ops, layer int))
}

// Time returns what the operation adds to the last step of the workload's script.
// Only steps can be timed through device.Runner, so it takes the difference
// between a forward pass with the operation and one without.
func (w Workload) Time(dev device.Device) (time.Duration, error) {
	var with, without time.Duration
	for _, elapsed := range []*time.Duration{&with, &without} {
		if err := withRig(dev, w.script, w.attention, func(r *rig) error {
			refill, operation := w.load(r)
			if err := r.prepare(func(ops device.Ops) {
				for layer := range w.attention.Layers {
					refill(ops)
					if elapsed == &with {
						operation(ops, layer)
					}
				}
			}); err != nil {
				return err
			}
			for _, step := range w.script.steps {
				r.submit(&step.batch)
				r.wait()
			}
			*elapsed = r.fastest(&w.script.steps[len(w.script.steps)-1].batch, w.masked && elapsed == &with)
			return nil
		}); err != nil {
			return 0, err
		}
	}
	return (with - without) / time.Duration(w.attention.Layers), nil
}

// fastest repeats a step, at least twice and for about a tenth of a second.
func (r *rig) fastest(batch *device.Batch, masked bool) time.Duration {
	placed, best := r.place(batch), time.Duration(math.MaxInt64)
	placed.Held = masked
	var maskings []device.Masking
	for runs, began := 0, time.Now(); r.err == nil && (runs < 2 || time.Since(began) < 100*time.Millisecond); runs++ {
		start := time.Now()
		r.try("Submit", func() error { return r.runner.Submit(placed) })
		if masked {
			r.try("Resume", func() error {
				// Only the first run pays for filling them. They allow every other token.
				for masks, mask := r.runner.Masks(), int32(len(maskings)+1); int(mask) <= len(placed.Outputs); mask++ {
					copy(masks.At(mask), slices.Repeat([]uint32{0x55555555}, device.MaskWords(masks.Vocabulary)))
					maskings = append(maskings, device.Masking{Mask: mask})
				}
				return r.runner.Resume(maskings)
			})
		}
		r.try("Wait", func() error { _, err := r.runner.Wait(); return err })
		best = min(best, time.Since(start))
	}
	return best
}

// workloadTokens is the number of distinct input rows in a workload.
const workloadTokens = 61

func attentionWorkload(name string, shape device.Attention, s *script) Workload {
	shape.Scale, shape.RopeFrequencies = float32(1/math.Sqrt(float64(shape.HeadDim))), ropeFrequencies(shape.HeadDim, 1e6, 1)
	last := s.steps[len(s.steps)-1]
	w := Workload{Name: name, Rows: len(last.histories), script: s, attention: shape}
	distinctKeys := map[int32]bool{}
	for _, history := range last.histories {
		w.Operations += float64(4 * len(history) * shape.Heads * shape.HeadDim)
		for _, row := range history {
			distinctKeys[row] = true
		}
	}
	const singleBytes = 4
	w.Bytes = float64(int64(len(distinctKeys))*shape.Layer(0).PageBytes()/device.PageTokens) +
		float64(w.Rows*(qkvWidth(shape)+shape.Heads*shape.HeadDim)*singleBytes)
	w.load = func(r *rig) (func(device.Ops), func(device.Ops, int)) {
		table := r.table(device.Floats{Cols: qkvWidth(shape), Parts: []device.Part{{Rows: workloadTokens, Amplitude: 2}}})
		qkv, dst := r.tensor(device.PerToken, qkvWidth(shape)), r.tensor(device.PerToken, shape.Heads*shape.HeadDim)
		return func(ops device.Ops) { ops.Embed(qkv, table, nil) },
			func(ops device.Ops, layer int) { ops.Attend(dst, qkv, layer) }
	}
	return w
}

// PrefillWorkload is one layer's attention over a prompt. The shape's scale and
// rotation are not read; more layers keep each one's pages out of the caches.
func PrefillWorkload(shape device.Attention, promptTokens int) Workload {
	s := &script{alphabet: workloadTokens}
	chunks(promptTokens)(s)
	return attentionWorkload("attend/prefill", shape, s)
}

// DecodeWorkload is one layer's attention for requests of 8 candidates, each 32
// tokens into its reply.
func DecodeWorkload(shape device.Attention, requests, promptTokens int) Workload {
	const candidates, replyTokens = 8, 32
	s := &script{alphabet: workloadTokens}
	var decoding []group
	for _, prompt := range newSequences(requests, 0) {
		s.step(together(promptTokens, prompt))
		family := s.candidates(prompt, candidates)
		s.step(together(replyTokens-1, family...))
		decoding = append(decoding, together(1, family...))
	}
	s.step(decoding...)
	return attentionWorkload(fmt.Sprintf("attend/decode-%dx%d", requests, candidates), shape, s)
}

// Masked is a SampleWorkload with a mask for each row. Its time includes their upload.
func (w Workload) Masked() Workload {
	w.masked = true
	return w
}

// SampleWorkload samples rows of normally distributed logits.
func SampleWorkload(name string, params sampler.Params, rows, vocabulary int) Workload {
	const distinctRows = 8
	s, source := &script{alphabet: distinctRows}, newRandom(rows)
	outputs := s.step(apart(1, newSequences(rows, 0)...)...).batch.Outputs
	for i := range outputs {
		outputs[i].Params, outputs[i].Uniform = &params, source.Float32()
	}
	return Workload{
		Name: "sample/" + name, Rows: rows, Bytes: float64(rows * vocabulary * 4), script: s, attention: noAttention,
		load: func(r *rig) (func(device.Ops), func(device.Ops, int)) {
			table := r.table(floatsOf(source.normal(distinctRows*vocabulary, 2.5), vocabulary, device.F16))
			embedded, logits := r.tensor(device.PerToken, vocabulary), r.tensor(device.PerOutput, vocabulary)
			refill := func(ops device.Ops) {
				ops.Embed(embedded, table, nil)
				ops.Gather(logits, embedded)
			}
			return refill, func(ops device.Ops, _ int) { ops.Sample(logits, vocabulary) }
		},
	}
}
