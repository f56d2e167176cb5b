package quant

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func gaussian(seed uint64, count int) []float32 {
	random := rand.New(rand.NewPCG(seed, 0))
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func relativeError(got, want []float32) float64 {
	var missed, total float64
	for i := range want {
		missed += math.Pow(float64(got[i]-want[i]), 2)
		total += math.Pow(float64(want[i]), 2)
	}
	return math.Sqrt(missed / total)
}

func exactProduct(weights, src []float32, cols int) []float32 {
	var product []float32
	for input := range slices.Chunk(src, cols) {
		for row := range slices.Chunk(weights, cols) {
			var sum float64
			for col := range row {
				sum += float64(row[col]) * float64(input[col])
			}
			product = append(product, float32(sum))
		}
	}
	return product
}

func mustQuantize(t *testing.T, weights []float32, rows, cols int, profile Profile) *Matrix {
	t.Helper()
	m, err := Quantize(weights, rows, cols, profile, nil)
	if err == nil {
		err = m.Validate()
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// The bounds are each format's step over √12, for Gaussian values: 2^-11 of a
// value, 4σ/127, and a sixteenth of a group's range of about 4.2σ.
func TestErrorIsTheFormatsRoundingNoise(t *testing.T) {
	for profile, bound := range map[Profile]float64{None: 0.0003, S0: 0.0095, Q4: 0.08} {
		for _, cols := range []int{100, 192, 512} {
			weights, src := gaussian(1, 48*cols), gaussian(2, 16*cols)
			m := mustQuantize(t, weights, 48, cols, profile)
			if got := relativeError(m.Dequantize(), weights); got > bound {
				t.Errorf("%s, %d columns: weights are off by %.4f", profile, cols, got)
			}
			product := make([]float32, 16*48)
			m.Apply(product, src)
			if got := relativeError(product, exactProduct(weights, src, cols)); got > bound*math.Sqrt2 {
				t.Errorf("%s, %d columns: the product is off by %.4f", profile, cols, got)
			}
		}
	}
}

func TestHugeActivationMeetingSmallWeights(t *testing.T) {
	const rows, cols, outlier = 64, 512, 7
	weights, src := gaussian(3, rows*cols), gaussian(4, cols)
	src[outlier] = 300
	for row := range rows {
		weights[row*cols+outlier] /= 100
	}
	product := make([]float32, rows)
	mustQuantize(t, weights, rows, cols, S0).Apply(product, src)
	// A bare scale per token would round to steps of 300/127, an error of 0.68.
	if got := relativeError(product, exactProduct(weights, src, cols)); got > 0.04 {
		t.Errorf("the product is off by %.3f", got)
	}
}

func TestCalibratedColumnScales(t *testing.T) {
	// The weights' RMS is 2 and the inputs' 1, and the last column is at the floor of both.
	weights, inputRMS := []float32{3, 2, -2, 2, 2, 1.7320508, 0}, []float32{1, 2, 1, 1, 0, 0, 0}
	m, err := Quantize(weights, 1, 7, S0, inputRMS)
	if err != nil {
		t.Fatal(err)
	}
	for col, ratio := range []float64{1.5, 0.5, 1, 1, 1 / 0.05, 0.8660254 / 0.05, 1, 1} {
		if got := float64(m.InputScale[col]); math.Abs(got/math.Sqrt(ratio)-1) > 1e-6 {
			t.Errorf("column %d has the scale %g, want the root of %g", col, got, ratio)
		}
	}
}

func TestCalibrationSparesTheColumnOfAHugeActivation(t *testing.T) {
	const rows, cols, outlier = 64, 512, 7
	weights, src, inputRMS := gaussian(5, rows*cols), gaussian(6, cols), slices.Repeat([]float32{1}, cols)
	src[outlier], inputRMS[outlier] = 300, 300
	for _, profile := range []Profile{S0, Q4} {
		calibrated, err := Quantize(weights, rows, cols, profile, inputRMS)
		if err != nil {
			t.Fatal(err)
		}
		var errors [2]float64
		for i, m := range []*Matrix{mustQuantize(t, weights, rows, cols, profile), calibrated} {
			product := make([]float32, rows)
			m.Apply(product, src)
			errors[i] = relativeError(product, exactProduct(weights, src, cols))
		}
		if errors[1] > errors[0]/4 {
			t.Errorf("%s: the product is off by %.4f, and by %.4f without calibration", profile, errors[1], errors[0])
		}
	}
}

func TestRotationIsSylvesters(t *testing.T) {
	for column := range uint(64) {
		values := make([]float32, 128)
		values[64+column] = 8
		rotate(values, 64)
		for row := range uint(64) {
			want := float32(1 - 2*(bits.OnesCount(row&column)%2))
			if values[row] != 0 || values[64+row] != want {
				t.Fatalf("H[%d][%d] is %g, want %g; the other block has %g", row, column, values[64+row], want, values[row])
			}
		}
	}
}

func TestQ4Layout(t *testing.T) {
	m := &Matrix{Profile: Q4, Rows: 1, Cols: 64, Codes: make([]uint8, 32), Steps: []uint8{0xf2}, Offsets: []int8{-5, -127}}
	m.Codes[0], m.Codes[16] = 0x41, 0xf0
	row := m.int8Row(0, make([]int8, 64))
	if got, want := []int8{row[0], row[1], row[32], row[33]}, []int8{1*3 - 5, 4*3 - 5, -127, 15*16 - 127}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestZerosStayZero(t *testing.T) {
	for _, profile := range []Profile{None, S0, Q4} {
		product := []float32{1, 1, 1, 1}
		mustQuantize(t, make([]float32, 2*64), 2, 64, profile).Apply(product[:2], gaussian(5, 64))
		mustQuantize(t, gaussian(6, 2*64), 2, 64, profile).Apply(product[2:], make([]float32, 64))
		if !slices.Equal(product, make([]float32, 4)) {
			t.Errorf("%s: got %v", profile, product)
		}
	}
}

func TestUnrepresentableWeightsAreRefused(t *testing.T) {
	for profile, weight := range map[Profile]float64{None: 1e5, S0: math.NaN(), Q4: math.Inf(-1)} {
		_, err := Quantize([]float32{0, 0, 0, float32(weight)}, 2, 2, profile, nil)
		if err == nil || !strings.Contains(err.Error(), "row 1, column 1") {
			t.Errorf("%s: got %v", profile, err)
		}
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	for _, test := range []struct {
		profile Profile
		damage  func(*Matrix)
		want    string
	}{
		{None, func(m *Matrix) { m.Half = m.Half[1:] }, "Half has 127"},
		{S0, func(m *Matrix) { m.Int8[70] = -128 }, "row 1 has a weight of -128"},
		{S0, func(m *Matrix) { m.RotationBlock = 128 }, "rotation block is 128"},
		{S0, func(m *Matrix) { m.RowScale[0] = float32(math.NaN()) }, "a scale is NaN"},
		{Q4, func(m *Matrix) { m.Offsets[3] = 120 }, "beyond ±127"},
		{Q4, func(m *Matrix) { m.Steps = nil }, "Steps has 0"},
	} {
		m := mustQuantize(t, gaussian(7, 2*64), 2, 64, test.profile)
		test.damage(m)
		if err := m.Validate(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
