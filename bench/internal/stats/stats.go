// Package stats holds the profiler's arithmetic, as pure functions.
package stats

import (
	"math"
	"slices"
	"strconv"
)

// Mean is the average of one or more values.
func Mean(values []float64) float64 {
	sum := 0.0
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

// Percentile interpolates between the closest ranks of one or more values, and
// rounds as numpy.percentile does.
func Percentile(values []float64, percent float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	// The conversions forbid a fused multiply-add, which would move the last bit.
	rank := float64(percent / 100 * float64(len(sorted)-1))
	below := int(rank)
	low, high := sorted[below], sorted[min(below+1, len(sorted)-1)]
	share := rank - float64(below)
	if share < 0.5 {
		return low + float64((high-low)*share)
	}
	return high - float64((high-low)*(1-share))
}

// Point is the mean latency, in seconds, at a batch size.
type Point struct {
	Batch   int
	Latency float64
}

// BatchAt is the batch size at which mean latency first reaches seconds. The points
// are in order of batch size. It reports false where they do not span that latency.
func BatchAt(points []Point, seconds float64) (float64, bool) {
	for i, point := range points {
		batch := float64(point.Batch)
		switch {
		case point.Latency == seconds:
		case i > 0 && points[i-1].Latency < seconds && seconds < point.Latency:
			previous := points[i-1]
			share := (seconds - previous.Latency) / (point.Latency - previous.Latency)
			batch = float64(previous.Batch) + share*float64(point.Batch-previous.Batch)
		default:
			continue
		}
		return batch, true
	}
	return 0, false
}

// Round rounds the exact value to that many decimals; multiplying by a power of ten would round twice.
func Round(value float64, decimals int) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'f', decimals, 64), 64)
	return rounded
}

// EvenlySpaced returns five sizes from 1 to last, without repeats.
func EvenlySpaced(last int) []int {
	sizes := make([]int, 5)
	for i := range sizes {
		sizes[i] = int(math.RoundToEven(1 + float64(i*(last-1))/4))
	}
	return slices.Compact(sizes)
}
