package quant

import (
	"bytes"
	"fmt"
	"math"
	"unsafe"
)

// maxCols keeps a sum of products of ±127 within an int32.
const maxCols = math.MaxInt32 / (maxInt8 * maxInt8)

// Validate reports the first way in which the matrix breaks its format. The
// back ends rely on a matrix being valid.
func (m *Matrix) Validate() error {
	if _, err := ParseProfile(string(m.Profile)); err != nil {
		return err
	}
	if m.Rows < 1 || m.Rows > math.MaxInt32 || m.Cols < 1 || m.Cols > maxCols {
		return fmt.Errorf("a matrix cannot be %d by %d", m.Rows, m.Cols)
	}
	if err := m.validateLengths(); err != nil || m.Profile == None {
		return err
	}
	block := m.RotationBlock
	if block < minRotationBlock || block > maxRotationBlock || block&(block-1) != 0 || m.PaddedCols()%block != 0 {
		return fmt.Errorf("the rotation block is %d: it must be 64, 128 or 256, and divide %d", block, m.PaddedCols())
	}
	for _, scales := range [][]float32{m.InputScale, m.RowScale} {
		for _, scale := range scales {
			if !isFinite(scale) {
				return fmt.Errorf("a scale is %g", scale)
			}
		}
	}
	return m.validateRange()
}

func (m *Matrix) validateLengths() error {
	type length struct {
		field     string
		got, want int
	}
	k := m.PaddedCols()
	scales := []length{{"InputScale", len(m.InputScale), k}, {"RowScale", len(m.RowScale), m.Rows}}
	lengths := map[Profile][]length{
		None: {{"Half", len(m.Half), m.Rows * k}},
		S0:   append(scales, length{"Int8", len(m.Int8), m.Rows * k}),
		Q4: append(scales,
			length{"Codes", len(m.Codes), m.Rows * k / 2},
			length{"Steps", len(m.Steps), m.Rows * k / GroupSize / 2},
			length{"Offsets", len(m.Offsets), m.Rows * k / GroupSize}),
	}
	for _, l := range lengths[m.Profile] {
		if l.got != l.want {
			return fmt.Errorf("%s has %d values, but a %d by %d %s matrix needs %d", l.field, l.got, m.Rows, m.Cols, m.Profile, l.want)
		}
	}
	return nil
}

func (m *Matrix) validateRange() error {
	if m.Profile == S0 {
		// Searching bytes runs at memory speed, which matters for 24 GB of weights.
		raw := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(m.Int8))), len(m.Int8))
		if at := bytes.IndexByte(raw, 0x80); at >= 0 {
			return fmt.Errorf("row %d has a weight of -128", at/m.PaddedCols())
		}
		return nil
	}
	for group := range m.Offsets {
		if step, offset := m.groupLevels(group); offset < -maxInt8 || offset+maxCode*step > maxInt8 {
			return fmt.Errorf("row %d has a group with step %d and offset %d, which reaches beyond ±127", group*GroupSize/m.PaddedCols(), step, offset)
		}
	}
	return nil
}
