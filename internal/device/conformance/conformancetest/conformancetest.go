// Package conformancetest runs conformance checks as subtests of `go test`.
package conformancetest

import (
	"runtime"
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
)

// Run runs each check as a subtest, so that -run selects checks by name. Each
// gets a device of its own: a subtest is a new goroutine, which has to lock its
// own thread, and one fault must not fail the checks after it.
func Run(t *testing.T, open func() (device.Device, error), checks []conformance.Check) {
	t.Helper()
	for _, check := range checks {
		t.Run(check.Name, func(t *testing.T) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			dev, err := open()
			if err != nil {
				t.Fatalf("opening the device: %v", err)
			}
			if err := check.Run(dev); err != nil {
				t.Error(err)
			}
			if err := dev.Close(); err != nil {
				t.Errorf("closing the device: %v", err)
			}
		})
	}
}
