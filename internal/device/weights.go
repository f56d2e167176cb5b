package device

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"bora/quant"
)

// LinearSpec describes a linear layer with everything that a back end may fuse
// into it: dst = activation(weights · norm(src) + bias), or dst += the same.
//
// The weights in Stored and Floats are valid only during the call that takes them.
type LinearSpec struct {
	// Borrowed, unless nil, is a layer that another runner of the same device has
	// loaded, and which outlives this runner. Its memory is shared, and counts as
	// the lender's. The other fields are then ignored.
	Borrowed Linear

	// Stored is the weights if they are quantized already. If it is nil, the
	// device quantizes Floats to Profile.
	Stored  *quant.Matrix
	Floats  Floats
	Profile quant.Profile

	// Norm may be nil.
	Norm *Norm
	// Bias has a value per row of the weights, or is nil.
	Bias       []float32
	Activation Activation
	// Accumulate adds the result to dst. It never comes with an Activation.
	Accumulate bool
	// Adaptable, unless nil, divides the weights' rows into parts that each take an
	// adapter's Update. Under SwiGLU they are the two halves.
	Adaptable []int
}

// Norm is an RMS norm or, if Centered, a layer norm.
type Norm struct {
	Gain []float32
	// Bias may be nil.
	Bias     []float32
	Epsilon  float32
	Centered bool
}

// Activation is the function applied to a linear layer's products.
type Activation int

const (
	// Identity leaves the products as they are.
	Identity Activation = iota
	// SwiGLU takes weights whose first half of rows is the gate and second half
	// the up projection, and gives silu(gate) * up: half as many columns.
	SwiGLU
	// GELU is GPT-2's, with the tanh approximation.
	GELU
)

// DType is the type of a checkpoint's floating-point values.
type DType int

// The types that checkpoints are published in.
const (
	F32 DType = iota
	F16
	BF16
)

// Bytes is the size of one value.
func (t DType) Bytes() int {
	if t == F32 {
		return 4
	}
	return 2
}

// Floats is a matrix of unquantized weights whose rows are those of its parts,
// stacked: query, key and value, say.
type Floats struct {
	Cols  int
	Parts []Part
	// InputRMS, unless nil, is the root mean square of what each column will be
	// multiplied by. The quantizers use it as quant.Quantize does.
	InputRMS []float32
}

// Part is some of the rows of a Floats.
type Part struct {
	Rows int
	// Data is row-major and little-endian, and need not be aligned. If it is
	// nil, the device makes the values itself, as SyntheticWeight does.
	Data  []byte
	DType DType

	// Seed and Amplitude define the values when Data is nil.
	Seed      uint32
	Amplitude float32
}

// Rows is the number of rows in all parts.
func (f Floats) Rows() int {
	rows := 0
	for _, part := range f.Parts {
		rows += part.Rows
	}
	return rows
}

// Float32s returns the whole matrix, row-major. It is the plain twin of the
// back ends' own conversions, for references and small tensors.
func (f Floats) Float32s() []float32 {
	values := make([]float32, 0, f.Rows()*f.Cols)
	for _, part := range f.Parts {
		for i := range part.Rows * f.Cols {
			values = append(values, part.at(i))
		}
	}
	return values
}

func (p Part) at(index int) float32 {
	switch {
	case p.Data == nil:
		return SyntheticWeight(p.Seed, uint32(index)) * p.Amplitude
	case p.DType == F16:
		return float16.Frombits(binary.LittleEndian.Uint16(p.Data[2*index:])).Float32()
	case p.DType == BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(p.Data[2*index:])) << 16)
	}
	return math.Float32frombits(binary.LittleEndian.Uint32(p.Data[4*index:]))
}

// SyntheticWeight is element index (row*Cols + column, within its part) of a
// seeded random matrix: uniform in [-1, 1), and exactly the same on every
// device. The mixing is MurmurHash3's 32-bit finalizer.
func SyntheticWeight(seed, index uint32) float32 {
	h := index + seed*0x9e3779b9
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	h ^= h >> 16
	return float32(int32(h)>>8) / (1 << 23)
}
