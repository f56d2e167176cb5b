package conformance

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

// constraint is what a held step is told of an output. The zero value is no mask.
type constraint struct {
	// allowed has an element for each token of the vocabulary.
	allowed  []bool
	unbiased bool
}

func allowing(vocabulary int, allows func(token int) bool) constraint {
	c := constraint{allowed: make([]bool, vocabulary)}
	for token := range c.allowed {
		c.allowed[token] = allows(token)
	}
	return c
}

// resume fills the masks of a held step and lets it sample. Equal neighbours share a mask.
func (r *rig) resume(draws []draw) {
	r.try("Resume", func() error {
		masks, maskings, used := r.runner.Masks(), make([]device.Masking, len(draws)), int32(0)
		for i, d := range draws {
			if d.allowed == nil {
				continue
			}
			if i == 0 || !slices.Equal(d.allowed, draws[i-1].allowed) {
				used++
				words := masks.At(used)
				// The bits past the vocabulary stay set.
				copy(words, slices.Repeat([]uint32{math.MaxUint32}, len(words)))
				for token, allowed := range d.allowed {
					if !allowed {
						words[token/32] &^= 1 << (token % 32)
					}
				}
			}
			maskings[i] = device.Masking{Mask: used, Unbiased: d.unbiased}
		}
		defer clear(maskings)
		return r.runner.Resume(maskings)
	})
	r.endStep()
}

// mixedMasks has seven kinds of mask, so that they meet every setting of a list in turn.
func mixedMasks(i int, logits []float32, source random) constraint {
	count := len(logits)
	one, few := source.IntN(count), likeliest(logits, min(3, count-1))
	kinds := []func(token int) bool{
		func(token int) bool { return token == one || source.IntN(2) == 0 },
		func(token int) bool { return token == one || source.IntN(count) < 12 },
		nil,
		func(token int) bool { return !slices.Contains(few, int32(token)) },
		func(token int) bool { return token == one },
		func(token int) bool { return token == count-1 || token%32 == 31 || token%64 == 0 },
		func(int) bool { return true },
	}
	if kind := kinds[i%len(kinds)]; kind != nil {
		return allowing(count, kind)
	}
	return constraint{}
}

// unlikelyMasks allow only tokens whose probabilities in the whole row are 0 in any precision.
func unlikelyMasks(i int, logits []float32, source random) constraint {
	c := allowing(len(logits), func(token int) bool { return token == 1 || source.IntN(8) == 0 })
	for token, allowed := range c.allowed {
		if allowed {
			logits[token] -= []float32{120, 1000}[i%2]
		}
	}
	return c
}

// fillBanned bans the tokens that bannedMasks allows, and favours one that it forbids.
func fillBanned(i int, logits []float32, output *device.Output, source random) {
	cycleSettings(cutSettings[:5])(i, logits, output, source)
	output.Params.Bias = []sampler.TokenBias{{Token: 2, Bias: infinity}, {Token: 33, Bias: -infinity}, {Token: 64, Bias: -infinity}, {Token: 69, Bias: -infinity}}
}

func bannedMasks(i int, logits []float32, _ random) constraint {
	c := allowing(len(logits), func(token int) bool { return token == 33 || token == 64 || token == 69 })
	c.unbiased = i%3 > 0
	return c
}

// checkFullMasks samples the same step without masks and with masks that allow every token.
func checkFullMasks(dev device.Device) error {
	c, s := mixedSettings(), &script{alphabet: 1}
	c.write(s)
	return withRig(dev, s, noAttention, func(r *rig) error {
		tensor, step := r.tensor(device.PerOutput, c.width), s.steps[0]
		if err := r.prepare(func(ops device.Ops) { ops.Sample(tensor, c.vocabulary) }); err != nil {
			return err
		}
		logits, draws := c.inputs(s, step, 0, newRandom(1))
		want := r.sample(tensor, logits, &step.batch, nil)
		for i := range draws {
			draws[i].constraint = allowing(c.vocabulary, func(int) bool { return true })
		}
		step.batch.Held = true
		if got := r.sample(tensor, logits, &step.batch, draws); !reflect.DeepEqual(got, want) {
			return fmt.Errorf("got %v, and without masks %v", got, want)
		}
		return nil
	})
}

func (c sampleCase) masked() sampleCase {
	c.name, c.mask = "masks/"+c.name, mixedMasks
	return c
}

// maskCases run cases of plain sampling under masks too, and add those that only masks have.
func maskCases(plain []sampleCase) (cases []sampleCase) {
	repeated := []string{
		"one-token", "cuts", "extreme-draws", "ties", "biases", "penalties", "given-tokens", "not-finite", "131072-logits",
		"xtc-and-top-n-sigma", "xtc-protects", "dry-wide-vocabulary",
	}
	for _, c := range plain {
		if slices.Contains(repeated, c.name) {
			cases = append(cases, c.masked())
		}
	}
	settings := slices.Concat(cutSettings, rolePlayCuts)
	return append(cases,
		sampleCase{name: "masks/unlikely", vocabulary: 97, width: 100, write: outputSteps(len(settings)), fill: cycleSettings(settings), mask: unlikelyMasks},
		sampleCase{name: "masks/banned", vocabulary: 70, width: 70, write: outputSteps(15), fill: fillBanned, mask: bannedMasks},
		// Half of these are more than a GPU's block can list.
		sampleCase{name: "masks/8225-logits", vocabulary: 8225, width: 8225, write: outputSteps(12, 1, 2), fill: cycleSettings(cutSettings[:5]), mask: mixedMasks},
	)
}
