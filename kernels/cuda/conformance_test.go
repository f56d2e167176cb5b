//go:build cuda || emulated

package cuda

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/internal/device/conformance/conformancetest"
	"bora/internal/testkit/testmodel/accuracy"
	_ "bora/kernels/cpu"
	"bora/quant"
)

// Options is short for what nearly every test writes.
type Options = device.GPUOptions

// openGPU opens the first card for the rest of a test, which it skips if there is none.
func openGPU(t testing.TB, options Options) *gpu {
	t.Helper()
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	dev, err := open(options)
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
	conformancetest.Run(t, func() (device.Device, error) { return open(Options{}) }, conformance.Standard())
}

func checksNamed(t *testing.T, prefixes ...string) (checks []conformance.Check) {
	t.Helper()
	for _, prefix := range prefixes {
		before := len(checks)
		for _, check := range conformance.Standard() {
			if strings.HasPrefix(check.Name, prefix) {
				checks = append(checks, check)
			}
		}
		if len(checks) == before {
			t.Fatalf("no check is named %s", prefix)
		}
	}
	return checks
}

// How attention is split depends on the card's size, and the emulated one is tiny.
func TestAttentionSplitForALargeCard(t *testing.T) {
	openGPU(t, Options{})
	conformancetest.Run(t, func() (device.Device, error) {
		dev, err := open(Options{NoGraphs: true})
		if err == nil {
			dev.(*gpu).card.multiprocessors = 132
		}
		return dev, err
	}, checksNamed(t, "attend/long-context", "attend/window", "attend/shared-spans", "attend/changing-decode"))
}

func TestLogprobsAreAsCloseToTransformersAsTheCPUs(t *testing.T) {
	card := openGPU(t, Options{})
	processor := must(device.OpenCPU(1))
	defer processor.Close()
	for _, profile := range []quant.Profile{quant.None, quant.S0, quant.Q4} {
		c := accuracy.TinyMistral(profile)
		if emulated && os.Getenv("BORA_TEST_LONG") == "" {
			c.MaxLength = 130
		}
		// The added terms are for float16 operands, where the CPU multiplies in float32.
		onCPU := accuracy.Measure(t, processor, c)
		accuracy.Check(t, card, c, accuracy.Difference{Mean: 1.25*onCPU.Mean + 0.0005, Worst: 1.5*onCPU.Worst + 0.005})
	}
}

func TestEveryFamilyMatchesTransformers(t *testing.T) {
	card := openGPU(t, Options{})
	for _, c := range accuracy.Families() {
		if emulated && os.Getenv("BORA_TEST_LONG") == "" {
			c.MaxLength = 65 // Past every fixture's window, and twice its original context.
		}
		accuracy.Check(t, card, c, accuracy.Difference{Mean: 0.003, Worst: 0.02})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
