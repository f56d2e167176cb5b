package stats

import (
	"slices"
	"testing"
)

func TestBatchAt(t *testing.T) {
	for name, test := range map[string]struct {
		points []Point
		want   float64
		ok     bool
	}{
		"between":        {[]Point{{1, 1.7}, {11, 5.7}}, 6, true},
		"exactly first":  {[]Point{{37, 3.7}}, 37, true},
		"exactly last":   {[]Point{{1, 1}, {74, 3.7}}, 74, true},
		"first crossing": {[]Point{{1, 3.6}, {3, 3.8}, {5, 3.6}, {9, 3.8}}, 2, true},
		"all faster":     {[]Point{{1, 1}, {5, 3.69}}, 0, false},
		"all slower":     {[]Point{{1, 3.71}, {5, 9}}, 0, false},
		"nothing":        {nil, 0, false},
	} {
		if got, ok := BatchAt(test.points, 3.7); Round(got, 9) != test.want || ok != test.ok {
			t.Errorf("%s: got %v, %v; want %v, %v", name, got, ok, test.want, test.ok)
		}
	}
}

func TestEvenlySpaced(t *testing.T) {
	for last, want := range map[int][]int{1: {1}, 3: {1, 2, 3}, 10: {1, 3, 6, 8, 10}, 15: {1, 4, 8, 12, 15}} {
		if got := EvenlySpaced(last); !slices.Equal(got, want) {
			t.Errorf("up to %d: got %v, want %v", last, got, want)
		}
	}
}

func TestPercentileOfOneValue(t *testing.T) {
	if got := Percentile([]float64{2}, 99); got != 2 {
		t.Errorf("got %v", got)
	}
}
