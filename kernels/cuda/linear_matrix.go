//go:build cuda || emulated

package cuda

// #include "linear/linear.h"
import "C"

import (
	"fmt"
	"math"
	"unsafe"

	"bora/internal/device"
	"bora/quant"
)

const (
	// The rules of quant.Quantize that the host applies.
	maxRotationBlock = 256
	columnFloor      = 0.05

	// maxChannels keeps the products' grids within CUDA's 65,535 blocks along y.
	maxChannels = 65535 * unitChannels
)

// searchScratchBytes bounds the rotated rows that wait for q4's search. Tests lower it.
var searchScratchBytes = 64 << 20

var (
	formats = map[quant.Profile]C.int{
		quant.None: C.BORA_FORMAT_NONE, quant.S0: C.BORA_FORMAT_S0, quant.Q4: C.BORA_FORMAT_Q4,
	}
	partTypes = map[device.DType]C.int{
		device.F32: C.BORA_PART_F32, device.F16: C.BORA_PART_F16, device.BF16: C.BORA_PART_BF16,
	}
)

// scratchMemory is device memory that is freed all together. After a failure it
// allocates nothing more, so err need only be looked at before the memory is used.
type scratchMemory struct {
	gpu    *gpu
	blocks []unsafe.Pointer
	err    error
}

func (s *scratchMemory) allocate(bytes int64) unsafe.Pointer {
	if s.err != nil || bytes == 0 {
		return nil
	}
	var block unsafe.Pointer
	if block, s.err = s.gpu.allocate(bytes); s.err == nil {
		s.blocks = append(s.blocks, block)
	}
	return block
}

// holding allocates a copy of data.
func (s *scratchMemory) holding(data []byte) unsafe.Pointer {
	block := s.allocate(int64(len(data)))
	if block != nil {
		s.err = s.gpu.upload(block, data)
	}
	return block
}

func (s *scratchMemory) free() {
	// Queued work may still use the memory. If that work failed, the next call reports it.
	_ = s.gpu.synchronize()
	for _, block := range s.blocks {
		s.gpu.free(block)
	}
	s.blocks, s.err = nil, nil
}

// deviceMatrix is a matrix in the stored layout, on the device. The host's copy
// has its sizes and scales, but may lack the weights.
type deviceMatrix struct {
	*quant.Matrix
	arrays C.bora_matrix
}

// describeMatrix refuses sizes that the kernels cannot take.
func describeMatrix(m *quant.Matrix) (*deviceMatrix, error) {
	if _, err := quant.ParseProfile(string(m.Profile)); err != nil {
		return nil, err
	}
	if m.Rows < 1 || m.Rows > maxChannels || m.Cols < 1 || m.Cols > C.BORA_MAX_LINEAR_COLS {
		return nil, fmt.Errorf("the CUDA back end takes matrices of up to %d rows and %d columns, not %d by %d",
			maxChannels, C.BORA_MAX_LINEAR_COLS, m.Rows, m.Cols)
	}
	return &deviceMatrix{m, C.bora_matrix{
		format:         formats[m.Profile],
		cols:           C.int(m.Cols),
		padded_cols:    C.int(m.PaddedCols()),
		rotation_block: C.int(m.RotationBlock),
	}}, nil
}

// weightArrays returns the host's arrays of weights: values, steps and offsets.
func weightArrays(m *quant.Matrix) [3][]byte {
	switch m.Profile {
	case quant.None:
		return [3][]byte{asBytes(m.Half)}
	case quant.S0:
		return [3][]byte{asBytes(m.Int8)}
	}
	return [3][]byte{m.Codes, m.Steps, asBytes(m.Offsets)}
}

// weightArrayBytes returns the sizes that weightArrays must have.
func weightArrayBytes(m *quant.Matrix) [3]int {
	count := m.Rows * m.PaddedCols()
	switch m.Profile {
	case quant.None:
		return [3]int{2 * count}
	case quant.S0:
		return [3]int{count}
	}
	return [3]int{count / 2, count / quant.GroupSize / 2, count / quant.GroupSize}
}

func (m *deviceMatrix) setWeightArrays(place func(index int) unsafe.Pointer) {
	m.arrays.values, m.arrays.steps, m.arrays.offsets = (*C.uint8_t)(place(0)), (*C.uint8_t)(place(1)), (*C.int8_t)(place(2))
}

func uploadMatrix(scratch *scratchMemory, stored *quant.Matrix) (*deviceMatrix, error) {
	m, err := describeMatrix(stored)
	if err != nil {
		return nil, err
	}
	arrays := weightArrays(stored)
	if [3]int{len(arrays[0]), len(arrays[1]), len(arrays[2])} != weightArrayBytes(stored) ||
		stored.Profile != quant.None && (len(stored.RowScale) != stored.Rows || len(stored.InputScale) != stored.PaddedCols()) {
		return nil, stored.Validate()
	}
	m.setWeightArrays(func(index int) unsafe.Pointer { return scratch.holding(arrays[index]) })
	m.arrays.row_scale = (*C.float)(scratch.holding(asBytes(stored.RowScale)))
	return m, scratch.err
}

// Quantize converts weights on the device. It needs room for them in both forms.
func (g *gpu) Quantize(source device.Floats, profile quant.Profile) (*quant.Matrix, error) {
	scratch := scratchMemory{gpu: g}
	defer scratch.free()
	m, err := quantizeMatrix(&scratch, source, profile)
	if err != nil {
		return nil, err
	}
	switch sizes := weightArrayBytes(m.Matrix); profile {
	case quant.None:
		m.Half = make([]uint16, sizes[0]/2)
	case quant.S0:
		m.Int8 = make([]int8, sizes[0])
	case quant.Q4:
		m.Codes, m.Steps, m.Offsets = make([]uint8, sizes[0]), make([]uint8, sizes[1]), make([]int8, sizes[2])
	}
	sources := [3]unsafe.Pointer{unsafe.Pointer(m.arrays.values), unsafe.Pointer(m.arrays.steps), unsafe.Pointer(m.arrays.offsets)}
	for i, array := range weightArrays(m.Matrix) {
		if len(array) == 0 {
			continue
		}
		if err := g.download(array, sources[i]); err != nil {
			return nil, err
		}
	}
	return m.Matrix, nil
}

func quantizeMatrix(scratch *scratchMemory, source device.Floats, profile quant.Profile) (*deviceMatrix, error) {
	stored := &quant.Matrix{Profile: profile, Rows: source.Rows(), Cols: source.Cols}
	k := stored.PaddedCols()
	if profile != quant.None {
		stored.RotationBlock = min(k&-k, maxRotationBlock)
	}
	m, err := describeMatrix(stored)
	if err != nil {
		return nil, err
	}
	parts, err := uploadParts(scratch, source)
	if err != nil {
		return nil, err
	}
	squares, err := m.survey(scratch, parts)
	if err != nil {
		return nil, err
	}

	sizes := weightArrayBytes(stored)
	m.setWeightArrays(func(index int) unsafe.Pointer { return scratch.allocate(int64(sizes[index])) })
	if profile != quant.None {
		if m.InputScale, err = inputScales(squares, source.InputRMS); err != nil {
			return nil, err
		}
		m.RowScale = make([]float32, m.Rows)
		m.arrays.input_scale = (*C.float)(scratch.holding(asBytes(m.InputScale)))
		m.arrays.row_scale = (*C.float)(scratch.allocate(4 * int64(m.Rows)))
	}
	searchRows := 0
	if profile == quant.Q4 {
		searchRows = min(m.Rows, searchScratchBytes/(4*k))
	}
	search := (*C.float)(scratch.allocate(4 * int64(searchRows*k)))
	if scratch.err != nil {
		return nil, scratch.err
	}
	for i := range parts {
		status := C.bora_quantize_part(&m.arrays, &parts[i], search, C.int(searchRows), scratch.gpu.stream)
		if err := check("quantizing weights", status); err != nil {
			return nil, err
		}
	}
	if profile == quant.None {
		return m, nil
	}
	return m, scratch.gpu.download(asBytes(m.RowScale), unsafe.Pointer(m.arrays.row_scale))
}

func uploadParts(scratch *scratchMemory, source device.Floats) ([]C.bora_part, error) {
	var parts []C.bora_part
	firstRow := 0
	for _, part := range source.Parts {
		kind, known := partTypes[part.DType]
		switch {
		case part.Rows == 0:
			continue
		case part.Data == nil:
			kind = C.BORA_PART_SYNTHETIC
		case !known || len(part.Data) != part.Rows*source.Cols*part.DType.Bytes():
			return nil, fmt.Errorf("%d bytes do not make %d by %d weights", len(part.Data), part.Rows, source.Cols)
		}
		parts = append(parts, C.bora_part{
			data: scratch.holding(part.Data), _type: kind, rows: C.int(part.Rows), first_row: C.int(firstRow),
			seed: C.uint32_t(part.Seed), amplitude: C.float(part.Amplitude),
		})
		firstRow += part.Rows
	}
	return parts, scratch.err
}

// survey returns each column's sum of squares, or names a weight that the profile cannot hold.
func (m *deviceMatrix) survey(scratch *scratchMemory, parts []C.bora_part) ([]float64, error) {
	g := scratch.gpu
	bands, fault := make([]float64, C.BORA_SURVEY_BANDS*m.Cols), []uint64{math.MaxUint64}
	deviceBands, deviceFault := scratch.holding(asBytes(bands)), scratch.holding(asBytes(fault))
	if scratch.err != nil {
		return nil, scratch.err
	}
	for i := range parts {
		status := C.bora_survey_part(&m.arrays, &parts[i], (*C.double)(deviceBands), (*C.ulonglong)(deviceFault), g.stream)
		if err := check("surveying weights", status); err != nil {
			return nil, err
		}
	}
	if err := g.download(asBytes(fault), deviceFault); err != nil {
		return nil, err
	}
	if at, cols := fault[0], uint64(m.Cols); at != math.MaxUint64 {
		return nil, fmt.Errorf("the weight at row %d, column %d is not finite, or too large for profile %s", at/cols, at%cols, m.Profile)
	}
	if err := g.download(asBytes(bands), deviceBands); err != nil {
		return nil, err
	}
	squares := bands[:m.Cols]
	for i, square := range bands[m.Cols:] {
		squares[i%m.Cols] += square
	}
	return squares, nil
}

// inputScales follows quant.Quantize, given each column's sum of squared weights.
func inputScales(squares []float64, inputRMS []float32) ([]float32, error) {
	scales, err := quant.ActivationScales(inputRMS, len(squares))
	var meanSquare float64
	for _, square := range squares {
		meanSquare += square / float64(len(squares))
	}
	if err != nil || meanSquare == 0 {
		return scales, err
	}
	for col, square := range squares {
		scales[col] *= float32(math.Sqrt(max(math.Sqrt(square/meanSquare), columnFloor)))
	}
	return scales, nil
}
