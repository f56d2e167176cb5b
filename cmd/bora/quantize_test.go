package main

import (
	"path/filepath"
	"testing"

	"bora/internal/testkit/testmodel"
)

func TestQuantizeAndEvalCalibrateAlike(t *testing.T) {
	evaluate := func(flags ...string) string {
		return runBora(t, append([]string{"eval", "--device=cpu", "--threads=1", "--json", "--max-tokens=40", "--text", testmodel.Prose()}, flags...)...)
	}
	results := map[string]bool{}
	for _, setting := range []string{"", "off", testmodel.Prose()} {
		stored := filepath.Join(t.TempDir(), "model")
		runBora(t, "quantize", testmodel.Dir(), stored, "--device=cpu", "--threads=1", "--profile=q4", "--calibrate="+setting)
		atLoad := evaluate("--model", testmodel.Dir(), "--profile=q4", "--calibrate="+setting)
		if got := evaluate("--model", stored, "--reference", testmodel.Dir()); got != atLoad || results[got] {
			t.Errorf("--calibrate=%s gives %s when stored and %s at load, after %v", setting, got, atLoad, results)
		}
		results[atLoad] = true
		if setting == "off" {
			wantBoraToFail(t, "--calibrate cannot change it", "eval", "--device=cpu", "--calibrate=off",
				"--text", testmodel.Prose(), "--model", stored, "--reference", testmodel.Dir())
		}
	}
	wantBoraToFail(t, "absent.txt", "quantize", "no/such-model", t.TempDir(), "--calibrate=absent.txt")
}
