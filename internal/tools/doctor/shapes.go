package doctor

import (
	"slices"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/quant"
	"bora/sampler"
)

// shapes is what an examination covers beyond the standard checks.
type shapes struct {
	checks    []conformance.Check
	layers    []conformance.Layer
	rows      []int
	workloads []conformance.Workload
}

// mostOutputs bounds the rows of the output head, which only sees rows that sample.
const mostOutputs = 512

func (e *examination) shapes() shapes {
	var s shapes
	switch {
	case e.options.Small:
		s = smallShapes()
	case e.report.Device.Kind == "cpu":
		s = cpuShapes()
	default:
		s = cardShapes()
	}
	if e.report.Device.Kind == "cpu" {
		s.checks = append(s.checks, conformance.Repeatability()...)
	}
	if e.options.Rows != nil {
		s.rows = slices.Compact(slices.Sorted(slices.Values(e.options.Rows)))
	}
	return s
}

var profiles = []quant.Profile{quant.S0, quant.Q4, quant.None}

func mistralLayers() []conformance.Layer {
	var layers []conformance.Layer
	for _, profile := range profiles {
		layers = append(layers, conformance.MistralLayers(profile)...)
	}
	return layers
}

func mistralAttention(layers int) device.Attention {
	return device.Attention{Layers: layers, Heads: 32, KVHeads: 8, HeadDim: 128}
}

func sampleWorkloads(vocabulary int, rowCounts ...int) []conformance.Workload {
	topK, topP := sampler.Neutral(), sampler.Neutral()
	topK.TopK, topP.TopP = 40, 0.95
	var workloads []conformance.Workload
	for _, rows := range rowCounts {
		workloads = append(workloads,
			conformance.SampleWorkload("top-k", topK, rows, vocabulary),
			conformance.SampleWorkload("top-p", topP, rows, vocabulary),
			conformance.SampleWorkload("masked-top-k", topK, rows, vocabulary).Masked())
	}
	return workloads
}

// decodeInt8Workload is named apart from the default pages' workloads, whose names begin with attend/.
func decodeInt8Workload(shape device.Attention, requests, promptTokens int) conformance.Workload {
	shape.KV = device.KVInt8
	workload := conformance.DecodeWorkload(shape, requests, promptTokens)
	workload.Name = "int8/" + workload.Name
	return workload
}

// cardShapes gives attention enough layers that their pages overflow any card's L2 cache.
func cardShapes() shapes {
	return shapes{
		checks: conformance.RealShapes(),
		layers: mistralLayers(),
		rows:   []int{1, 8, 32, 64, 150, 300, 450, 800, 1024, 1200, 2048},
		workloads: append([]conformance.Workload{
			conformance.PrefillWorkload(mistralAttention(40), 1024),
			conformance.DecodeWorkload(mistralAttention(40), 1, 1024),
			conformance.DecodeWorkload(mistralAttention(8), 16, 1024),
			conformance.DecodeWorkload(mistralAttention(4), 48, 1024),
			decodeInt8Workload(mistralAttention(8), 16, 1024),
			decodeInt8Workload(mistralAttention(4), 48, 1024),
		}, sampleWorkloads(131072, 8, 384)...),
	}
}

func cpuShapes() shapes {
	return shapes{
		checks: conformance.RealShapes(),
		layers: mistralLayers(),
		rows:   []int{1, 8, 64},
		workloads: append([]conformance.Workload{
			conformance.PrefillWorkload(mistralAttention(1), 1024),
			conformance.DecodeWorkload(mistralAttention(8), 1, 1024),
			decodeInt8Workload(mistralAttention(8), 1, 1024),
		}, sampleWorkloads(131072, 8)...),
	}
}

func smallShapes() shapes {
	attention := device.Attention{Layers: 2, Heads: 4, KVHeads: 1, HeadDim: 128}
	s := shapes{
		rows: []int{8, 40, 130},
		workloads: append([]conformance.Workload{
			conformance.PrefillWorkload(attention, 64),
			conformance.DecodeWorkload(attention, 1, 64),
			decodeInt8Workload(attention, 1, 64),
		}, sampleWorkloads(4096, 8)...),
	}
	for _, profile := range profiles {
		s.layers = append(s.layers,
			conformance.Layer{Name: "gate-up", Profile: profile, Rows: 288, Cols: 256, Norm: conformance.RMSNorm, Activation: device.SwiGLU, Narrow: profile != quant.None},
			conformance.Layer{Name: "down", Profile: profile, Rows: 80, Cols: 1024, RotationBlock: 256, Accumulate: true})
	}
	return s
}
