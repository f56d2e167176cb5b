package quant

import "github.com/x448/float16"

// Apply is the reference product. src holds any number of rows of Cols values,
// and dst gets as many rows of Rows values.
func (m *Matrix) Apply(dst, src []float32) {
	if m.Profile == None {
		m.applyHalves(dst, src)
		return
	}
	k, tokens := m.PaddedCols(), len(src)/m.Cols
	activations := make([]int8, tokens*k)
	tokenScales := make([]float32, tokens)
	values := make([]float32, k)
	for token := range tokens {
		clear(values)
		for col, value := range src[token*m.Cols:][:m.Cols] {
			values[col] = value * m.InputScale[col]
		}
		rotate(values, m.RotationBlock)
		tokenScales[token] = spreadOverInt8(values)
		roundToInt8(activations[token*k:], values)
	}
	scratch := make([]int8, k)
	for row := range m.Rows {
		weights := m.int8Row(row, scratch)
		for token := range tokens {
			var sum int32
			for col, activation := range activations[token*k:][:k] {
				sum += int32(activation) * int32(weights[col])
			}
			dst[token*m.Rows+row] = float32(sum) * tokenScales[token] * m.RowScale[row]
		}
	}
}

func (m *Matrix) applyHalves(dst, src []float32) {
	weights := m.Dequantize()
	for token := range len(src) / m.Cols {
		for row := range m.Rows {
			var sum float64
			for col, value := range src[token*m.Cols:][:m.Cols] {
				sum += float64(value) * float64(weights[row*m.Cols+col])
			}
			dst[token*m.Rows+row] = float32(sum)
		}
	}
}

// Dequantize returns the weights that the matrix stands for, [Rows][Cols].
func (m *Matrix) Dequantize() []float32 {
	k := m.PaddedCols()
	weights := make([]float32, 0, m.Rows*m.Cols)
	values, scratch := make([]float32, k), make([]int8, k)
	for row := range m.Rows {
		if m.Profile == None {
			for _, bits := range m.Half[row*k:][:m.Cols] {
				weights = append(weights, float16.Frombits(bits).Float32())
			}
			continue
		}
		for col, weight := range m.int8Row(row, scratch) {
			values[col] = float32(weight) * m.RowScale[row]
		}
		rotate(values, m.RotationBlock)
		for col, value := range values[:m.Cols] {
			weights = append(weights, value*m.InputScale[col])
		}
	}
	return weights
}

// int8Row returns a row of an S0 or Q4 matrix. scratch is PaddedCols long.
func (m *Matrix) int8Row(row int, scratch []int8) []int8 {
	if m.Profile == S0 {
		return m.Int8[row*len(scratch):][:len(scratch)]
	}
	m.expandRow(scratch, row)
	return scratch
}
