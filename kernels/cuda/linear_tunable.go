//go:build cuda || emulated

package cuda

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"bora/internal/device"
	"bora/kernels/cuda/internal/tuner"
	"bora/quant"
)

var (
	_ device.Tunable = (*linear)(nil)

	errNotPrepared = errors.New("the layer is not part of a prepared forward pass")
)

func (l *linear) variants(rows int) []tuner.Variant {
	return l.runner.products.catalog.Variants(l.shape.Shape, l.shape.Bucket(rows).Chosen.Rows)
}

func (l *linear) Variants(rows int) (names []string) {
	if l.shape == nil {
		return nil
	}
	for _, c := range l.variants(rows) {
		names = append(names, c.Name)
	}
	return names
}

func (l *linear) Chosen(rows int) string {
	if l.shape == nil {
		return ""
	}
	return l.shape.Bucket(rows).Current().Name
}

func (l *linear) Force(name string) error {
	if l.shape == nil {
		return errNotPrepared
	}
	found := l.runner.products.catalog.Force(&l.shape.Table, name)
	if err := l.runner.reserveProductWorkspace(); err != nil {
		return err
	}
	if err := l.runner.captureGraphs(l.runner.forward); err != nil {
		return err
	}
	if !found && name != "" {
		return fmt.Errorf("%s has no variant %q", l.shape.Name, name)
	}
	return nil
}

func (l *linear) Time(rows int) (times device.LinearTimes, err error) {
	err = l.withBench(rows, func(bench *productBench) error {
		times.Input, err = tuner.Settled(func(repeats int) (time.Duration, error) { return bench.TimeInput(rows, repeats) })
		if err != nil {
			return err
		}
		c := l.shape.Bucket(rows).Current()
		times.Product, err = tuner.Settled(func(repeats int) (time.Duration, error) { return bench.TimeProduct(c, rows, repeats) })
		return err
	})
	return times, err
}

func (l *linear) TimeLibrary(rows int) (time.Duration, error) {
	var times []time.Duration
	err := l.withBench(rows, func(bench *productBench) error {
		variants := l.runner.products.catalog.LibraryVariants(l.shape.Shape, rows)
		if len(variants) == 0 || l.profile == quant.None {
			return fmt.Errorf("cuBLASLt is not loaded or has no int8 product for %s: %w", l.shape.Name, errors.ErrUnsupported)
		}
		for _, c := range variants {
			took, err := bench.timeLibrary(c)
			if err != nil {
				return err
			}
			times = append(times, took)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return slices.Min(times), nil
}

func (l *linear) withBench(rows int, use func(*productBench) error) error {
	if l.shape == nil {
		return errNotPrepared
	}
	if rows < 1 || rows > l.shape.maxRows {
		return fmt.Errorf("%s is prepared for 1 to %d rows, not %d", l.shape.Name, l.shape.maxRows, rows)
	}
	return l.shape.withBench(l.shape.Bucket(rows).Chosen.Rows, use)
}
