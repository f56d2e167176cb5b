// Package quant defines Bora's weight formats and their reference arithmetic.
// The back ends implement the same arithmetic faster; docs/quantization.md
// gives the reasons behind it. Everything here is safe for concurrent use.
package quant

import "fmt"

// Profile names a weight format.
type Profile string

const (
	// None is float16 weights, the reference for the other two.
	None Profile = "none"
	// S0 is int8 weights multiplied by int8 activations.
	S0 Profile = "s0"
	// Q4 is 4-bit weights that expand to int8 and then multiply as S0 does.
	Q4 Profile = "q4"
)

// ParseProfile returns the profile that a user named.
func ParseProfile(name string) (Profile, error) {
	switch profile := Profile(name); profile {
	case None, S0, Q4:
		return profile, nil
	}
	return "", fmt.Errorf("unknown profile %q: choose s0, q4 or none", name)
}

const (
	// GroupSize is the number of consecutive Q4 weights that share a step and an offset.
	GroupSize = 32

	columnAlignment = 64
)

// Matrix is a linear layer's weights in the stored layout, which is the same on
// every device. Rows are output channels. Every slice is row-major over
// PaddedCols columns, which are written K below; the source is taken to be zero
// past Cols.
//
// For S0 and Q4, a product with the input row x is
//
//	r    = rotate(x * InputScale)   // Hadamard, in blocks of RotationBlock
//	a    = round(r * (127 / max|r|))
//	y[n] = float32(Σ a[k]·w[n][k]) * (max|r| / 127) * RowScale[n]
//
// where w is the int8 weight, never beyond ±127, and halves round to even.
type Matrix struct {
	Profile    Profile
	Rows, Cols int

	// Half holds None's weights as IEEE float16 bits, [Rows][K].
	Half []uint16

	// RotationBlock is the size of the orthonormal Sylvester-Hadamard blocks: a
	// power of two, from 64 to 256, that divides K.
	RotationBlock int
	// InputScale is [K].
	InputScale []float32
	// RowScale is [Rows].
	RowScale []float32

	// Int8 holds S0's weights, [Rows][K].
	Int8 []int8

	// Codes holds Q4's q, from 0 to 15, [Rows][K/2]; the even column is the low
	// nibble. The int8 weight is q*step + offset.
	Codes []uint8
	// Steps holds each Q4 group's step minus one, [Rows][K/64]; the even group
	// is the low nibble.
	Steps []uint8
	// Offsets holds each Q4 group's offset, [Rows][K/32].
	Offsets []int8
}

// PaddedCols is Cols rounded up to a multiple of 64.
func (m *Matrix) PaddedCols() int {
	return (m.Cols + columnAlignment - 1) / columnAlignment * columnAlignment
}
