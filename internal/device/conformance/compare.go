package conformance

import (
	"bytes"
	"fmt"
	"math"
	"unsafe"
)

const (
	// halfRounding is the largest relative error of rounding to float16.
	halfRounding = 1.0 / (1 << 11)
	// halfUnderflow is its largest absolute error near zero.
	halfUnderflow = 1.0 / (1 << 25)
	// fixedRounding is the largest error of rounding to int16, relative to the largest value.
	fixedRounding = 0.5 / math.MaxInt16
	// singleRounding is the largest relative error of rounding to float32.
	singleRounding = 1.0 / (1 << 24)
	// singleSlack is the relative error allowed to a chain of float32 operations
	// that includes a long sum or a fast exponential.
	singleSlack = 256 * singleRounding
	// tailFactor turns the root-sum-square of many independent roundings, each at
	// its largest, into a bound on their sum. A rounding's deviation is about 0.42
	// of its largest value, so this is more than nine deviations.
	tailFactor = 4
)

// expected is a reference value with its tolerances.
type expected struct {
	value float64
	// worst bounds this element's error. typical bounds it on average, which
	// catches a small fault that touches every element.
	worst, typical float64
}

// widened allows for a further error.
func (e expected) widened(by float64) expected {
	return expected{e.value, e.worst + by, e.typical + by}
}

// fewestForMean is the number of elements below which a mean says nothing.
const fewestForMean = 32

// comparison gathers the errors of one result.
type comparison struct {
	count, wrong      int
	errors, allowance float64
	first             string
}

// add compares the elements of a row that start at the given column.
func (c *comparison) add(row, column int, got []float32, want []expected) {
	for i, e := range want {
		distance := math.Abs(float64(got[i]) - e.value)
		c.errors += distance
		c.allowance += e.typical
		if distance <= e.worst {
			continue
		}
		if c.wrong++; c.wrong == 1 {
			c.first = fmt.Sprintf("row %d, column %d is %g, want %.7g ± %.2g", row, column+i, got[i], e.value, e.worst)
		}
	}
	c.count += len(want)
}

func (c *comparison) err() error {
	if c.wrong > 0 {
		return fmt.Errorf("%d of %d values are wrong: %s", c.wrong, c.count, c.first)
	}
	if c.count >= fewestForMean && c.errors > c.allowance {
		count := float64(c.count)
		return fmt.Errorf("the mean error is %.3g, and rounding explains %.3g", c.errors/count, c.allowance/count)
	}
	return nil
}

// compareRows compares each row of got with want(row).
func compareRows(got []float32, width int, want func(row int) []expected) error {
	var c comparison
	for row := range len(got) / width {
		c.add(row, 0, rowOf(got, width, row), want(row))
	}
	return c.err()
}

func exactly(values []float32) []expected {
	want := make([]expected, len(values))
	for i, value := range values {
		want[i].value = float64(value)
	}
	return want
}

func sameBits(a, b []float32) bool {
	asBytes := func(values []float32) []byte {
		return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
	}
	return bytes.Equal(asBytes(a), asBytes(b))
}

// describe says where a failure happened, and leaves nil as it is.
func describe(err error, format string, arguments ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, arguments...), err)
}
