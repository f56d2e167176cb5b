//go:build cuda || emulated

package cuda

import (
	"math"
	"slices"
	"testing"

	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/eval"
	_ "bora/kernels/cpu"
	"bora/quant"
)

// lastInputs keeps the measured inputs of the last matrix that was quantized: the head's.
type lastInputs struct {
	device.Device
	rms []float32
}

func (d *lastInputs) Quantize(source device.Floats, profile quant.Profile) (*quant.Matrix, error) {
	d.rms = source.InputRMS
	return d.Device.Quantize(source, profile)
}

func TestCalibration(t *testing.T) {
	card, processor := &lastInputs{Device: openGPU(t, Options{})}, &lastInputs{Device: must(device.OpenCPU(1))}
	defer processor.Close()
	open := func(ref string) *model.Source {
		source := must(model.Open(t.Context(), ref, model.OpenOptions{}))
		t.Cleanup(func() { source.Close() })
		return source
	}
	source, prompts := open(testmodel.Fixture("qwen3")), model.Calibration{{1, 8, 15, 22, 29, 36, 43, 50, 57, 3, 10, 17, 24, 31, 38, 45, 52}, {5, 9, 2}}
	store := func(dev device.Device, profile quant.Profile) string {
		dir := t.TempDir()
		if err := model.Quantize(t.Context(), dev, source, dir, model.QuantizeOptions{Profile: profile, Calibration: prompts}); err != nil {
			t.Fatal(err)
		}
		return dir
	}

	// Under none, no rounding to int8 magnifies the back ends' differences.
	store(card, quant.None)
	store(processor, quant.None)
	for col := range source.Config.Hidden {
		if got, want := card.rms[col], processor.rms[col]; !(math.Abs(float64(got/want-1)) < 0.005) {
			t.Errorf("input %d of the head has an RMS of %g, and of %g on the CPU", col, got, want)
		}
	}

	logits := func(source *model.Source, options model.LoadOptions) (last []float32) {
		options.MaxContext = len(prompts[1])
		teacher := must(eval.LoadTeacher(t.Context(), card, source, options))
		defer teacher.Close()
		if err := teacher.Run(t.Context(), prompts[1], func(int) bool { return true }, func(_ int, row []float32) { last = slices.Clone(row) }); err != nil {
			t.Fatal(err)
		}
		return last
	}
	if !slices.Equal(logits(open(store(card, quant.Q4)), model.LoadOptions{}), logits(source, model.LoadOptions{Profile: quant.Q4, Calibration: prompts})) {
		t.Error("the stored model differs from the one calibrated at load")
	}
}
