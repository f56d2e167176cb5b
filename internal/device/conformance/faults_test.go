package conformance_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
	_ "bora/kernels/cpu"
	"bora/quant"
)

// fault is a way in which a device is wrong. Each hook that is set alters what
// passes between the suite and a sound device.
type fault struct {
	name, caughtBy string
	// reported is part of the failure's message.
	reported string

	plan      func(*device.Plan)
	spec      func(*device.LinearSpec)
	batch     func(*device.Batch)
	ops       func(device.Ops) device.Ops
	read      func(values []float32)
	samples   func([]device.Sample)
	maskings  func([]device.Masking)
	masks     func(words []uint32)
	updates   func([]device.Update)
	transfer  func([]device.HostCopy)
	quantized func(*quant.Matrix, error) (*quant.Matrix, error)
}

func eachOutput(edit func(*device.Output)) func(*device.Batch) {
	return func(b *device.Batch) {
		for i := range b.Outputs {
			edit(&b.Outputs[i])
		}
	}
}

func eachValue(edit func(float32) float32) func([]float32) {
	return func(values []float32) {
		for i := range values {
			values[i] = edit(values[i])
		}
	}
}

func editMatrix(edit func(*quant.Matrix)) func(*device.LinearSpec) {
	return func(spec *device.LinearSpec) {
		m := *spec.Stored
		m.Int8, m.Codes, m.RowScale = slices.Clone(m.Int8), slices.Clone(m.Codes), slices.Clone(m.RowScale)
		edit(&m)
		spec.Stored = &m
	}
}

func editNorm(edit func(*device.Norm)) func(*device.LinearSpec) {
	return func(spec *device.LinearSpec) {
		norm := *spec.Norm
		edit(&norm)
		spec.Norm = &norm
	}
}

func toBFloat16(value float32) float32 {
	return math.Float32frombits((math.Float32bits(value) + 0x8000) &^ 0xffff)
}

func faults() []fault {
	var recorded []int32
	return []fault{
		{name: "a table in bfloat16", caughtBy: "embed/tokens", read: eachValue(toBFloat16)},
		{name: "gather takes the row before", caughtBy: "gather", batch: eachOutput(func(o *device.Output) { o.Row = max(0, o.Row-1) })},

		{name: "one weight is halved", caughtBy: "apply/s0/long-k", spec: editMatrix(func(m *quant.Matrix) { m.Int8[len(m.Int8)-1] /= 2 })},
		{name: "one byte's nibbles swapped", caughtBy: "apply/q4/past-a-tile", spec: editMatrix(func(m *quant.Matrix) { m.Codes[9] = m.Codes[9]<<4 | m.Codes[9]>>4 })},
		{name: "one scale off by 0.01%", caughtBy: "apply/s0/row-counts", spec: editMatrix(func(m *quant.Matrix) { m.RowScale[47] *= 1.0001 })},
		{name: "a norm's epsilon is 1e-6", caughtBy: "apply/q4/swiglu", spec: editNorm(func(n *device.Norm) { n.Epsilon = 1e-6 })},
		{name: "a layer norm is not centered", caughtBy: "apply/none/gelu", spec: editNorm(func(n *device.Norm) { n.Centered = false })},
		{name: "no residual add", caughtBy: "apply/none/padded-k", spec: func(s *device.LinearSpec) { s.Accumulate = false }},
		{name: "the last element of a large step is lost", caughtBy: "apply/s0/row-counts", reported: "row 256, column 47", read: func(values []float32) {
			if len(values) > 256*48 {
				values[len(values)-1] = 0
			}
		}},
		{name: "float16 products are off by 0.1%", caughtBy: "apply/none/tiny-k", read: eachValue(func(v float32) float32 { return v * 1.001 })},

		{name: "an update is off by 0.5%", caughtBy: "adapters/s0/qkv", updates: func(u []device.Update) { u[0].Scale *= 1.005 }},
		{name: "an update loses its last rank", caughtBy: "adapters/q4/long-k", updates: func(u []device.Update) { clear(u[0].A[len(u[0].A)/u[0].Rank*(u[0].Rank-1):]) }},
		{name: "the gates' update goes to the up projection", caughtBy: "adapters/none/swiglu", updates: slices.Reverse[[]device.Update]},
		{name: "a group takes the adapter of the first", caughtBy: "adapters/s0/gelu", batch: func(b *device.Batch) { b.Groups[len(b.Groups)-1].Adapter = b.Groups[0].Adapter }},

		{name: "quantizing to 7 bits", caughtBy: "quantize/s0/mixed-parts", quantized: func(m *quant.Matrix, err error) (*quant.Matrix, error) {
			for i := range m.Int8 {
				m.Int8[i] = m.Int8[i] / 2 * 2
			}
			return m, err
		}},
		{name: "NaN is quantized", caughtBy: "quantize/q4/refusals", quantized: func(m *quant.Matrix, _ error) (*quant.Matrix, error) { return m, nil }},

		{name: "the scale is off by 0.3%", caughtBy: "attend/chunks-128", plan: func(p *device.Plan) { p.Attention.Scale *= 1.003 }},
		{name: "the window is one too long", caughtBy: "attend/window-in-prompt", plan: func(p *device.Plan) { p.Attention.Window++ }},
		{name: "angles lose their last bits", caughtBy: "attend/long-context", plan: func(p *device.Plan) {
			p.Attention.RopeFrequencies = slices.Clone(p.Attention.RopeFrequencies)
			eachValue(func(v float32) float32 { return v * (1 + 2e-7) })(p.Attention.RopeFrequencies)
		}},
		{name: "full layers slide too", caughtBy: "attend/mixed-layers", plan: func(p *device.Plan) { p.Attention.FullLayers = nil }},
		{name: "layers swap their head norms", caughtBy: "attend/head-norms", plan: func(p *device.Plan) {
			p.Attention.HeadNorms = []device.HeadNorm{p.Attention.HeadNorms[1], p.Attention.HeadNorms[0]}
		}},
		{name: "queries grow a position late", caughtBy: "attend/query-growth", plan: func(p *device.Plan) { p.Attention.QueryGrowth.Period++ }},
		{name: "int8 KV in place of 16 bits", caughtBy: "attend/chunks-128", plan: func(p *device.Plan) { p.Attention.KV = device.KVInt8 }},
		{name: "int8 keys are off by 2%", caughtBy: "attend/int8/best-of-8", plan: func(p *device.Plan) { p.Attention.Scale *= 1.02 }},
		{name: "attention in bfloat16", caughtBy: "attend/no-rope", read: eachValue(toBFloat16)},
		{name: "pages are not copied", caughtBy: "attend/best-of-8", reported: "NaN", batch: func(b *device.Batch) { b.Copies = nil }},
		{name: "layers share their pages", caughtBy: "attend/layers", ops: func(ops device.Ops) device.Ops { return oneLayer{ops} }},
		{name: "a replay keeps its shared pages", caughtBy: "attend/changing-decode", batch: func(b *device.Batch) {
			if shared := b.Groups[0].Shared; len(b.Tokens) == 8 && len(shared) > 0 {
				if recorded == nil {
					recorded = slices.Clone(shared)
				}
				copy(shared, recorded)
			}
		}},

		{name: "draws are off by 0.001", caughtBy: "sample/cuts", batch: eachOutput(func(o *device.Output) { o.Uniform *= 0.999 })},
		{name: "top-k keeps one more", caughtBy: "sample/mixed-settings", batch: eachOutput(func(o *device.Output) {
			if o.Params.TopK > 1 {
				o.Params.TopK++
			}
		})},
		{name: "top-p is off by 0.01", caughtBy: "sample/cuts", batch: eachOutput(func(o *device.Output) {
			if o.Params.TopP < 1 {
				o.Params.TopP -= 0.01
			}
		})},
		{name: "biases past the first are lost", caughtBy: "sample/biases", batch: eachOutput(func(o *device.Output) { o.Params.Bias = o.Params.Bias[:1] })},
		{name: "the prompt's last token counts as reply", caughtBy: "sample/penalties", batch: eachOutput(func(o *device.Output) { o.PromptTokens-- })},
		{name: "a history's pages are not copied", caughtBy: "sample/repetition", batch: func(b *device.Batch) { b.Copies = nil }},
		{name: "the penalties' range is one longer", caughtBy: "sample/penalty-range", batch: eachOutput(func(o *device.Output) {
			if o.Params.PenaltyRange > 0 {
				o.Params.PenaltyRange++
			}
		})},
		{name: "DRY sees 2,048 tokens", caughtBy: "sample/dry-long-repeats", batch: eachOutput(func(o *device.Output) {
			if o.Params.DRY.Range == 0 {
				o.Params.DRY.Range = 2048
			}
		})},
		{name: "breakers are lost", caughtBy: "sample/dry-wide-vocabulary", batch: eachOutput(func(o *device.Output) { o.Params.DRY.Breakers = nil })},
		{name: "the deviation is off by 2%", caughtBy: "sample/top-n-sigma", batch: eachOutput(func(o *device.Output) { o.Params.TopNSigma *= 1.02 })},
		{name: "XTC protects nothing", caughtBy: "sample/xtc-protects", batch: eachOutput(func(o *device.Output) { o.Params.XTC.Protected = nil })},
		{name: "XTC always acts", caughtBy: "sample/xtc-coin", batch: eachOutput(func(o *device.Output) { o.Params.XTC.Probability = 1 })},
		{name: "padding is sampled", caughtBy: "sample/extreme-draws", ops: func(ops device.Ops) device.Ops { return wholeWidth{ops} }},
		{name: "logprobs are off by 0.001", caughtBy: "sample/cuts", reported: "logprob", samples: func(samples []device.Sample) {
			for i := range samples {
				samples[i].Logprob -= 1e-3
			}
		}},
		{name: "a row of NaN gives token -1", caughtBy: "sample/not-finite", reported: "outside", samples: func(samples []device.Sample) { samples[0].Token = -1 }},
		{name: "masks are ignored", caughtBy: "sample/masks/mixed-settings", maskings: func(m []device.Masking) { clear(m) }},
		{name: "a mask's last bits are lost", caughtBy: "sample/masks/cuts", masks: func(words []uint32) {
			for i := range words {
				words[i] &^= 1 << 31
			}
		}},
		{name: "bans never give way", caughtBy: "sample/masks/banned", maskings: func(m []device.Masking) {
			for i := range m {
				m[i].Unbiased = false
			}
		}},
		{name: "outputs swap their masks", caughtBy: "steps/held", maskings: slices.Reverse[[]device.Masking]},
		{name: "sampled tokens come from the first output", caughtBy: "steps/two-in-flight", batch: func(b *device.Batch) {
			for i, token := range b.Tokens {
				b.Tokens[i] = max(token, device.Sampled(0))
			}
		}},
		{name: "a transfer's copies are made backward", caughtBy: "host/kv-int8", transfer: slices.Reverse[[]device.HostCopy]},
		{name: "pages stay where they were", caughtBy: "host/two-in-flight", transfer: func(t []device.HostCopy) { clear(t) }},
		{name: "the last bit depends on the batch", caughtBy: "repeatability/s0", read: func(values []float32) {
			if len(values) > 1<<15 {
				values[0] = math.Nextafter32(values[0], 0)
			}
		}},
	}
}

func TestFaultsAreCaught(t *testing.T) {
	checks := slices.Concat(conformance.Standard(), conformance.Repeatability())
	for _, f := range faults() {
		t.Run(f.name, func(t *testing.T) {
			sound, err := device.OpenCPU(1)
			if err != nil {
				t.Fatal(err)
			}
			defer sound.Close()
			check := checks[slices.IndexFunc(checks, func(c conformance.Check) bool { return c.Name == f.caughtBy })]
			if err := check.Run(faultyDevice{sound, &fault{}}); err != nil {
				t.Fatalf("%s fails without the fault: %v", check.Name, err)
			}
			err = check.Run(faultyDevice{sound, &f})
			if err == nil || !strings.Contains(err.Error(), f.reported) {
				t.Fatalf("%s gave %v, want a failure that mentions %q", check.Name, err, f.reported)
			}
			t.Log(err)
		})
	}
}
