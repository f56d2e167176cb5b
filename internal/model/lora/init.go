package lora

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack"
	"gonum.org/v1/gonum/lapack/gonum"
)

// An initializer changes a base weight, [outputs][inputs], as peft does when it
// makes an adapter's first factors out of it. An adapter does not hold that
// change, so peft repeats it at every load too.
type initializer func(weight blas32.General, rank int, scale float32)

// removeFirstColumns is OLoRA's. The leading part of a QR decomposition is the
// weight's projection on the span of its first columns.
func removeFirstColumns(weight blas32.General, rank int, scale float32) {
	span := newBasis(weight.Rows)
	column := make([]float32, weight.Rows)
	for c := range min(rank, weight.Rows, weight.Cols) {
		for r := range column {
			column[r] = row(weight, r)[c]
		}
		span.extend(column)
	}
	q := narrow(span.General)
	blas32.Gemm(blas.Trans, blas.NoTrans, -scale, q, product(q, blas.NoTrans, weight), 1, weight)
}

// removePrincipalComponents is PiSSA's, whose first factors make up for the scale.
func removePrincipalComponents(weight blas32.General, rank int, _ float32) {
	v := principalDirections(weight, min(rank, weight.Rows, weight.Cols))
	blas32.Gemm(blas.NoTrans, blas.NoTrans, -1, product(weight, blas.Trans, v), v, 1, weight)
}

const (
	// krylovBlock vectors share each pass over the weight.
	krylovBlock = 4
	// krylovTolerance bounds an eigenvector's residual, relative to its eigenvalue.
	krylovTolerance = 1e-6
)

// principalDirections returns a weight's leading right singular vectors, as
// rows. It runs block Lanczos on WᵀW, since a whole decomposition would take
// many minutes for one matrix of a real model.
func principalDirections(weight blas32.General, count int) blas32.General {
	space := newBasis(weight.Cols)
	for range min(krylovBlock, weight.Cols) {
		space.extend(make([]float32, weight.Cols))
	}
	// images[i] is WᵀW times basis vector i, in the basis as far as it then reached.
	var images [][]float64
	for nextCheck := 2 * count; ; {
		pending := space.slice(len(images), space.Rows)
		outputs := product(weight, blas.Trans, narrow(pending))
		next := general(make([]float32, len(pending.Data)), weight.Cols)
		blas32.Gemm(blas.Trans, blas.NoTrans, 1, outputs, weight, 0, next)
		for image := range slices.Chunk(next.Data, next.Cols) {
			images = append(images, space.extend(image))
		}
		if size := len(images); size >= min(nextCheck, weight.Cols) {
			if vectors, done := leadingEigenvectors(images, count); done || size == weight.Cols {
				return product(narrow(vectors), blas.NoTrans, narrow(space.slice(0, size)))
			}
			nextCheck = size + size/4 + 1
		}
	}
}

// leadingEigenvectors solves the projected problem. It is done when the
// solutions' images hardly leave the vectors that have been multiplied.
func leadingEigenvectors(images [][]float64, count int) (vectors blas64.General, done bool) {
	size := len(images)
	projected, values := make([]float64, size*size), make([]float64, size)
	for i, image := range images {
		copy(projected[i*size:], image[:i+1])
	}
	vectors = blas64.General{Rows: count, Cols: size, Stride: size, Data: make([]float64, count*size)}
	if !(gonum.Implementation{}).Dsyev(lapack.EVCompute, blas.Lower, size, projected, size, values, make([]float64, 64*size), 64*size) {
		// Only values that are not finite do this, and the load then refuses the weight.
		vectors.Data[0] = math.NaN()
		return vectors, true
	}
	done = true
	for k := range count {
		column := size - 1 - k // The eigenvalues ascend.
		var outside [krylovBlock]float64
		for i, image := range images {
			weight := projected[i*size+column]
			vectors.Data[k*size+i] = weight
			for j, coordinate := range image[min(size, len(image)):] {
				outside[j] += weight * coordinate
			}
		}
		// The second term spares the directions that a weight of low rank lacks.
		if blas64.Nrm2(vector(outside[:])) > krylovTolerance*(values[column]+1e-3*values[size-1]) {
			done = false
		}
	}
	return vectors, done
}

// basis has orthonormal rows.
type basis struct {
	blas64.General
	random *rand.Rand
}

func newBasis(dimensions int) *basis {
	return &basis{blas64.General{Cols: dimensions, Stride: dimensions}, rand.New(rand.NewPCG(1, 1))}
}

func (b *basis) slice(from, to int) blas64.General {
	return blas64.General{Rows: to - from, Cols: b.Cols, Stride: b.Cols, Data: b.Data[from*b.Cols : to*b.Cols]}
}

// extend adds a row, unless the basis is whole, and returns the target's
// coordinates. The row is the target's new direction, or else a random one.
func (b *basis) extend(target []float32) (coordinates []float64) {
	rest := make([]float64, b.Cols)
	for i, value := range target {
		rest[i] = float64(value)
	}
	length := blas64.Nrm2(vector(rest))
	coordinates, left := b.orthogonalize(rest)
	if b.Rows == b.Cols {
		return coordinates
	}
	coordinates = append(coordinates, left)
	if left <= 1e-10*length {
		for i := range rest {
			rest[i] = b.random.NormFloat64()
		}
		_, left = b.orthogonalize(rest)
	}
	blas64.Scal(1/left, vector(rest))
	b.Rows, b.Data = b.Rows+1, append(b.Data, rest...)
	return coordinates
}

// orthogonalize takes the basis out of a vector twice, as once leaves too much rounding error.
func (b *basis) orthogonalize(rest []float64) (coordinates []float64, length float64) {
	coordinates, pass := make([]float64, b.Rows), vector(make([]float64, b.Rows))
	for range 2 * min(b.Rows, 1) {
		blas64.Gemv(blas.NoTrans, 1, b.General, vector(rest), 0, pass)
		blas64.Gemv(blas.Trans, -1, b.General, pass, 1, vector(rest))
		blas64.Axpy(1, pass, vector(coordinates))
	}
	return coordinates, blas64.Nrm2(vector(rest))
}

func vector(values []float64) blas64.Vector {
	return blas64.Vector{N: len(values), Inc: 1, Data: values}
}

func narrow(m blas64.General) blas32.General {
	values := make([]float32, len(m.Data))
	for i, value := range m.Data {
		values[i] = float32(value)
	}
	return general(values, m.Cols)
}

// product returns a·b or a·bᵀ.
func product(a blas32.General, transpose blas.Transpose, b blas32.General) blas32.General {
	cols := b.Cols
	if transpose == blas.Trans {
		cols = b.Rows
	}
	result := general(make([]float32, a.Rows*cols), cols)
	blas32.Gemm(blas.NoTrans, transpose, 1, a, b, 0, result)
	return result
}
