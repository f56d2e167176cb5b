package model_test

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/accuracy"
	"bora/internal/tools/eval"
	"bora/quant"
)

var somePrompts = model.Calibration{{1, 8, 15, 22, 29, 36, 43, 50, 57, 3, 10, 17, 24, 31, 38, 45, 52, 59}, {5, 9, 2}}

// watchedDevice notes what calibration asks of a device.
type watchedDevice struct {
	device.Device
	inputRMS             [][]float32
	runners, mostRunners int
}

func (d *watchedDevice) Quantize(source device.Floats, profile quant.Profile) (*quant.Matrix, error) {
	d.inputRMS = append(d.inputRMS, source.InputRMS)
	return d.Device.Quantize(source, profile)
}

func (d *watchedDevice) NewRunner(plan device.Plan) (device.Runner, error) {
	d.runners++
	d.mostRunners = max(d.mostRunners, d.runners)
	runner, err := d.Device.NewRunner(plan)
	return watchedRunner{runner, d}, err
}

type watchedRunner struct {
	device.Runner
	owner *watchedDevice
}

func (r watchedRunner) Close() error {
	r.owner.runners--
	return r.Runner.Close()
}

func TestCalibrationMeasuresWhatTransformersComputes(t *testing.T) {
	var expected struct {
		Prompts model.Calibration
		RMS     map[string][][]float64
	}
	check(t, checkpoint.ReadJSON("testdata/activations.json", &expected))
	for name, last := range expected.RMS {
		dev, source := &watchedDevice{Device: openCPU(t)}, open(t, testmodel.Fixture(name))
		// Under none the pass is exact enough to show a small mistake.
		check(t, model.Quantize(t.Context(), dev, source, t.TempDir(), model.QuantizeOptions{Profile: quant.None, Calibration: expected.Prompts}))
		if len(dev.inputRMS) != 4*source.Config.Layers+1 || dev.mostRunners != 1 || dev.runners != 0 {
			t.Fatalf("%s: %d matrices were quantized, with %d runners at once and %d left", name, len(dev.inputRMS), dev.mostRunners, dev.runners)
		}
		var worst float64
		for i, got := range dev.inputRMS[len(dev.inputRMS)-len(last):] {
			for col, want := range last[i] {
				worst = max(worst, math.Abs(float64(got[col])/want-1))
			}
		}
		// The expected values have three digits.
		if !(worst < 0.007) {
			t.Errorf("%s: an input's RMS is off by %.3f of its value", name, worst)
		}
	}
}

// headRows returns the head's output after each token of a text.
func headRows(t *testing.T, dev device.Device, source *model.Source, options model.LoadOptions) (rows []float32) {
	tokens := []int32{1, 60, 7, 33, 12}
	options.MaxContext = len(tokens)
	teacher := must(eval.LoadTeacher(t.Context(), dev, source, options))
	defer teacher.Close()
	check(t, teacher.Run(t.Context(), tokens, func(int) bool { return true }, func(_ int, row []float32) { rows = append(rows, row...) }))
	return rows
}

func TestCalibratedModelIsTheSameStoredAndAtLoad(t *testing.T) {
	dev, moreThreads := openCPU(t), openThreads(t, 2)
	cases := append(accuracy.Families(), accuracy.Case{Model: testmodel.Fixture("sliding-window"), LoRA: testmodel.Fixture("lora-tables")})
	for i, c := range cases {
		source, dir := openWith(t, c.Model, c.LoRA), t.TempDir()
		profile := []quant.Profile{quant.S0, quant.Q4}[i%2]
		storing := dev
		if i == 0 {
			storing = moreThreads
		}
		check(t, model.Quantize(t.Context(), storing, source, dir, model.QuantizeOptions{Profile: profile, Calibration: somePrompts}))
		stored := headRows(t, dev, open(t, dir), model.LoadOptions{})
		if !slices.Equal(stored, headRows(t, dev, source, model.LoadOptions{Profile: profile, Calibration: somePrompts})) {
			t.Errorf("%+v in %s differs when stored", c, profile)
		}
		if slices.Equal(stored, headRows(t, dev, source, model.LoadOptions{Profile: profile})) {
			t.Errorf("%+v in %s is the same without calibration", c, profile)
		}
	}
}

func TestUncalibratedWeightsAreTheFirstReleases(t *testing.T) {
	dev, source := openCPU(t), open(t, testmodel.Fixture("sliding-window"))
	if !slices.Equal(headRows(t, dev, source, model.LoadOptions{}), headRows(t, dev, open(t, sample("s0")), model.LoadOptions{})) {
		t.Error("s0 without calibration differs from the stored sample")
	}
}

func TestModelThatOverflowsIsStillQuantized(t *testing.T) {
	dir := copyFolder(t, testmodel.Fixture("llama-biases-f32"))
	editTensors(t, filepath.Join(dir, "model.safetensors"), func(all tensors) {
		binary.LittleEndian.PutUint32(all["model.layers.0.post_attention_layernorm.weight"].Data, math.Float32bits(1e30))
	})
	dev := &watchedDevice{Device: openCPU(t)}
	check(t, model.Quantize(t.Context(), dev, open(t, dir), t.TempDir(), model.QuantizeOptions{Calibration: somePrompts}))
	if first, last := dev.inputRMS[0], dev.inputRMS[len(dev.inputRMS)-1]; first == nil || last != nil {
		t.Errorf("the first matrix was given %v, and the head %v", first, last)
	}
}

func TestInterruptedCalibrationLeavesNothing(t *testing.T) {
	parent, dev := t.TempDir(), &watchedDevice{Device: openCPU(t)}
	ctx, cancel := context.WithCancel(t.Context())
	err := model.Quantize(ctx, dev, open(t, testmodel.Dir()), filepath.Join(parent, "model"),
		model.QuantizeOptions{Calibration: somePrompts, Progress: func(int, int) { cancel() }})
	if left := must(os.ReadDir(parent)); !errors.Is(err, context.Canceled) || len(left) > 0 || len(dev.inputRMS) != 1 || dev.runners != 0 {
		t.Errorf("the error is %v after %d matrices; %v and %d runners are left", err, len(dev.inputRMS), left, dev.runners)
	}
}
