package conformance

import (
	"math"

	"github.com/x448/float16"

	"bora/internal/device"
	"bora/quant"
)

// Random matrices repeat their rows, though not their row scales, and so do their
// inputs. The reference then needs only weightPeriod × inputPeriod dot products to
// check every element of a product of any size. Both are prime, so no tiling hides in them.
const (
	weightPeriod = 251
	inputPeriod  = 37
)

// matrix makes stored weights directly, so that they use the format's whole
// range and owe nothing to a quantizer. Its products with inputs near 1 are near 1.
func (r random) matrix(profile quant.Profile, rows, cols, rotationBlock int) *quant.Matrix {
	m := &quant.Matrix{Profile: profile, Rows: rows, Cols: cols}
	padded, distinct := m.PaddedCols(), min(rows, weightPeriod)
	size := float32(1 / math.Sqrt(float64(cols)))
	if profile == quant.None {
		half := make([]uint16, distinct*padded)
		for row := range distinct {
			for column, value := range r.normal(cols, float64(size)) {
				half[row*padded+column] = float16.Fromfloat32(value).Bits()
			}
		}
		m.Half = cycled(half, rows*padded)
		return m
	}
	m.RotationBlock = rotationBlock
	m.InputScale = r.between(padded, 0.5, 1.5)
	m.RowScale = r.between(rows, size/128, size/48)
	if profile == quant.S0 {
		weights := make([]int8, distinct*padded)
		for i := range weights {
			weights[i] = int8(r.IntN(255) - 127)
		}
		m.Int8 = cycled(weights, rows*padded)
		return m
	}
	groups := padded / quant.GroupSize
	codes, steps, offsets := make([]uint8, distinct*padded/2), make([]uint8, distinct*groups/2), make([]int8, distinct*groups)
	for i := range codes {
		codes[i] = uint8(r.Uint32())
	}
	for i := range offsets {
		step := 1 + r.IntN(16)
		steps[i/2] |= uint8(step-1) << (i % 2 * 4)
		offsets[i] = int8(-127 + r.IntN(255-15*step))
	}
	m.Codes, m.Steps, m.Offsets = cycled(codes, rows*padded/2), cycled(steps, rows*groups/2), cycled(offsets, rows*groups)
	return m
}

// saturate sets the first row of an int8 matrix to 127 and the second to -127,
// and takes the input scales out.
func saturate(m *quant.Matrix) {
	padded := m.PaddedCols()
	m.InputScale = filled(padded, 1)
	if m.Profile == quant.S0 {
		copy(m.Int8, cycled([]int8{127}, padded))
		copy(m.Int8[padded:], cycled([]int8{-127}, padded))
		return
	}
	groups := padded / quant.GroupSize
	copy(m.Steps, cycled([]uint8{0xff}, groups))
	copy(m.Codes, cycled([]uint8{0xff}, padded/2))
	copy(m.Offsets, cycled([]int8{127 - 15*16}, groups))
	clear(rowOf(m.Codes, padded/2, 1))
	copy(m.Offsets[groups:], cycled([]int8{-127}, groups))
}

// NormKind says which norm comes before a product.
type NormKind int

// The norms of Mistral and of GPT-2.
const (
	NoNorm NormKind = iota
	RMSNorm
	LayerNorm
)

func (r random) norm(kind NormKind, cols int) *device.Norm {
	if kind == NoNorm {
		return nil
	}
	norm := &device.Norm{Gain: r.between(cols, 0.5, 1.5), Epsilon: 1e-5}
	if kind == LayerNorm {
		norm.Centered, norm.Bias = true, r.normal(cols, 0.3)
	}
	return norm
}

// activations returns inputPeriod rows of differing size. Among them are a row
// of zeros, one with outliers beyond float16, one so small that a norm's epsilon
// matters, and one far from centered.
func (r random) activations(cols int) []float32 {
	var values []float32
	for row := range inputPeriod {
		x := r.normal(cols, 0.5+r.Float64())
		switch row {
		case 2:
			clear(x)
		case 4:
			x[cols/3], x[cols-1] = 3e5, -1e5
		case 5:
			x = r.normal(cols, 2e-3)
		case 6:
			x = r.between(cols, 0, 4)
		}
		values = append(values, x...)
	}
	return values
}

// exactActivations returns inputPeriod rows that a rotation in blocks of 64 turns,
// with no rounding, into all 127, all -127, and then multiples of a half.
func (r random) exactActivations(cols int) []float32 {
	var values []float32
	for row := range inputPeriod {
		x := make([]float64, cols)
		for i := range x {
			switch {
			case row == 1:
				x[i] = -127
			case row == 0 || i == 0:
				x[i] = 127
			default:
				x[i] = float64(r.IntN(509)-254) / 2
			}
		}
		rotate(x, 64)
		for _, value := range x {
			values = append(values, float32(value))
		}
	}
	return values
}
