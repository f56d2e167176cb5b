package quant

import "slices"

const (
	maxCode = 15
	maxStep = 16
)

// grid is a Q4 group's 16 levels: offset, offset + step, and so on.
type grid struct {
	step, offset float32
}

// newGrid returns the grid nearest to the given one whose levels are all whole
// numbers within ±127.
func newGrid(step, offset float32) grid {
	return grid{step, min(max(round(offset), -maxInt8), maxInt8-maxCode*step)}
}

func (g grid) code(value float32) float32 {
	return min(max(round((value-g.offset)/g.step), 0), maxCode)
}

// residuals returns the sum and the sum of squares of what the grid misses.
func (g grid) residuals(values []float32) (sum, squares float32) {
	for _, value := range values {
		residual := value - (g.code(value)*g.step + g.offset)
		sum += residual
		squares += residual * residual
	}
	return sum, squares
}

// searchGrid tries three steps around the one that spans the values, each at
// three places around their middle, and moves each trial by its mean residual.
func searchGrid(values []float32) grid {
	low, high := slices.Min(values), slices.Max(values)
	spanningStep := round((high - low) / (maxCode + 0.5))
	var best grid
	var bestSquares float32
	for _, stepChange := range [...]float32{0, -1, 1} {
		step := min(max(spanningStep+stepChange, 1), maxStep)
		for _, shift := range [...]float32{0, -0.3, 0.3} {
			trial := newGrid(step, (low+high)/2+(shift-maxCode/2.0)*step)
			sum, _ := trial.residuals(values)
			trial = newGrid(step, trial.offset+sum/GroupSize)
			if _, squares := trial.residuals(values); best.step == 0 || squares < bestSquares {
				best, bestSquares = trial, squares
			}
		}
	}
	return best
}

// storeGroup quantizes values, which are in int8 units, as the matrix's given group.
func (m *Matrix) storeGroup(group int, values []float32) {
	g := searchGrid(values)
	m.Offsets[group] = int8(g.offset)
	setNibble(m.Steps, group, uint8(g.step)-1)
	for i, value := range values {
		setNibble(m.Codes, group*GroupSize+i, uint8(g.code(value)))
	}
}

// groupLevels returns a stored group's step and offset.
func (m *Matrix) groupLevels(group int) (step, offset int) {
	return int(nibble(m.Steps, group)) + 1, int(m.Offsets[group])
}

// expandRow writes the int8 weights of a Q4 row.
func (m *Matrix) expandRow(dst []int8, row int) {
	first := row * len(dst)
	for col := range dst {
		step, offset := m.groupLevels((first + col) / GroupSize)
		dst[col] = int8(int(nibble(m.Codes, first+col))*step + offset)
	}
}

func nibble(packed []uint8, index int) uint8 {
	return packed[index/2] >> (index % 2 * 4) & 0xf
}

func setNibble(zeroed []uint8, index int, value uint8) {
	zeroed[index/2] |= value << (index % 2 * 4)
}
