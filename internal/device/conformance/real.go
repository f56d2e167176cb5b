package conformance

import (
	"fmt"

	"bora/internal/device"
	"bora/quant"
)

// MistralLayers returns the distinct linear layers of Mistral Small 24B and
// Mistral Nemo 12B under a profile. The output head is never q4.
func MistralLayers(profile quant.Profile) []Layer {
	const hidden, attended, vocabulary = 5120, 4096, 131072
	layers := []Layer{
		{Name: "qkv", Rows: attended + 2*1024, Cols: hidden, Norm: RMSNorm},
		{Name: "out", Rows: hidden, Cols: attended, Accumulate: true},
		{Name: "gate-up-24b", Rows: 2 * 32768, Cols: hidden, Norm: RMSNorm, Activation: device.SwiGLU},
		{Name: "down-24b", Rows: hidden, Cols: 32768, Accumulate: true},
		{Name: "gate-up-12b", Rows: 2 * 14336, Cols: hidden, Norm: RMSNorm, Activation: device.SwiGLU},
		{Name: "down-12b", Rows: hidden, Cols: 14336, Accumulate: true},
	}
	if profile != quant.Q4 {
		layers = append(layers, Layer{Name: "head", Rows: vocabulary, Cols: hidden, Norm: RMSNorm, Extent: device.PerOutput})
	}
	for i := range layers {
		layers[i].Profile, layers[i].RotationBlock = profile, 256
		layers[i].Narrow = layers[i].Activation == device.SwiGLU && profile != quant.None
	}
	return layers
}

// RealShapes checks everything but the products at Mistral's sizes, which is
// work for a card. For the products, see MistralLayers.
func RealShapes() []Check {
	mistral := func(name string, window int, extent device.Extent, write func(*script)) Check {
		return attentionCase{
			name: "mistral/" + name, heads: 32, kvHeads: 8, headDim: 128, highestFrequency: 1,
			window: window, extent: extent, write: write,
		}.check()
	}
	manyOutputs := sampleCase{
		name: "mistral/64-outputs", vocabulary: 131072, width: 131072, alphabet: 131072,
		write: bestOf(32, 1024, 1), fill: cycleSettings(append(cutSettings[:9:9], penaltySettings...)),
	}
	checks := []Check{
		{"embed/mistral", func(dev device.Device) error { return checkEmbed(dev, 5120, false) }},
		mistral("prefill", 0, device.PerToken, chunks(2048, 150, 1)),
		mistral("lone-request", 0, device.PerToken, bestOf(8, 1024, 3)),
		mistral("serving", 0, device.PerToken, serving(12, 8, 1021)),
		mistral("window", 4096, device.PerOutput, longContext(4500, 1200)),
		attentionCase{
			name: "mistral/70000-tokens", heads: 4, kvHeads: 1, headDim: 128, highestFrequency: 1,
			extent: device.PerOutput, write: longContext(70000, 2048),
		}.check(),
		manyOutputs.check(),
		manyOutputs.masked().check(),
	}
	for _, profile := range profiles {
		checks = append(checks, Check{fmt.Sprintf("quantize/%s/mistral", profile), func(dev device.Device) error {
			source := newRandom(0)
			if err := checkQuantize(dev, source.mixedFloats(1030, 5120, 0.02), profile); err != nil {
				return err
			}
			return checkQuantize(dev, source.mixedFloats(36, 32768, 0.02), profile)
		}})
	}
	return append(checks, mistralAdapterChecks()...)
}

// serving admits a request in each step, beside the candidates of those before it.
func serving(requests, candidates, promptTokens int) func(*script) {
	return func(s *script) {
		var decoding []group
		for i, prompt := range newSequences(requests, 0) {
			s.step(append(decoding, together(promptTokens+i, prompt))...)
			decoding = append(decoding, together(1, s.candidates(prompt, candidates)...))
		}
		s.step(decoding...)
	}
}
