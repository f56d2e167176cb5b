package weights

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"sync"

	"bora/internal/checkpoint"
)

// fp8Format is what quantization_config says of 8-bit float weights.
type fp8Format struct {
	// declared makes a weight without a scale an error.
	declared bool
	// blocks are the rows and columns that may share a scale.
	blocks [][2]int
}

// byteValues decode the types of one byte. The last two are for scales, and are powers of two.
var byteValues = map[checkpoint.DType]*[256]float32{
	checkpoint.F8E4M3: decodeFP8(3, func(magnitude int) bool { return magnitude == 0x7f }),
	checkpoint.F8E5M2: decodeFP8(2, func(magnitude int) bool { return magnitude >= 0x7c }),
	checkpoint.F8E8M0: decodeExponents(),
	checkpoint.U8:     decodeExponents(),
}

func isFP8(dtype checkpoint.DType) bool {
	return dtype == checkpoint.F8E4M3 || dtype == checkpoint.F8E5M2
}

// decodeFP8 gives NaN for infinities too: a load refuses both.
func decodeFP8(mantissaBits int, notFinite func(magnitude int) bool) *[256]float32 {
	var values [256]float32
	bias := 1<<(6-mantissaBits) - 1
	for magnitude := range 128 {
		exponent, mantissa := magnitude>>mantissaBits, magnitude%(1<<mantissaBits)
		if exponent > 0 {
			mantissa += 1 << mantissaBits
		}
		value := float32(math.Ldexp(float64(mantissa), max(exponent, 1)-bias-mantissaBits))
		if notFinite(magnitude) {
			value = float32(math.NaN())
		}
		values[magnitude], values[128+magnitude] = value, -value
	}
	return &values
}

func decodeExponents() *[256]float32 {
	var values [256]float32
	for exponent := range 255 {
		values[exponent] = float32(math.Ldexp(1, exponent-127))
	}
	values[255] = float32(math.NaN())
	return &values
}

// fp8Scales has a scale for each block of a weight, row by row.
type fp8Scales struct {
	tensor checkpoint.Tensor
	block  [2]int
}

// scaleSuffixes all name a multiplier, whatever "inv" suggests.
var scaleSuffixes = []string{".weight_scale_inv", ".weight_scale", ".qscale_weight", ".scale"}

// takeScales removes the scales of a module's FP8 weight from the tensors.
func (f fp8Format) takeScales(tensors Tensors, module string, shape []int) (fp8Scales, error) {
	for _, suffix := range scaleSuffixes {
		tensor, ok := tensors[module+suffix]
		if !ok {
			continue
		}
		delete(tensors, module+suffix)
		if _, isFloat := floatTypes[tensor.DType]; !isFloat && byteValues[tensor.DType] == nil {
			return fp8Scales{}, fmt.Errorf("the tensor %s has type %v, which no scale has", module+suffix, tensor.DType)
		}
		if block, ok := f.findBlock(shape, tensor.Shape); ok {
			return fp8Scales{tensor, block}, nil
		}
		return fp8Scales{}, fmt.Errorf("the tensor %s has shape %v, which does not divide a weight of shape %v into blocks", module+suffix, tensor.Shape, shape)
	}
	if f.declared {
		return fp8Scales{}, fmt.Errorf("the tensor %s is missing: an FP8 weight needs it, or %s", module+scaleSuffixes[0], module+scaleSuffixes[1])
	}
	// The model was only cast to FP8.
	return fp8Scales{FloatTensor([]float32{1}), [2]int(shape)}, nil
}

// findBlock prefers a declared block, since the last of a row or column may be cut.
func (f fp8Format) findBlock(weight, scales []int) (block [2]int, ok bool) {
	grid := [2]int{1, 1}
	if copy(grid[:], scales); len(scales) > 2 || min(grid[0], grid[1]) < 1 {
		return block, false
	}
	for _, block := range f.blocks {
		if grid == [2]int{ceilDiv(weight[0], block[0]), ceilDiv(weight[1], block[1])} {
			return block, true
		}
	}
	return [2]int{weight[0] / grid[0], weight[1] / grid[1]}, weight[0]%grid[0] == 0 && weight[1]%grid[1] == 0
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// apply returns the weight in float32.
func (s fp8Scales) apply(weight checkpoint.Tensor) checkpoint.Tensor {
	weight.Data = bytes.Clone(weight.Data) // Only this goroutine survives a fault in a mapped file.
	rows, cols := weight.Shape[0], weight.Shape[1]
	scales, decoded := Floats(s.tensor), byteValues[weight.DType]
	values := make([]float32, rows*cols)
	var group sync.WaitGroup
	for first, band := 0, ceilDiv(rows, runtime.GOMAXPROCS(0)); first < rows; first += band {
		group.Go(func() {
			for row := first; row < min(first+band, rows); row++ {
				scale := scales[row/s.block[0]*ceilDiv(cols, s.block[1]):]
				for start, end := row*cols, (row+1)*cols; start < end; start, scale = start+s.block[1], scale[1:] {
					for i, code := range weight.Data[start:min(start+s.block[1], end)] {
						values[start+i] = decoded[code] * scale[0]
					}
				}
			}
		})
	}
	group.Wait()
	return FloatTensor(values, rows, cols)
}
