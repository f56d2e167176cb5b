package conformance

import (
	"math"
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

// setting edits neutral parameters.
type setting func(*sampler.Params)

func (s setting) params() *sampler.Params {
	params := sampler.Neutral()
	s(&params)
	return &params
}

var cutSettings = []setting{
	func(*sampler.Params) {},
	func(p *sampler.Params) { p.Temperature, p.TopP, p.TopK = 0.9, 0.95, 80 },
	func(p *sampler.Params) { p.Temperature = 0 },
	func(p *sampler.Params) { p.TopK = 5 },
	func(p *sampler.Params) { p.TopP = 0.7 },
	func(p *sampler.Params) { p.MinP = 0.05 },
	func(p *sampler.Params) { p.Temperature, p.TopK = 5, -1 },
	func(p *sampler.Params) { p.Temperature, p.TopP = 3, 0.99 },
	func(p *sampler.Params) { p.Temperature, p.TopK, p.TopP, p.MinP = 2, 300, 0.9, 0.02 },
	func(p *sampler.Params) { p.TopK = 9999999 },
	func(p *sampler.Params) { p.TopK = 1 },
	func(p *sampler.Params) { p.Temperature = 1e-4 },
	func(p *sampler.Params) { p.Temperature = 1e-40 },
	func(p *sampler.Params) { p.TopP = 1e-4 },
	func(p *sampler.Params) { p.MinP = 1 },
	func(p *sampler.Params) { p.Temperature, p.TopK = 4, 2000 },
	func(p *sampler.Params) { p.Temperature, p.TopK, p.TopP = 2, 3, 0.6 },
}

var penaltySettings = []setting{
	func(p *sampler.Params) { p.PresencePenalty, p.FrequencyPenalty = 0.5, 0.25 },
	func(p *sampler.Params) { p.RepetitionPenalty = 1.3 },
	func(p *sampler.Params) { p.FrequencyPenalty, p.TopK = -0.3, 12 },
	func(p *sampler.Params) { p.PresencePenalty, p.Temperature = 2, 0 },
	func(p *sampler.Params) {
		p.RepetitionPenalty, p.PresencePenalty, p.FrequencyPenalty, p.Temperature, p.TopP = 0.8, 0.7, 0.1, 1.5, 0.9
		p.Bias = []sampler.TokenBias{{Token: 3, Bias: 2.5}, {Token: 0, Bias: -3}, {Token: 7, Bias: -infinity}}
	},
}

// sampleCase runs a script through Sample alone.
type sampleCase struct {
	name              string
	vocabulary, width int
	// alphabet is the number of token ids in the histories; 1 if left out.
	alphabet int
	write    func(*script)
	// fill sets the logits, which arrive random, and the parameters of output
	// number i, counted over all steps.
	fill func(i int, logits []float32, output *device.Output, source random)
	// uniforms, if any, are used in turn instead of draws at the edges of intervals.
	// Without them, XTC's probability must be 0 or 1.
	uniforms []float32
	// mask, unless nil, has the steps held. It follows fill, and may change the logits.
	mask func(i int, logits []float32, source random) constraint
}

// outputSteps has steps with these numbers of outputs, up to three on a row.
func outputSteps(counts ...int) func(*script) {
	return func(s *script) {
		for _, count := range counts {
			groups := []group{{{&sequence{}, 2, 0}}}
			for ; count > 0; count -= 3 {
				groups = append(groups, group{{&sequence{}, 1, min(count, 3)}})
			}
			s.step(groups...)
		}
	}
}

func cycleSettings(settings []setting) func(int, []float32, *device.Output, random) {
	return func(i int, _ []float32, output *device.Output, _ random) {
		output.Params = settings[i%len(settings)].params()
		output.TopLogprobs = []int32{0, 5, device.MaxTopLogprobs, 1}[i%4]
	}
}

// mixedSettings has every sampler once.
func mixedSettings() sampleCase {
	settings := slices.Concat(cutSettings, penaltySettings, rolePlayCuts[:3], drySettings[:2])
	return sampleCase{name: "mixed-settings", vocabulary: 1002, width: 1064, write: outputSteps(len(settings)), fill: cycleSettings(settings)}
}

func sampleChecks() []Check {
	cases := append([]sampleCase{
		{name: "temperature-before-top-p", vocabulary: 3, width: 3, write: outputSteps(4), uniforms: []float32{0, 0.5, 0.7, 0.99},
			fill: func(_ int, logits []float32, output *device.Output, _ random) {
				copy(logits, []float32{float32(math.Log(0.5)), float32(math.Log(0.3)), float32(math.Log(0.2))})
				output.Params.Temperature, output.Params.TopP = 0.5, 0.6
			}},
		{name: "one-token", vocabulary: 1, width: 2, write: outputSteps(2), fill: func(int, []float32, *device.Output, random) {}},
		{name: "cuts", vocabulary: 2501, width: 2501, write: outputSteps(1, 0, 35, 8), fill: cycleSettings(cutSettings)},
		{name: "extreme-draws", vocabulary: 300, width: 320, write: outputSteps(2 * len(cutSettings)),
			uniforms: []float32{0, largestUniform}, fill: cycleSettings(cutSettings)},
		{name: "ties", vocabulary: 777, width: 784, write: outputSteps(2 * len(cutSettings)), fill: fillTies},
		{name: "shifted-logits", vocabulary: 300, width: 300, write: outputSteps(len(cutSettings)), fill: fillShifted},
		{name: "biases", vocabulary: 1500, width: 1536, write: outputSteps(8, 4), fill: fillBiases},
		// The histories also hold ids past the vocabulary, as a prompt of token ids may.
		{name: "penalties", vocabulary: 60, width: 64, alphabet: 64, write: penaltyHistories, fill: cycleSettings(penaltySettings)},
		// Only this penalty sees the prompt, which is what a copied page mostly holds.
		{name: "repetition", vocabulary: 60, width: 64, alphabet: 64, write: penaltyHistories, fill: cycleSettings(penaltySettings[1:2])},
		{name: "given-tokens", vocabulary: 500, width: 520, write: outputSteps(14, 3), fill: fillGiven},
		{name: "not-finite", vocabulary: 333, width: 340, write: outputSteps(45), fill: fillNotFinite},
		largeVocabulary(5),
	}, rolePlayCases()...)
	checks := []Check{{"sample/masks/all-ones", checkFullMasks}}
	for _, c := range append(cases, maskCases(cases)...) {
		checks = append(checks, c.check())
	}
	return checks
}

func largeVocabulary(outputs int) sampleCase {
	return sampleCase{name: "131072-logits", vocabulary: 131072, width: 131072, write: outputSteps(outputs), fill: cycleSettings(cutSettings)}
}

// fillGiven mixes draws with given tokens, on which settings have no effect. One is past the vocabulary.
func fillGiven(i int, logits []float32, output *device.Output, source random) {
	cycleSettings(penaltySettings)(i, logits, output, source)
	if i%3 > 0 {
		output.Want, output.Token = device.WantLogprob, []int32{0, 3, 499, 500, 77}[i%5]
	}
}

// fillTies leaves a few distinct logits, both zeros among them, or only one.
func fillTies(i int, logits []float32, output *device.Output, source random) {
	cycleSettings(cutSettings)(i, logits, output, source)
	for token, logit := range logits {
		logits[token] = min(float32(math.Round(float64(logit)/2)), float32(i%3))
		if i%7 == 6 {
			logits[token] = -1.5
		}
	}
}

// fillShifted moves the logits to where a bare exponential overflows or vanishes.
func fillShifted(i int, logits []float32, output *device.Output, source random) {
	output.Params = cutSettings[i].params()
	for token := range logits {
		logits[token] += []float32{120, -120}[i%2]
		if source.IntN(10) == 0 {
			logits[token] = -infinity
		}
	}
}

// fillBiases bans the likeliest token, and adds none, a few or the most other biases.
func fillBiases(i int, logits []float32, output *device.Output, source random) {
	cycleSettings(cutSettings[:5])(i, logits, output, source)
	best := likeliest(logits, 1)[0]
	biases := []sampler.TokenBias{{Token: best, Bias: -infinity}}
	for _, token := range source.Perm(len(logits)) {
		if len(biases) < []int{1, 9, device.MaxBiases}[i%3] && int32(token) != best {
			biases = append(biases, sampler.TokenBias{Token: int32(token), Bias: float32(source.NormFloat64() * 4)})
		}
	}
	output.Params.Bias = biases
}

// fillNotFinite puts rows with no distribution between ordinary ones, which must not suffer.
func fillNotFinite(i int, logits []float32, output *device.Output, source random) {
	cycleSettings(cutSettings[:9])(i, logits, output, source)
	switch i % 5 {
	case 0:
		copy(logits, filled(len(logits), nan))
	case 1:
		logits[source.IntN(len(logits))] = nan
	case 2:
		logits[source.IntN(len(logits))] = infinity
	case 3:
		copy(logits, filled(len(logits), -infinity))
	}
}

// penaltyHistories spreads replies over shared, copied and own pages, and has
// outputs in the middle of a span, whose later rows are not yet their history.
func penaltyHistories(s *script) {
	prompts := newSequences(2, 5)
	s.step(group{{prompts[0], 21, 5}}, group{{prompts[1], 16, 2}})
	a, b := s.candidates(prompts[0], 3), s.candidates(prompts[1], 2)
	s.step(together(1, a...), together(1, b...))
	s.step(group{{a[0], 20, everyOtherRow}, {a[1], 12, 5}}, together(1, b[1]))
	// These share pages that hold reply tokens.
	late := s.candidates(a[0], 3)
	for _, sequence := range late {
		sequence.promptTokens = 21
	}
	s.step(together(1, late...), together(1, b...))
	s.step(group{{b[0], 300, 5}})
}

func (c sampleCase) check() Check {
	return Check{"sample/" + c.name, c.run}
}

// inputs completes a step's outputs, and returns their logits and draws. first is
// the number of outputs in earlier steps.
func (c sampleCase) inputs(s *script, step *step, first int, source random) (logits []float32, draws []draw) {
	for i := range step.batch.Outputs {
		output, row := &step.batch.Outputs[i], source.normal(c.vocabulary, 2.5)
		output.Params = cutSettings[0].params()
		c.fill(first+i, row, output, source)
		if c.uniforms != nil {
			output.Uniform = c.uniforms[i%len(c.uniforms)]
		}
		var limit constraint
		if c.mask != nil {
			limit = c.mask(first+i, row, source)
		}
		d := newDraw(row, limit, *output, s.tokensOf(step.history(device.PerOutput, i)))
		if c.uniforms == nil {
			output.Uniform = d.sharpUniform(source)
		}
		draws = append(draws, d)
		// Columns past the vocabulary would win, or spoil a sum, if they were read.
		logits = append(append(logits, row...), cycled([]float32{1000, nan}, c.width-c.vocabulary)...)
	}
	return logits, draws
}

func (c sampleCase) run(dev device.Device) error {
	s, source := &script{alphabet: max(c.alphabet, 1)}, newRandom(c.vocabulary)
	c.write(s)
	return withRig(dev, s, noAttention, func(r *rig) error {
		tensor := r.tensor(device.PerOutput, c.width)
		if err := r.prepare(func(ops device.Ops) { ops.Sample(tensor, c.vocabulary) }); err != nil {
			return err
		}
		outputs := 0
		return r.eachStep(s, func(step *step) error {
			logits, draws := c.inputs(s, step, outputs, source)
			outputs += len(draws)
			step.batch.Held = c.mask != nil
			return verifySamples(r.sample(tensor, logits, &step.batch, draws), draws, step.batch.Outputs)
		})
	})
}

// sample runs a step on these logits. If it is held, the draws have its masks.
func (r *rig) sample(tensor device.Tensor, logits []float32, batch *device.Batch, draws []draw) []device.Sample {
	r.write(tensor, logits)
	if r.submit(batch); batch.Held {
		r.resume(draws)
	}
	return r.wait()
}
