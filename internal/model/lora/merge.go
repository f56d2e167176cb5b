package lora

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/weights"
)

// edit is what an adapter does to one module's weight, in the order of the
// fields. Any of its tensors may be absent, with a nil Shape.
type edit struct {
	// tokenRows replace the rows of tokens, of which addedRows lie beyond the base's.
	tokens    []int
	tokenRows checkpoint.Tensor
	addedRows int

	// initialize, unless nil, takes from the base what the factors began as.
	initialize initializer
	// scale·b·a is added, where a is [rank][inputs] and b is [outputs][rank].
	a, b  checkpoint.Tensor
	rank  int
	scale float32
	// ofTable says that the weight is [inputs][outputs], as an embedding's is.
	ofTable bool
	// magnitude is DoRA's: the norm that each output's weights are given.
	magnitude checkpoint.Tensor

	// bias is added to the module's, times scale.
	bias checkpoint.Tensor
}

func (e *edit) AddedRows() int { return e.addedRows }

// Apply returns the merged weight in float32, so that it is rounded only once, when quantized.
func (e *edit) Apply(weight device.Part, cols int) device.Part {
	values := device.Floats{Cols: cols, Parts: []device.Part{weight}}.Float32s()
	values = append(values, make([]float32, e.addedRows*cols)...)
	merged := general(values, cols)
	if e.tokenRows.Shape != nil {
		rows := weights.Floats(e.tokenRows)
		for i, token := range e.tokens {
			copy(row(merged, token), rows[i*cols:])
		}
	}
	if e.a.Shape != nil {
		a, b := general(weights.Floats(e.a), e.a.Shape[1]), general(weights.Floats(e.b), e.rank)
		if e.ofTable {
			blas32.Gemm(blas.Trans, blas.Trans, e.scale, a, b, 1, merged)
		} else {
			if e.initialize != nil {
				e.initialize(merged, e.rank, e.scale)
			}
			blas32.Gemm(blas.NoTrans, blas.NoTrans, e.scale, b, a, 1, merged)
		}
	}
	if e.magnitude.Shape != nil {
		e.setMagnitudes(merged)
	}
	return device.Part{Rows: merged.Rows, DType: device.F32, Data: weights.FloatTensor(values).Data}
}

func (e *edit) setMagnitudes(weight blas32.General) {
	eachValue := func(visit func(output int, value *float32)) {
		for r := range weight.Rows {
			for c := range weight.Cols {
				output := r
				if e.ofTable {
					output = c
				}
				visit(output, &weight.Data[r*weight.Cols+c])
			}
		}
	}
	factors := weights.Floats(e.magnitude)
	squares := make([]float64, len(factors))
	eachValue(func(output int, value *float32) { squares[output] += float64(*value) * float64(*value) })
	for output, sum := range squares {
		// A pruned row has no direction, and stays zero.
		if sum > 0 {
			factors[output] /= float32(math.Sqrt(sum))
		}
	}
	eachValue(func(output int, value *float32) { *value *= factors[output] })
}

// blockDiagonal expands a factor of BD-LoRA, which is saved as its blocks, stacked.
func blockDiagonal(factor checkpoint.Tensor, blocks int) checkpoint.Tensor {
	rows, width := factor.Shape[0], factor.Shape[1]
	expanded := general(make([]float32, rows*width*blocks), width*blocks)
	for r, values := range slices.Collect(slices.Chunk(weights.Floats(factor), width)) {
		copy(row(expanded, r)[r*blocks/rows*width:], values)
	}
	return weights.FloatTensor(expanded.Data, rows, expanded.Cols)
}

func general(values []float32, cols int) blas32.General {
	return blas32.General{Rows: len(values) / cols, Cols: cols, Stride: cols, Data: values}
}

func row(m blas32.General, index int) []float32 { return m.Data[index*m.Stride:][:m.Cols] }
