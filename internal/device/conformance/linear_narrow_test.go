package conformance_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"bora/internal/device"
	"bora/internal/device/conformance"
	_ "bora/kernels/cpu"
)

func TestWrongNarrowingIsCaught(t *testing.T) {
	overflows := func(value float32) float32 {
		if half := float16.Fromfloat32(value); half.IsInf(0) {
			return half.Float32()
		}
		return value
	}
	truncates := func(value float32) float32 { return math.Float32frombits(math.Float32bits(value) &^ 0xffff) }
	sound, err := device.OpenCPU(1)
	if err != nil {
		t.Fatal(err)
	}
	defer sound.Close()
	checks := conformance.Standard()
	for _, f := range []fault{
		{name: "the MLP in float16", caughtBy: "forward/narrow/s0", reported: "gate and up product", read: eachValue(overflows)},
		{name: "everything in bfloat16", caughtBy: "forward/narrow/q4", reported: "wrong", read: eachValue(toBFloat16)},
		{name: "a result in float16", caughtBy: "apply/q4/narrow-swiglu", reported: "Inf", read: eachValue(overflows)},
		{name: "truncating to bfloat16", caughtBy: "apply/s0/narrow-gelu", reported: "wrong", read: eachValue(truncates)},
	} {
		check := checks[slices.IndexFunc(checks, func(c conformance.Check) bool { return c.Name == f.caughtBy })]
		if err := check.Run(faultyDevice{sound, &f}); err == nil || !strings.Contains(err.Error(), f.reported) {
			t.Errorf("%s: %s gave %v, want a failure that mentions %q", f.name, check.Name, err, f.reported)
		}
	}
}
