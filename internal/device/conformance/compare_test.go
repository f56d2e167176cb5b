package conformance

import (
	"slices"
	"strings"
	"testing"
)

func TestComparisonBoundsTheWorstElementAndTheMean(t *testing.T) {
	want := slices.Repeat([]expected{{value: 1, worst: 0.4, typical: 0.1}}, 64)
	oneAt := func(value float32) []float32 { return append(filled(63, 1), value) }
	for _, c := range []struct {
		name     string
		got      []float32
		reported string
	}{
		{"all slightly off", filled(64, 1.05), ""},
		{"one far off, within its bound", oneAt(1.3), ""},
		{"one past its bound", oneAt(1.5), "column 63"},
		{"one NaN", oneAt(nan), "column 63"},
		{"all within their bounds, but too far on average", filled(64, 1.2), "mean error"},
	} {
		err := compareRows(c.got, 64, func(int) []expected { return want })
		if (err == nil) != (c.reported == "") || err != nil && !strings.Contains(err.Error(), c.reported) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.reported)
		}
	}
}
