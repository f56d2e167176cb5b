package weights

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
)

var floatTypes = map[checkpoint.DType]device.DType{
	checkpoint.F32: device.F32, checkpoint.F16: device.F16, checkpoint.BF16: device.BF16,
}

// Tensors holds tensors by name.
type Tensors map[string]checkpoint.Tensor

// CheckFloats verifies that a tensor exists, has the shape and holds floats.
func (t Tensors) CheckFloats(name string, shape ...int) error {
	if err := t.CheckShape(name, shape); err != nil {
		return err
	}
	if _, ok := floatTypes[t[name].DType]; !ok {
		return fmt.Errorf("the tensor %s has type %v: only BF16, F16, F32 and matrices of FP8 are supported", name, t[name].DType)
	}
	return nil
}

// CheckShape verifies that a tensor exists and has the shape.
func (t Tensors) CheckShape(name string, shape []int) error {
	tensor, ok := t[name]
	if !ok {
		return fmt.Errorf("the tensor %s is missing", name)
	}
	if !slices.Equal(tensor.Shape, shape) {
		return fmt.Errorf("the tensor %s has shape %v, but the configuration implies %v", name, tensor.Shape, shape)
	}
	return nil
}

// matrix views a checked tensor of floats. A vector is one row.
func matrix(tensor checkpoint.Tensor) device.Floats {
	part := device.Part{Rows: 1, Data: tensor.Data, DType: floatTypes[tensor.DType]}
	if len(tensor.Shape) == 2 {
		part.Rows = tensor.Shape[0]
	}
	return device.Floats{Cols: tensor.Shape[len(tensor.Shape)-1], Parts: []device.Part{part}}
}

// Floats copies the values of a tensor of any shape, whose type is in floatTypes or byteValues.
func Floats(tensor checkpoint.Tensor) []float32 {
	if dtype, ok := floatTypes[tensor.DType]; ok {
		part := device.Part{Rows: 1, DType: dtype, Data: tensor.Data}
		return device.Floats{Cols: len(tensor.Data) / dtype.Bytes(), Parts: []device.Part{part}}.Float32s()
	}
	values := make([]float32, len(tensor.Data))
	for i, code := range tensor.Data {
		values[i] = byteValues[tensor.DType][code]
	}
	return values
}

// FloatTensor views values as a tensor.
func FloatTensor(values []float32, shape ...int) checkpoint.Tensor {
	return checkpoint.Tensor{DType: checkpoint.F32, Shape: shape, Data: toBytes(values)}
}

// finiteVector reads gains or biases, which no device checks.
func (t Tensors) finiteVector(name string) ([]float32, error) {
	values := Floats(t[name])
	if slices.ContainsFunc(values, func(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }) {
		return nil, fmt.Errorf("the tensor %s holds NaN or infinity", name)
	}
	return values, nil
}

// headNorms reads the checked tensors of the layout's headGains.
func (t Tensors) headNorms(c arch.Config, name func(arch.HeadGain) string) (norms []device.HeadNorm, err error) {
	for pair := range slices.Chunk(c.Layout().HeadGains, 2) {
		query, queryErr := t.finiteVector(name(pair[0]))
		key, keyErr := t.finiteVector(name(pair[1]))
		if err := cmp.Or(queryErr, keyErr); err != nil {
			return nil, err
		}
		norms = append(norms, device.HeadNorm{QueryGain: query, KeyGain: key, Epsilon: c.Epsilon})
	}
	return norms, nil
}

// transpose turns [rows][cols] into [cols][rows], in bands of rows that stay in cache.
func transpose[T [2]byte | [4]byte](data []byte, rows, cols int) []byte {
	const band = 32
	source := fromBytes[T](data)
	result := make([]T, len(source))
	for first := 0; first < rows; first += band {
		for col := range cols {
			for row := first; row < min(first+band, rows); row++ {
				result[col*rows+row] = source[row*cols+col]
			}
		}
	}
	return toBytes(result)
}
