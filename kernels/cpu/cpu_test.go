package cpu

import (
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/internal/device/conformance/conformancetest"
)

// onEachPath runs a subtest with BORA_CPU set to each path in turn.
func onEachPath(t *testing.T, test func(t *testing.T)) {
	for _, path := range paths() {
		t.Run(path.name, func(t *testing.T) {
			if !path.supported {
				t.Skip("this processor lacks the instructions")
			}
			t.Setenv(pathVariable, path.name)
			test(t)
		})
	}
}

func openTwoThreads() (device.Device, error) { return open(2) }

func TestConformance(t *testing.T) {
	onEachPath(t, func(t *testing.T) { conformancetest.Run(t, openTwoThreads, conformance.Standard()) })
}

// TestTileSizes takes each path's tiles at every size, and slabs of several blocks of rows.
func TestTileSizes(t *testing.T) {
	var checks []conformance.Check
	for _, profile := range profiles {
		checks = append(checks,
			conformance.Layer{Name: "tiles", Profile: profile, Rows: 40, Cols: 128}.Check(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 23, 32, 49),
			conformance.Layer{Name: "slabs", Profile: profile, Rows: 520, Cols: 64, Accumulate: true}.Check(197),
		)
	}
	onEachPath(t, func(t *testing.T) { conformancetest.Run(t, openTwoThreads, checks) })
}

func TestRepeatability(t *testing.T) {
	onEachPath(t, func(t *testing.T) { conformancetest.Run(t, openTwoThreads, conformance.Repeatability()) })
}
