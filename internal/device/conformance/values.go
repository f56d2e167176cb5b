package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/x448/float16"

	"bora/internal/device"
)

var (
	nan      = float32(math.NaN())
	infinity = float32(math.Inf(1))
)

// random is a seeded source of inputs.
type random struct{ *rand.Rand }

func newRandom(seed int) random {
	return random{rand.New(rand.NewPCG(uint64(seed), 0))}
}

func (r random) normal(count int, deviation float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(r.NormFloat64() * deviation)
	}
	return values
}

func (r random) between(count int, low, high float32) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = low + (high-low)*r.Float32()
	}
	return values
}

func filled(count int, value float32) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = value
	}
	return values
}

// cycled repeats values until there are count of them.
func cycled[T any](values []T, count int) []T {
	result := make([]T, count)
	for done := 0; done < count; {
		done += copy(result[done:], values)
	}
	return result
}

func rowOf[T any](values []T, width, row int) []T {
	return values[row*width : (row+1)*width]
}

// encodePart stores rows as a checkpoint would, at an odd address.
func encodePart(values []float32, cols int, dtype device.DType) device.Part {
	data := make([]byte, 1, 1+len(values)*dtype.Bytes())
	for _, value := range values {
		switch dtype {
		case device.F32:
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
		case device.F16:
			data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(value).Bits())
		case device.BF16:
			data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(value)>>16))
		}
	}
	return device.Part{Rows: len(values) / cols, Data: data[1:], DType: dtype}
}

func floatsOf(values []float32, cols int, dtype device.DType) device.Floats {
	return device.Floats{Cols: cols, Parts: []device.Part{encodePart(values, cols, dtype)}}
}

// mixedFloats is a matrix of at least four rows, with a part of each type and a synthetic one.
func (r random) mixedFloats(rows, cols int, deviation float64) device.Floats {
	quarter := rows / 4
	return device.Floats{Cols: cols, Parts: []device.Part{
		encodePart(r.normal(quarter*cols, deviation), cols, device.BF16),
		{Rows: quarter, Seed: r.Uint32(), Amplitude: float32(deviation * math.Sqrt(3))},
		encodePart(r.normal(quarter*cols, deviation), cols, device.F32),
		encodePart(r.normal((rows-3*quarter)*cols, deviation), cols, device.F16),
	}}
}
