package doctor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/quant"
)

func layerName(group string, layer conformance.Layer) string {
	return fmt.Sprintf("%s/%s/%s", group, layer.Profile, layer.Name)
}

// examineLayer checks and times a layer at each number of rows, in every way that the device can run it.
func (e *examination) examineLayer(name string, layer conformance.Layer, rowCounts []int) {
	if layer.Extent == device.PerOutput {
		rowCounts = slices.Clone(rowCounts)
		for i := range rowCounts {
			rowCounts[i] = min(rowCounts[i], mostOutputs)
		}
		rowCounts = slices.Compact(rowCounts)
	}
	err := layer.Load(e.dev, rowCounts, func(product *conformance.Product) error {
		l := loadedLayer{e, name, layer, product}
		if tunable, ok := product.Linear().(device.Tunable); ok {
			return l.examineVariants(tunable, rowCounts)
		}
		return l.examineSteps(rowCounts)
	})
	if err != nil {
		e.record(CheckResult{Name: name}, err)
	}
}

type loadedLayer struct {
	*examination
	// name is the part's, under which checks are recorded.
	name    string
	layer   conformance.Layer
	product *conformance.Product
}

// verify records one result for all the numbers of rows, and says whether to time them.
func (l loadedLayer) verify(variant string, rowCounts []int) bool {
	var errs []error
	for _, rows := range rowCounts {
		if l.ctx.Err() != nil {
			return false
		}
		errs = append(errs, l.product.Verify(rows))
	}
	err := errors.Join(errs...)
	l.record(CheckResult{Name: l.name, Variant: variant, Rows: rowCounts}, err)
	return err == nil && !l.options.NoTiming
}

// examineSteps is for a device with one way to run a layer, timed as a whole step.
func (l loadedLayer) examineSteps(rowCounts []int) error {
	if !l.verify("", rowCounts) {
		return nil
	}
	for _, rows := range rowCounts {
		elapsed, err := l.product.Time(rows)
		if err != nil {
			return err
		}
		l.addProductTiming(Timing{Rows: rows, Seconds: elapsed.Seconds()})
	}
	return nil
}

func (l loadedLayer) examineVariants(tunable device.Tunable, rowCounts []int) error {
	var variants []string
	rowsOf, chosen, library := map[string][]int{}, map[int]string{}, map[int]time.Duration{}
	for _, rows := range rowCounts {
		chosen[rows] = tunable.Chosen(rows)
		for _, variant := range tunable.Variants(rows) {
			if rowsOf[variant] == nil {
				variants = append(variants, variant)
			}
			rowsOf[variant] = append(rowsOf[variant], rows)
		}
		if !slices.Contains(rowsOf[chosen[rows]], rows) {
			return fmt.Errorf("%q is chosen for %d rows, yet is not a variant there", chosen[rows], rows)
		}
		if !l.options.NoTiming {
			var err error
			if library[rows], err = tunable.TimeLibrary(rows); err != nil && !errors.Is(err, errors.ErrUnsupported) {
				l.record(CheckResult{Name: l.name, Variant: "bare cuBLASLt", Rows: []int{rows}}, err)
			}
		}
	}
	for _, variant := range variants {
		if err := tunable.Force(variant); err != nil {
			l.record(CheckResult{Name: l.name, Variant: variant, Rows: rowsOf[variant]}, fmt.Errorf("forcing it: %w", err))
			continue
		}
		if !l.verify(variant, rowsOf[variant]) {
			continue
		}
		for _, rows := range rowsOf[variant] {
			times, err := tunable.Time(rows)
			if err != nil {
				return fmt.Errorf("timing %s at %d rows: %w", variant, rows, err)
			}
			l.addProductTiming(Timing{
				Rows: rows, Variant: variant, Unused: variant != chosen[rows],
				Seconds: times.Product.Seconds(), InputSeconds: times.Input.Seconds(), LibrarySeconds: library[rows].Seconds(),
			})
		}
	}
	return nil
}

var bitsPerWeight = map[quant.Profile]float64{quant.S0: 8, quant.Q4: 4.375, quant.None: 16}

// addProductTiming counts only the weights as bytes that must move: the
// activations of the steps that memory bounds stay in a cache.
func (l loadedLayer) addProductTiming(timing Timing) {
	timing.Name = layerName("products", l.layer)
	weights := float64(l.layer.Rows) * float64(l.layer.Cols)
	l.addTiming(timing, weights*bitsPerWeight[l.layer.Profile]/8, 2*weights*float64(timing.Rows))
}
