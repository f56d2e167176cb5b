package backend

import (
	"strings"
	"testing"
)

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]Options{
		"--threads is -1":      {Device: "cpu", Threads: -1},
		"--activations is 8":   {Device: "cpu", Switches: Switches{Activations: 8}},
		`--wgmma is "yes"`:     {Device: "cpu", Switches: Switches{WGMMA: "yes"}},
		`unknown device "tpu"`: {Device: "tpu"},
	} {
		if _, err := Open(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
