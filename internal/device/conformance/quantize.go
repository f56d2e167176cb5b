package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"bora/internal/device"
	"bora/quant"
)

var profiles = []quant.Profile{quant.S0, quant.Q4, quant.None}

func quantizeChecks() []Check {
	var checks []Check
	for _, profile := range profiles {
		add := func(name string, source func(random) device.Floats) {
			checks = append(checks, Check{fmt.Sprintf("quantize/%s/%s", profile, name), func(dev device.Device) error {
				return checkQuantize(dev, source(newRandom(len(name))), profile)
			}})
		}
		add("mixed-parts", func(r random) device.Floats { return r.mixedFloats(35, 512, 0.02) })
		add("padded", func(r random) device.Floats { return r.mixedFloats(17, 99, 0.02) })
		add("one-row", func(r random) device.Floats { return floatsOf(r.normal(384, 1), 384, device.F32) })
		add("all-zero", func(random) device.Floats { return floatsOf(make([]float32, 3*64), 64, device.BF16) })
		add("uneven", unevenWeights)
		add("calibrated", calibratedWeights)
		add("silent-inputs", func(r random) device.Floats {
			source := r.mixedFloats(5, 64, 1)
			source.InputRMS = make([]float32, source.Cols)
			return source
		})
		checks = append(checks, Check{fmt.Sprintf("quantize/%s/borrowed", profile), func(dev device.Device) error {
			return checkBorrowedLayer(dev, profile)
		}})
		checks = append(checks, Check{fmt.Sprintf("quantize/%s/refusals", profile), func(dev device.Device) error {
			return checkQuantizeRefusals(dev, profile)
		}})
	}
	return checks
}

// unevenWeights has zero, huge and tiny rows and columns.
func unevenWeights(r random) device.Floats {
	const rows, cols = 40, 192
	rowScale, columnScale := filled(rows, 1), filled(cols, 1)
	rowScale[0], rowScale[7], rowScale[rows-1] = 0, 8, 1e-3
	columnScale[3], columnScale[70], columnScale[71], columnScale[cols-1] = 100, 1e-4, 0, 0
	values := r.normal(rows*cols, 0.05)
	for i := range values {
		values[i] *= rowScale[i/cols] * columnScale[i%cols]
	}
	return floatsOf(values, cols, device.F32)
}

// calibratedWeights has padding, and inputs that are huge, tiny and zero.
func calibratedWeights(r random) device.Floats {
	source := r.mixedFloats(19, 150, 0.05)
	source.InputRMS = r.between(source.Cols, 0.2, 3)
	source.InputRMS[0], source.InputRMS[70], source.InputRMS[source.Cols-1] = 90, 1e-6, 0
	return source
}

// A device may break ties and order sums its own way, which changes single
// weights but hardly their error's root mean square.
const (
	matrixErrorRatio = 1.03
	rowErrorRatio    = 1.25
)

func checkQuantize(dev device.Device, source device.Floats, profile quant.Profile) error {
	rows, cols, weights := source.Rows(), source.Cols, source.Float32s()
	got, err := dev.Quantize(source, profile)
	if err != nil {
		return err
	}
	if got.Profile != profile || got.Rows != rows || got.Cols != cols {
		return fmt.Errorf("got a %d×%d %s matrix, want %d×%d %s", got.Rows, got.Cols, got.Profile, rows, cols, profile)
	}
	if err := got.Validate(); err != nil {
		return err
	}
	if profile == quant.None {
		return verifyHalves(got, weights)
	}
	reference, err := quant.Quantize(weights, rows, cols, profile, source.InputRMS)
	if err != nil {
		return err
	}
	if got.RotationBlock != reference.RotationBlock {
		return fmt.Errorf("the rotation block is %d, want %d", got.RotationBlock, reference.RotationBlock)
	}
	if err := compareRows(got.InputScale[:cols], cols, func(int) []expected {
		want := exactly(reference.InputScale[:cols])
		for i, e := range want {
			want[i] = e.widened(e.value * singleSlack)
		}
		return want
	}); err != nil {
		return describe(err, "InputScale")
	}
	gotErrors, referenceErrors := squaredErrors(got, weights), squaredErrors(reference, weights)
	var gotTotal, referenceTotal float64
	for row, allowed := range referenceErrors {
		if !(gotErrors[row] <= allowed*rowErrorRatio*rowErrorRatio) {
			return fmt.Errorf("row %d has an error of %.3g, the reference %.3g", row, math.Sqrt(gotErrors[row]), math.Sqrt(allowed))
		}
		gotTotal, referenceTotal = gotTotal+gotErrors[row], referenceTotal+allowed
	}
	if gotTotal > referenceTotal*matrixErrorRatio*matrixErrorRatio {
		return fmt.Errorf("the error is %.3f times the reference's", math.Sqrt(gotTotal/referenceTotal))
	}
	return nil
}

func verifyHalves(got *quant.Matrix, weights []float32) error {
	for row := range got.Rows {
		for column, bits := range rowOf(got.Half, got.PaddedCols(), row) {
			var want float32
			if column < got.Cols {
				want = float16.Fromfloat32(weights[row*got.Cols+column]).Float32()
			}
			if value := float16.Frombits(bits).Float32(); value != want {
				return fmt.Errorf("row %d, column %d is %g, want %g", row, column, value, want)
			}
		}
	}
	return nil
}

// squaredErrors returns each row's, with every column in units of its own scale
// so that a few huge columns cannot hide the rest.
func squaredErrors(m *quant.Matrix, weights []float32) []float64 {
	sums := make([]float64, m.Rows)
	for row := range sums {
		restored := weightRow(m, row)
		rotate(restored, m.RotationBlock)
		for column, weight := range rowOf(weights, m.Cols, row) {
			distance := restored[column]*float64(m.RowScale[row]) - float64(weight)/float64(m.InputScale[column])
			sums[row] += distance * distance
		}
	}
	return sums
}

func checkQuantizeRefusals(dev device.Device, profile quant.Profile) error {
	const rows, cols = 5, 70
	type refusal struct {
		value float32
		dtype device.DType
		index int
	}
	refusals := []refusal{{nan, device.BF16, rows*cols - 1}, {infinity, device.F16, 0}, {-infinity, device.F32, 2*cols + 33}}
	if profile == quant.None {
		refusals = append(refusals, refusal{70000, device.BF16, cols})
	}
	clean := newRandom(rows).normal(rows*cols, 1)
	for _, bad := range refusals {
		weights := slices.Clone(clean)
		weights[bad.index] = bad.value
		source := floatsOf(weights, cols, bad.dtype)
		if _, err := dev.Quantize(source, profile); err == nil {
			return fmt.Errorf("a weight of %g was accepted by Quantize", bad.value)
		}
		if err := withRig(dev, irregularScript(1), noAttention, func(r *rig) error {
			if _, err := r.runner.LoadLinear(device.LinearSpec{Floats: source, Profile: profile}); err == nil {
				return fmt.Errorf("a weight of %g was accepted by LoadLinear", bad.value)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	for _, inputRMS := range [][]float32{filled(cols-1, 1), filled(cols, nan), filled(cols, -1)} {
		source := floatsOf(clean, cols, device.F32)
		source.InputRMS = inputRMS
		if _, err := dev.Quantize(source, profile); err == nil && profile != quant.None {
			return fmt.Errorf("%d inputs with an RMS of %g were accepted for %d columns", len(inputRMS), inputRMS[0], cols)
		}
	}
	return describe(checkQuantize(dev, floatsOf(clean, cols, device.F32), profile), "after a refusal")
}

// checkBorrowedLayer does as calibration does. A layer that is quantized at load gives
// what the stored one gives, to the bit: in a runner that borrows it, and then in its own.
func checkBorrowedLayer(dev device.Device, profile quant.Profile) error {
	const rows = 5
	random := newRandom(rows)
	source := calibratedWeights(random)
	inputs := random.normal(rows*source.Cols, 1)
	stored, err := dev.Quantize(source, profile)
	if err != nil {
		return err
	}
	s := &script{alphabet: 1}
	step := s.stepOfSize(device.PerToken, rows)
	compare := func(r *rig, layer device.Linear) error {
		twin, src := r.linear(device.LinearSpec{Stored: stored}), r.tensor(device.PerToken, source.Cols)
		got, want := r.tensor(device.PerToken, stored.Rows), r.tensor(device.PerToken, stored.Rows)
		if err := r.prepare(func(ops device.Ops) {
			ops.Apply(got, src, layer)
			ops.Apply(want, src, twin)
		}); err != nil {
			return err
		}
		r.write(src, inputs)
		r.spoil(got, rows)
		r.run(&step.batch)
		if !sameBits(r.read(got, rows), r.read(want, rows)) {
			return errors.New("the layer differs from the stored one")
		}
		return nil
	}
	return withRig(dev, s, noAttention, func(lender *rig) error {
		layer := lender.linear(device.LinearSpec{Floats: source, Profile: profile})
		if lender.err != nil {
			return lender.err
		}
		err := withRig(dev, s, noAttention, func(r *rig) error { return compare(r, r.linear(device.LinearSpec{Borrowed: layer})) })
		return cmp.Or(describe(err, "borrowed"), describe(compare(lender, layer), "after lending"))
	})
}
