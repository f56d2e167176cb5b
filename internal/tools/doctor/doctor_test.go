package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/device"
	_ "bora/kernels/cpu"
)

type opener = func() (device.Device, error)

func openCPU() (device.Device, error) { return device.OpenCPU(1) }

func examineSmall(t *testing.T, open opener, only string) (*Report, string) {
	t.Helper()
	report, err := Run(t.Context(), open, Options{Small: true, Only: regexp.MustCompile(only), Progress: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := report.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return report, text.String()
}

// mockCard is the CPU with three variants for each layer, of which "broken"
// computes nothing, and with set times.
type mockCard struct {
	device.Device
	emulated bool
	// wgmma, unless empty, is one more variant above 64 rows.
	wgmma string
	// beforeWGMMA runs in each step that uses it.
	beforeWGMMA func()
}

func (c *mockCard) open() (_ device.Device, err error) {
	c.Device, err = openCPU()
	return c, err
}

func (c *mockCard) UsesWGMMA() bool               { return c.wgmma != "" }
func (c *mockCard) Emulated() bool                { return c.emulated }
func (*mockCard) CopyBandwidth() (float64, error) { return 1e11, nil }

func (c *mockCard) NewRunner(plan device.Plan) (device.Runner, error) {
	runner, err := c.Device.NewRunner(plan)
	return &mockRunner{Runner: runner, card: c}, err
}

type mockRunner struct {
	device.Runner
	card  *mockCard
	layer *mockLayer
}

func (r *mockRunner) LoadLinear(spec device.LinearSpec) (device.Linear, error) {
	layer, err := r.Runner.LoadLinear(spec)
	r.layer = &mockLayer{Linear: layer, wgmma: r.card.wgmma}
	return r.layer, err
}

func (r *mockRunner) Prepare(forward func(device.Ops)) error {
	return r.Runner.Prepare(func(ops device.Ops) { forward(mockOps{ops}) })
}

func (r *mockRunner) Submit(batch *device.Batch) error {
	if r.layer.forced == r.card.wgmma && r.card.beforeWGMMA != nil {
		r.card.beforeWGMMA()
	}
	if strings.Contains(r.layer.forced, "broken") {
		return nil
	}
	return r.Runner.Submit(batch)
}

func (r *mockRunner) Wait() ([]device.Sample, error) {
	if strings.Contains(r.layer.forced, "broken") {
		return nil, nil
	}
	return r.Runner.Wait()
}

type mockOps struct{ device.Ops }

func (o mockOps) Apply(dst, src device.Tensor, layer device.Linear) {
	o.Ops.Apply(dst, src, layer.(*mockLayer).Linear)
}

type mockLayer struct {
	device.Linear
	forced, wgmma string
}

func (l *mockLayer) Variants(rows int) []string {
	if rows > 64 {
		return strings.Fields("tiled " + l.wgmma)
	}
	return []string{"broken", "narrow", "tiled"}
}

func (l *mockLayer) Chosen(rows int) string {
	if rows > 64 {
		return cmp.Or(l.wgmma, "tiled")
	}
	return "narrow"
}

func (l *mockLayer) Force(variant string) error { l.forced = variant; return nil }

func (l *mockLayer) Time(int) (device.LinearTimes, error) {
	product := map[string]time.Duration{"narrow": time.Microsecond, "tiled": 4 * time.Microsecond, "wgmma": 2 * time.Microsecond}[l.forced]
	return device.LinearTimes{Input: time.Microsecond, Product: product}, nil
}

func (l *mockLayer) TimeLibrary(int) (time.Duration, error) { return 3 * time.Microsecond, nil }

func TestEveryVariantIsCheckedAndOnlyRightOnesAreTimed(t *testing.T) {
	report, text := examineSmall(t, new(mockCard).open, "products/s0/down")
	var outcomes []string
	for _, check := range report.Checks {
		outcomes = append(outcomes, strings.SplitN(check.String(), ":", 2)[0])
	}
	want := []string{"FAIL  products/s0/down broken", "ok    products/s0/down narrow", "ok    products/s0/down tiled"}
	if !slices.Equal(outcomes, want) || report.Passed || report.Err() == nil {
		t.Fatalf("got %q, passed %v, error %v", outcomes, report.Passed, report.Err())
	}
	if len(report.Timings) != 5 {
		t.Fatalf("got %+v, want narrow at two sizes and tiled at three", report.Timings)
	}
	// 80 × 1024 bytes of weights in 1 µs, against 100 GB/s.
	if narrow := report.Timings[0]; narrow.Unused || math.Abs(narrow.ShareOfCopy-0.8192) > 1e-9 {
		t.Errorf("got %+v", narrow)
	}
	if !regexp.MustCompile(`down +130 +4\.0 .* 75% +tiled`).MatchString(text) || strings.Count(text, "tiled") != 1 {
		t.Errorf("the table should show tiled only where it was chosen, at 75%% of the library:\n%s", text)
	}
}

func TestTheEmulatorIsNeverTimed(t *testing.T) {
	report, text := examineSmall(t, (&mockCard{emulated: true}).open, "products/q4/down|timing/")
	if len(report.Checks) != 3 || len(report.Timings) != 0 || report.CopyBytesPerSecond != 0 || !strings.Contains(text, "emulator") {
		t.Errorf("got %+v:\n%s", report, text)
	}
}

func TestTheCPUIsCheckedAndTimed(t *testing.T) {
	report, text := examineSmall(t, openCPU, "^gather|products/q4/gate-up|timing/(attend/decode|sample/top-k)")
	if !report.Passed || report.Err() != nil || len(report.Checks) != 2 || !strings.Contains(text, "2 of 2 checks passed") {
		t.Fatalf("got %v:\n%s", report.Err(), text)
	}
	if len(report.Timings) < 3 || report.Timings[0].ShareOfCopy <= 0 {
		t.Errorf("got the timings %+v", report.Timings)
	}
}

type onWrite func()

func (f onWrite) Write(data []byte) (int, error) { f(); return len(data), nil }

func TestAnInterruptedRunKeepsItsResultsAndDoesNotPass(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	lines := 0
	report, err := Run(ctx, openCPU, Options{Only: regexp.MustCompile("^embed"), Progress: onWrite(func() {
		if lines++; lines == 2 {
			cancel()
		}
	})})
	if err != nil || len(report.Checks) != 1 || report.Complete || report.Passed || report.Err() == nil {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestTheReportIsSavedAfterEachPart(t *testing.T) {
	var saved []*Report
	report, err := Run(t.Context(), openCPU, Options{
		Small: true, NoTiming: true, Only: regexp.MustCompile("^products/s0"), Progress: io.Discard,
		Save: func(report *Report) error { saved = append(saved, report); return nil },
	})
	if err != nil || len(saved) != 3 || saved[2] != report || !report.Passed {
		t.Fatalf("got %+v and %v after %d saves", report, err, len(saved))
	}
	for done, earlier := range saved[:2] {
		if len(earlier.Checks) != done || earlier.Complete || earlier.Passed {
			t.Errorf("after %d parts: %+v", done, earlier)
		}
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for named, options := range map[string]Options{
		"--rows has 0":     {Rows: []int{8, 0}},
		"--rows has 90000": {Rows: []int{90000}},
		"nothing to run":   {Only: regexp.MustCompile("attend"), Skip: regexp.MustCompile("/")},
	} {
		if _, err := Run(t.Context(), openCPU, options); err == nil || !strings.Contains(err.Error(), named) {
			t.Errorf("got %v, want %q", err, named)
		}
	}
}

// The sample holds every field of version 1, with the mock card's figures.
func TestStoredReportKeepsItsFields(t *testing.T) {
	sample, err := os.Open("testdata/report-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	defer sample.Close()
	decoder := json.NewDecoder(sample)
	decoder.DisallowUnknownFields()
	var report Report
	if err := decoder.Decode(&report); err != nil || report.Version != reportVersion || report.Timings[0].ShareOfLibrary != 0.75 {
		t.Errorf("got %+v, %v", report, err)
	}
}
