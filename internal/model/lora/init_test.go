package lora

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

// withSingularValues returns a matrix that has them, and random singular vectors that depend on their number alone.
func withSingularValues(rows, cols int, values []float32) blas32.General {
	left, right := newBasis(rows), newBasis(cols)
	right.random = rand.New(rand.NewPCG(2, 2))
	left.random = rand.New(rand.NewPCG(3, 3))
	for range values {
		left.extend(make([]float32, rows))
		right.extend(make([]float32, cols))
	}
	u, result := narrow(left.General), general(make([]float32, rows*cols), cols)
	for i, value := range values {
		blas32.Scal(value, blas32.Vector{N: rows, Inc: 1, Data: row(u, i)})
	}
	blas32.Gemm(blas.Trans, blas.NoTrans, 1, u, narrow(right.General), 0, result)
	return result
}

func TestPrincipalComponentsAreRemoved(t *testing.T) {
	// A trained matrix has a few large values, and then many that lie close together.
	flat := []float32{30, 8}
	for i := range 198 {
		flat = append(flat, 2-float32(i)/100)
	}
	for name, c := range map[string]struct {
		rows, cols, rank int
		values           []float32
	}{
		"tall": {300, 200, 6, flat}, "wide": {200, 300, 6, flat}, "whole": {9, 7, 7, flat[:7]},
		"of low rank": {90, 70, 8, flat[:3]}, "zero": {90, 70, 2, []float32{0}}, "repeated": {90, 70, 3, []float32{2, 2, 2, 1}},
	} {
		got, rest := withSingularValues(c.rows, c.cols, c.values), slices.Clone(c.values)
		clear(rest[:min(c.rank, len(rest))])
		removePrincipalComponents(got, c.rank, 1)
		for i, want := range withSingularValues(c.rows, c.cols, rest).Data {
			if !(math.Abs(float64(got.Data[i]-want)) < 2e-5) {
				t.Fatalf("%s: element %d is %g, want %g", name, i, got.Data[i], want)
			}
		}
	}
}

func TestADamagedWeightStaysDamaged(t *testing.T) {
	for _, initialize := range []initializer{removePrincipalComponents, removeFirstColumns} {
		weight := withSingularValues(40, 30, []float32{1})
		weight.Data[0] = float32(math.NaN())
		if initialize(weight, 2, 1); !math.IsNaN(float64(weight.Data[0])) {
			t.Errorf("NaN became %g", weight.Data[0])
		}
	}
}

func BenchmarkPiSSA(b *testing.B) {
	weight := general(make([]float32, 2048*2048), 2048)
	for b.Loop() {
		for i := range weight.Data {
			weight.Data[i] = float32(rand.NormFloat64())
		}
		removePrincipalComponents(weight, 16, 1)
	}
}
