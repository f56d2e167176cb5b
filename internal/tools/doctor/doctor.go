// Package doctor examines a device: it runs the conformance checks, checks each
// way of running each of Mistral's products, and times the kernels beside the
// device's own limits. Run opens the device on a goroutine of its own.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"bora/internal/device"
	"bora/internal/device/conformance"
)

// Options choose what to examine.
type Options struct {
	// Small replaces Mistral's shapes with ones that compute-sanitizer and the
	// emulator get through. The emulator implies it.
	Small bool
	// NoTiming leaves out the timings. The emulator implies it.
	NoTiming bool
	// Rows are the sizes of step for the products; nil chooses by the device.
	Rows []int
	// Only and Skip, unless nil, select parts by name.
	Only, Skip *regexp.Regexp
	// Build goes into the report.
	Build string
	// Progress gets a line for each result as it comes.
	Progress io.Writer
	// Save, unless nil, gets the report so far before the first part and after each.
	Save func(*Report) error
}

// mostRows bounds Options.Rows, and with it the memory that a product needs.
const mostRows = 8192

// part is a piece of the examination that can be selected by name.
type part struct {
	name string
	run  func()
	// patience, unless 0, is how long the part may take before it counts as hung.
	patience time.Duration
}

type examination struct {
	ctx     context.Context
	dev     device.Device
	options Options
	report  *Report
}

// examine runs the selected parts, and tells `starting` of each, with the report so far.
func examine(ctx context.Context, dev device.Device, options Options, starting func(part, *Report)) (*Report, error) {
	for _, rows := range options.Rows {
		if rows < 1 || rows > mostRows {
			return nil, fmt.Errorf("--rows has %d: a step has 1 to %d rows", rows, mostRows)
		}
	}
	info := dev.Info()
	emulator, ok := dev.(interface{ Emulated() bool })
	emulated := ok && emulator.Emulated()
	if emulated {
		options.Small, options.NoTiming = true, true
	}
	e := &examination{ctx: ctx, dev: dev, options: options, report: &Report{
		Version: reportVersion, Build: options.Build, Small: options.Small, Checks: []CheckResult{}, Timings: []Timing{},
		Device: Device{Kind: info.Kind, Name: info.Name, Detail: info.Detail, Emulated: emulated},
	}}
	parts := e.selected(e.parts(e.shapes()))
	if len(parts) == 0 {
		return nil, errors.New("--only and --skip leave nothing to run; names look like attend/layers, products/q4/qkv, timing/sample/top-k and, on Hopper in a build with CUTLASS, wgmma/s0/one-stage")
	}
	fmt.Fprintf(options.Progress, "Examining %s\n", e.report.Device)
	for _, p := range parts {
		if ctx.Err() == nil {
			starting(p, e.report.clone())
			p.run()
		}
	}
	e.report.Complete = ctx.Err() == nil
	e.report.Passed = e.report.Complete && len(e.report.failures()) == 0
	return e.report, nil
}

func (e *examination) selected(parts []part) []part {
	only, skip := e.options.Only, e.options.Skip
	return slices.DeleteFunc(parts, func(p part) bool {
		return only != nil && !only.MatchString(p.name) || skip != nil && skip.MatchString(p.name)
	})
}

func (e *examination) parts(shapes shapes) []part {
	var parts []part
	for _, check := range slices.Concat(conformance.Standard(), shapes.checks) {
		parts = append(parts, part{name: check.Name, run: func() { e.record(CheckResult{Name: check.Name}, check.Run(e.dev)) }})
	}
	addLayers := func(group string, layers []conformance.Layer, patience time.Duration) {
		for _, layer := range layers {
			name := layerName(group, layer)
			parts = append(parts, part{name: name, run: func() { e.examineLayer(name, layer, shapes.rows) }, patience: patience})
		}
	}
	if e.usesWGMMA() {
		addLayers("products", shapes.layers, wgmmaPatience)
		addLayers("wgmma", wgmmaEdges, wgmmaPatience)
	} else {
		addLayers("products", shapes.layers, 0)
	}
	if !e.options.NoTiming {
		for _, workload := range shapes.workloads {
			parts = append(parts, part{name: "timing/" + workload.Name, run: func() { e.timeWorkload(workload) }})
		}
	}
	return parts
}

func (e *examination) record(result CheckResult, err error) {
	if err != nil {
		result.Error = err.Error()
	}
	result.Passed = err == nil
	e.report.Checks = append(e.report.Checks, result)
	fmt.Fprintln(e.options.Progress, result)
}

func (e *examination) timeWorkload(workload conformance.Workload) {
	elapsed, err := workload.Time(e.dev)
	if err != nil {
		e.record(CheckResult{Name: "timing/" + workload.Name}, err)
	} else if elapsed > 0 { // Noise can swallow the difference that a tiny operation makes.
		e.addTiming(Timing{Name: workload.Name, Rows: workload.Rows, Seconds: elapsed.Seconds()}, workload.Bytes, workload.Operations)
	}
}

// addTiming works out a timing's rates, and its shares of the limits.
func (e *examination) addTiming(timing Timing, bytes, operations float64) {
	if len(e.report.Timings) == 0 {
		var err error
		if e.report.CopyBytesPerSecond, err = copyBandwidth(e.dev); err != nil {
			e.record(CheckResult{Name: "timing/copy"}, err)
		}
	}
	timing.BytesPerSecond, timing.OperationsPerSecond = bytes/timing.Seconds, operations/timing.Seconds
	if e.report.CopyBytesPerSecond > 0 {
		timing.ShareOfCopy = timing.BytesPerSecond / e.report.CopyBytesPerSecond
	}
	timing.ShareOfLibrary = timing.LibrarySeconds / timing.Seconds
	e.report.Timings = append(e.report.Timings, timing)
}
