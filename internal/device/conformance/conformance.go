// Package conformance checks a back end against the promises of package device.
// One suite serves the CPU, the emulator and a card. It is ordinary code because
// `bora serve` and `bora doctor` run it too; conformancetest adapts it to `go test`.
//
// Expected values come from plain float64 arithmetic that shares no code with
// the back ends, and each comes with a tolerance derived from the roundings that
// the contract allows: for each element, and a tighter one for the mean. Test
// matrices and inputs repeat their rows with prime periods, so that every element
// of a product of any size is checked. At real sizes attention's reference computes
// a sample of the heads, and the rest need only be finite.
//
// All inputs are seeded. A check must be called by the goroutine that owns the
// device, and closes whatever it made.
package conformance

import (
	"fmt"
	"slices"

	"bora/internal/device"
)

// Check is one named test. Its name begins with the operation, as in "apply/s0/tiles".
type Check struct {
	Name string
	Run  func(device.Device) error
}

// Short is the set that a server runs before it serves: every operation and
// profile once, in a few tens of millions of multiplications.
func Short() []Check {
	return slices.Concat(forwardChecks(), narrowForwardChecks(), shortAttentionChecks(), []Check{
		mixedSettings().check(), mixedSettings().masked().check(),
		{"report", checkReport},
	})
}

// Standard checks every promise at small and awkward sizes. It includes Short.
func Standard() []Check {
	return slices.Concat(
		[]Check{
			{"device/accounting", checkAccounting},
			{"device/out-of-memory", checkOutOfMemory},
			{"embed/tokens", func(dev device.Device) error { return checkEmbed(dev, 200, false) }},
			{"embed/positions", func(dev device.Device) error { return checkEmbed(dev, 67, true) }},
			{"gather", checkGather},
		},
		quantizeChecks(), productChecks(), adapterChecks(), attentionChecks(), sampleChecks(),
		[]Check{
			{"steps/two-in-flight", func(dev device.Device) error { return checkStepsInFlight(dev, false, false) }},
			{"steps/held", func(dev device.Device) error { return checkStepsInFlight(dev, false, true) }},
			{"steps/invalid", checkInvalidBatch},
			{"steps/two-runners", checkTwoRunners},
		},
		HostPools(), Short(),
	)
}

// untuned is a device whose runners keep their default kernels.
type untuned struct{ device.Device }

func (d untuned) NewRunner(plan device.Plan) (device.Runner, error) {
	plan.Untuned = true
	return d.Device.NewRunner(plan)
}

// Run runs the checks in order and returns the first failure, with its name. It tunes
// nothing: no model has the checks' shapes, and a tuner's failure is not a wrong answer.
func Run(dev device.Device, checks []Check) error {
	for _, check := range checks {
		if err := check.Run(untuned{dev}); err != nil {
			return fmt.Errorf("%s: %w", check.Name, err)
		}
	}
	return nil
}
