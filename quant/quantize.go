package quant

import (
	"fmt"
	"math"

	"github.com/x448/float16"
)

const maxInt8 = 127

// Quantize converts row-major weights to a profile's stored layout. It is the
// reference: the back ends do the same faster. Which valid Matrix it returns for
// given weights may improve from release to release. inputRMS is the root mean square
// of the activations that each column multiplies. If it is nil, all count alike.
func Quantize(weights []float32, rows, cols int, profile Profile, inputRMS []float32) (*Matrix, error) {
	if _, err := ParseProfile(string(profile)); err != nil {
		return nil, err
	}
	if rows < 1 || cols < 1 || len(weights) != rows*cols {
		return nil, fmt.Errorf("%d weights do not make a %d by %d matrix", len(weights), rows, cols)
	}
	for i, weight := range weights {
		if !isFinite(weight) || profile == None && !float16.Fromfloat32(weight).IsFinite() {
			return nil, fmt.Errorf("the weight at row %d, column %d is %g, which profile %s cannot hold", i/cols, i%cols, weight, profile)
		}
	}
	m := &Matrix{Profile: profile, Rows: rows, Cols: cols}
	if profile == None {
		m.storeHalves(weights)
		return m, nil
	}
	var err error
	if m.InputScale, err = ActivationScales(inputRMS, cols); err != nil {
		return nil, err
	}
	m.storeIntegers(weights)
	return m, nil
}

func (m *Matrix) storeHalves(weights []float32) {
	k := m.PaddedCols()
	m.Half = make([]uint16, m.Rows*k)
	for i, weight := range weights {
		m.Half[i/m.Cols*k+i%m.Cols] = float16.Fromfloat32(weight).Bits()
	}
}

func (m *Matrix) storeIntegers(weights []float32) {
	k := m.PaddedCols()
	m.RotationBlock = min(k&-k, maxRotationBlock)
	for col, scale := range weightScales(weights, m.Cols) {
		m.InputScale[col] *= float32(scale)
	}
	m.RowScale = make([]float32, m.Rows)
	if m.Profile == S0 {
		m.Int8 = make([]int8, m.Rows*k)
	} else {
		m.Codes = make([]uint8, m.Rows*k/2)
		m.Steps = make([]uint8, m.Rows*k/GroupSize/2)
		m.Offsets = make([]int8, m.Rows*k/GroupSize)
	}
	values := make([]float32, k)
	for row := range m.Rows {
		clear(values)
		for col, weight := range weights[row*m.Cols:][:m.Cols] {
			values[col] = weight / m.InputScale[col]
		}
		rotate(values, m.RotationBlock)
		m.RowScale[row] = spreadOverInt8(values)
		if m.Profile == S0 {
			roundToInt8(m.Int8[row*k:], values)
			continue
		}
		for col := 0; col < k; col += GroupSize {
			m.storeGroup((row*k+col)/GroupSize, values[col:col+GroupSize])
		}
	}
}

// spreadOverInt8 scales values so that the largest magnitude is 127, and returns
// the factor that undoes it. Values too small to scale become zero.
func spreadOverInt8(values []float32) float32 {
	var largest float32
	for _, value := range values {
		largest = max(largest, value, -value)
	}
	factor := maxInt8 / largest
	if !isFinite(factor) {
		factor = 0
	}
	for i := range values {
		values[i] *= factor
	}
	return largest / maxInt8
}

func roundToInt8(dst []int8, values []float32) {
	for i, value := range values {
		dst[i] = int8(round(value))
	}
}

func round(value float32) float32 {
	return float32(math.RoundToEven(float64(value)))
}

func isFinite(value float32) bool {
	return math.Abs(float64(value)) <= math.MaxFloat32
}
