package eval

import (
	"math"
	"testing"
)

func TestExponentialsAreThoseOfMath(t *testing.T) {
	const top = 3
	logits := []float32{top, -800, float32(math.Inf(-1)), float32(math.NaN())}
	for x := float32(1e-6); x < 700; x *= 1.001 {
		logits = append(logits, top-x)
	}
	weights := make([]float64, len(logits))
	exponentials(weights, logits, top)
	for i, got := range weights {
		if want := math.Exp(float64(logits[i] - top)); math.IsNaN(got) != math.IsNaN(want) || math.Abs(got-want) > 1e-12*want {
			t.Errorf("for %v got %v, want %v", logits[i]-top, got, want)
		}
	}
}
