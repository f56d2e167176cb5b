package tuner

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"bora/internal/device"
)

const (
	// A measurement repeats its work for about this long.
	measurementTime        = 500 * time.Microsecond
	minRepeats, maxRepeats = 2, 32
	timingRounds           = 3
	// A variant that is so much slower than the best is not timed again.
	hopelessRatio = 1.3
	// A later variant must win by this much, since earlier ones need less workspace.
	winningRatio = 0.99

	unmeasured = time.Duration(math.MaxInt64)
)

// ErrUnfit is wrapped by the error of a variant that is wrong or refuses to run, but leaves the card usable.
var ErrUnfit = errors.New("the variant is unfit")

// Bench runs the layers of one shape on a card, in the way that steps will. An error that
// wraps neither ErrUnfit nor device.ErrOutOfMemory is a fault, and ends the tuning.
type Bench interface {
	// Verify compares a variant's whole result with the plain product's.
	Verify(c *Variant) error
	// TimeProduct returns the mean time of so many products, whose weights are in no cache.
	TimeProduct(c *Variant, rows, repeats int) (time.Duration, error)
	// TimeInput does the same for the kernel that quantizes a product's input.
	TimeInput(rows, repeats int) (time.Duration, error)
}

// Tune gives each bucket the fastest variant that agrees with the plain product,
// and adds it to choices. One that is there already is checked again, but not timed.
func (c *Catalog) Tune(t *Table, bench Bench, choices Choices) error {
	// From the largest down, so that the bench's workspace seldom has to grow.
	for i := range slices.Backward(t.Buckets) {
		b := &t.Buckets[i]
		variants := c.Variants(t.Shape, b.Chosen.Rows)
		key := choiceKey(t.Shape, variants)
		best, took, err := choose(t.Shape, bench, variants, choices[key])
		if err != nil {
			return fmt.Errorf("at %d rows: %w", b.Chosen.Rows, err)
		}
		b.Chosen, b.Time, choices[key] = *best, took, Choice{best.Name, took}
	}
	return nil
}

// choose returns the best variant, and the layer's time with it.
func choose(shape Shape, bench Bench, variants []Variant, saved Choice) (*Variant, time.Duration, error) {
	field := contest{shape: shape}
	for i := range variants {
		field.entries = append(field.entries, entry{&variants[i], unmeasured})
	}
	if c := Find(variants, saved.Variant); c != nil && saved.Time > 0 {
		err := bench.Verify(c)
		if err == nil {
			return c, saved.Time, nil
		}
		if !survivable(err) {
			return nil, 0, fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	if err := field.round(func(e *entry) error { return bench.Verify(e.Variant) }); err != nil {
		return nil, 0, err
	}
	best, err := field.fastest(bench)
	if err != nil {
		return nil, 0, err
	}
	input, err := Settled(func(repeats int) (time.Duration, error) { return bench.TimeInput(best.Rows, repeats) })
	return best.Variant, input + best.time, err
}

func survivable(err error) bool {
	return errors.Is(err, ErrUnfit) || errors.Is(err, device.ErrOutOfMemory)
}

// contest holds the variants of one bucket that have fitted, run and agreed so far.
type contest struct {
	shape   Shape
	entries []entry
}

// entry is a variant with the least time that it has taken.
type entry struct {
	*Variant
	time time.Duration
}

// round tries each entry and drops those that fail. Its own error is a fault, or says that none is left.
func (c *contest) round(try func(*entry) error) (err error) {
	var left []entry
	for _, e := range c.entries {
		switch err = try(&e); {
		case err == nil:
			left = append(left, e)
		case !survivable(err):
			return fmt.Errorf("%s: %w", e.Name, err)
		case errors.Is(err, ErrUnfit):
			slog.Warn("a matrix product is not used", "shape", c.shape.Name, "rows", e.Rows, "variant", e.Name, "reason", err)
		}
	}
	if c.entries = left; len(left) == 0 {
		return fmt.Errorf("no variant works: %w", err)
	}
	return nil
}

// fastest times the entries in interleaved rounds, so that a drifting clock favours none.
func (c *contest) fastest(bench Bench) (best entry, err error) {
	for round := range timingRounds {
		err := c.round(func(e *entry) error {
			if round > 1 && float64(e.time) > hopelessRatio*float64(best.time) {
				return nil
			}
			took, err := bench.TimeProduct(e.Variant, e.Rows, repeatsFor(e.time))
			e.time = min(e.time, took)
			return err
		})
		if err != nil {
			return entry{}, err
		}
		best = c.entries[0]
		for _, e := range c.entries {
			if float64(e.time) < winningRatio*float64(best.time) {
				best = e
			}
		}
	}
	return best, nil
}

// Settled returns the least of a few measurements, each the mean of so many repeats.
func Settled(measure func(repeats int) (time.Duration, error)) (time.Duration, error) {
	best := unmeasured
	for range timingRounds {
		took, err := measure(repeatsFor(best))
		if err != nil {
			return 0, err
		}
		best = min(best, took)
	}
	return best, nil
}

func repeatsFor(guess time.Duration) int {
	return min(max(int(measurementTime/max(guess, 1)), minRepeats), maxRepeats)
}
