//go:build cuda || emulated

package cuda

import (
	"runtime"
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/internal/device/conformance/conformancetest"
)

// openGPU opens the first card for the rest of a test, which it skips if there is none.
func openGPU(t testing.TB, options Options) *gpu {
	t.Helper()
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	dev, err := Open(options)
	if err != nil && !emulated {
		t.Skipf("no usable GPU: %v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := dev.Close(); err != nil {
			t.Error(err)
		}
	})
	return dev.(*gpu)
}

func TestConformance(t *testing.T) {
	openGPU(t, Options{})
	conformancetest.Run(t, func() (device.Device, error) { return Open(Options{}) }, conformance.Standard())
}
