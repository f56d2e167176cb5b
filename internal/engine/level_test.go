package engine

import (
	"math"
	"slices"
	"testing"
	"time"

	"bora/internal/device"
	"bora/internal/tools/doctor"
)

func TestLevelsAreWhereRowsStopBeingCheap(t *testing.T) {
	// An A100 multiplies 153 rows in the time that it reads int8 weights.
	if got, want := a100.costs(load24B, 32).levels()[:3], []int{160, 192, 224}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := a100.costs(load24B, 128).levels()[:3], []int{256, 384, 512}; !slices.Equal(got, want) {
		t.Errorf("with large tiles: got %v, want %v", got, want)
	}
	if got := Levels(512, func(rows int) time.Duration { return time.Duration(1000 + rows) }); !slices.Equal(got, []int{512}) {
		t.Errorf("where a step's own cost dominates: got %v, want only the largest", got)
	}
	if got := Levels(512, func(int) time.Duration { return 0 }); got != nil {
		t.Errorf("without timings: got %v", got)
	}
}

func TestLevelsLieCloseTogetherThoughTheLargestStepIsCheapest(t *testing.T) {
	// The microseconds of one of the 24B's layers on an H200, at 128, 256, ... rows.
	layer := []time.Duration{199, 274, 361, 463, 585, 658, 788, 843, 940, 1045, 1157, 1233, 1328, 1431, 1535, 1595}
	got := Levels(2048, func(rows int) time.Duration { return layer[(rows-1)/128] * time.Microsecond })
	if want := []int{384, 512, 768, 1024, 1152, 1280, 1536, 1664, 1792, 2048}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLevelledSteps(t *testing.T) {
	r := newRig(t, Limits{Rows: 2048, Outputs: 64, Pages: 400, Levels: []int{160, 320, 2048}}, true, true)
	var rows []int
	r.runner.onSubmit = func(b *device.Batch) error { rows = append(rows, len(b.Tokens)); return nil }
	lone := r.start(newRequest(1, 1024, 8, 64))
	r.step()
	second := r.start(newRequest(2, 500, 8, 64))
	r.drain()
	r.check(lone, second)
	if want := []int{1024, 160, 160, 160, 8 + 500 - 3*152, 16}; !slices.Equal(rows[:6], want) {
		t.Errorf("the first steps have %v rows, want %v", rows[:6], want)
	}
}

func TestLevellingLosesNothingAtAnyLoad(t *testing.T) {
	c := a100.costs(load24B, 32)
	for _, clients := range []int{1, 2, 8, 30} {
		if plain, levelled := meanLatency(t, c, load24B, false, clients), meanLatency(t, c, load24B, true, clients); levelled > plain {
			t.Errorf("%d clients wait %.3f simulated seconds, and without levels %.3f", clients, levelled, plain)
		}
	}
}

func TestCostsFromADoctorsReport(t *testing.T) {
	report := doctor.Report{Timings: []doctor.Timing{{Name: "attend/prefill", BytesPerSecond: 1e12, OperationsPerSecond: 1e14}}}
	for _, layer := range []string{"qkv", "out", "gate-up-24b", "down-24b", "head"} {
		name := "products/s0/" + layer
		report.Timings = append(report.Timings, doctor.Timing{Name: name, Rows: 300, Seconds: 3, InputSeconds: 1},
			doctor.Timing{Name: name, Rows: 100, Seconds: 2}, doctor.Timing{Name: name, Rows: 200, Seconds: 9, Unused: true})
	}
	c := measuredCosts(t, report, load24B)
	if got := c.layers(200); got != 40*4*3 || c.head(100) != 2 || math.Abs(c.perKey*1e12-84480) > 1e-6 {
		t.Errorf("200 rows take %g s, the head %g and a key %g", got, c.head(100), c.perKey)
	}
}
