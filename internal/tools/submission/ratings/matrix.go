package ratings

import (
	"math"

	"gonum.org/v1/gonum/floats"
)

// matrix is the lower triangle of a positive definite matrix, by rows.
type matrix [][]float64

func newMatrix(size int) matrix {
	m := make(matrix, size)
	for i := range m {
		m[i] = make([]float64, i+1)
	}
	return m
}

// dot runs over the length of a.
func dot(a, b []float64) float64 { return floats.Dot(a, b[:len(a)]) }

// factor replaces the matrix by its Cholesky factor, which the other methods need.
func (m matrix) factor(yield func()) {
	for i, row := range m {
		yield()
		for j := range i {
			row[j] = (row[j] - dot(row[:j], m[j])) / m[j][j]
		}
		row[i] = math.Sqrt(row[i] - dot(row[:i], row))
	}
}

// forward solves L·x = b in place. b holds the last entries of a vector whose others are zero.
func (m matrix) forward(b []float64) {
	first := len(m) - len(b)
	for i, row := range m[first:] {
		b[i] = (b[i] - dot(b[:i], row[first:])) / row[first+i]
	}
}

// solve multiplies b by the inverse of the original matrix, in place.
func (m matrix) solve(b []float64) {
	m.forward(b)
	for i := len(m) - 1; i >= 0; i-- {
		b[i] /= m[i][i]
		for j := range i {
			b[j] -= m[i][j] * b[i]
		}
	}
}

// roots are the columns of the factor's inverse, each from the diagonal down.
type roots [][]float64

func (m matrix) inverseRoots(yield func()) roots {
	columns := make(roots, len(m))
	for i := range columns {
		yield()
		columns[i] = make([]float64, len(m)-i)
		columns[i][0] = 1
		m.forward(columns[i])
	}
	return columns
}

// inverse is entry (i, j) of the original matrix's inverse.
func (r roots) inverse(i, j int) float64 {
	early, late := min(i, j), max(i, j)
	return dot(r[late], r[early][late-early:])
}
