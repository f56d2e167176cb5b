package quant

import "math"

const (
	minRotationBlock = 64
	maxRotationBlock = 256
)

// rotate multiplies each block of values by the orthonormal Sylvester-Hadamard
// matrix, which is its own inverse. That spreads a huge value over its block.
func rotate(values []float32, block int) {
	for stride := 1; stride < block; stride *= 2 {
		for start := 0; start < len(values); start += 2 * stride {
			for i := start; i < start+stride; i++ {
				values[i], values[i+stride] = values[i]+values[i+stride], values[i]-values[i+stride]
			}
		}
	}
	normalizer := float32(1 / math.Sqrt(float64(block)))
	for i := range values {
		values[i] *= normalizer
	}
}
