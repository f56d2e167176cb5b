package weights

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"bora/internal/device"
	"bora/internal/model/arch"
)

// Synthetic returns seeded random weights for any shape.
func Synthetic(config arch.Config) *Set {
	return &Set{reader: synthetic{config}, Config: config, Parameters: config.CountParameters(), Digest: fmt.Sprintf("synthetic %v", config.Layout())}
}

// synthetic is seeded random weights, which the device makes itself. A tied head
// gets weights of its own, or each token would mostly predict itself.
type synthetic struct {
	config arch.Config
}

// syntheticLogitSpread is the logits' standard deviation, near a trained model's.
const syntheticLogitSpread = 3

func (s synthetic) Table(t arch.Table) device.Floats {
	return device.Floats{Cols: t.Cols, Parts: []device.Part{syntheticPart(t.Module, 1)}}
}

func (s synthetic) Linear(l arch.Linear) (device.LinearSpec, error) {
	// This keeps the variance of a product at that of its input.
	deviation := float32(1 / math.Sqrt(float64(l.Cols)))
	if l.Role == arch.OutputHead {
		deviation *= syntheticLogitSpread
	}
	spec := l.Spec(s.config)
	spec.Floats.Cols = l.Cols
	for _, m := range l.Modules {
		spec.Floats.Parts = append(spec.Floats.Parts, syntheticPart(m, deviation))
	}
	if spec.Norm != nil {
		spec.Norm.Gain = slices.Repeat([]float32{1}, l.Cols)
	}
	return spec, nil
}

func syntheticPart(m arch.Module, deviation float32) device.Part {
	// Uniform values in [-a, a) have a standard deviation of a/√3.
	return device.Part{Rows: m.Rows, Seed: crc32.ChecksumIEEE([]byte(m.Name)), Amplitude: deviation * float32(math.Sqrt(3))}
}
