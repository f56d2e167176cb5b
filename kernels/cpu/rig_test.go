package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"bora/internal/device"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func openForTest(t testing.TB, threads int) device.Device {
	dev := must(open(threads))(t)
	t.Cleanup(func() { check(t, dev.Close()) })
	return dev
}

// rig is a runner whose failures end the test.
type rig struct {
	*runner
	t testing.TB
}

func newRig(t testing.TB, threads int, plan device.Plan) rig {
	r := must(openForTest(t, threads).NewRunner(plan))(t)
	t.Cleanup(func() { check(t, r.Close()) })
	return rig{r.(*runner), t}
}

func syntheticFloats(rows, cols int) device.Floats {
	return device.Floats{Cols: cols, Parts: []device.Part{{Rows: rows, Seed: 1, Amplitude: 0.05}}}
}

// randomTensor is full of the same normally distributed values on every run.
func (r rig) randomTensor(extent device.Extent, width int) device.Tensor {
	t := must(r.NewTensor(extent, width))(r.t)
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float32, t.(*tensor).maxRows*width)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	check(r.t, t.Write(values))
	return t
}

func (r rig) prepare(pages int, forward func(device.Ops)) {
	check(r.t, r.Prepare(forward))
	check(r.t, r.AllocatePages(pages))
}

// step gives every output of a held batch the first mask.
func (r rig) step(batch *device.Batch) []device.Sample {
	err := r.Submit(batch)
	if err == nil && batch.Held {
		err = r.Resume(slices.Repeat([]device.Masking{{Mask: 1}}, len(batch.Outputs)))
	}
	var samples []device.Sample
	if err == nil {
		samples, err = r.Wait()
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return samples
}
