//go:build cuda || emulated

package cuda

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/tuner"
	"bora/quant"
)

// runnerProducts is a runner's state for its linear layers.
type runnerProducts struct {
	catalog   *tuner.Catalog
	shapes    []*productShape
	workspace productWorkspace
}

// productShape is a set of layers that differ only in their values, and so share
// their choice of variants.
type productShape struct {
	tuner.Table
	layers        []*linear
	input, output device.DType
	maxRows       int
	// applied counts the forward pass's products, by extent.
	applied [2]int
}

// canTune is false on the emulator, whose times mean nothing and cost much. Tests set it.
var canTune = !emulated

// prepareProducts chooses the variants for a forward pass and sets aside their workspace.
func (r *runner) prepareProducts(calls []applyCall) error {
	for _, call := range calls {
		if err := r.addToShape(call); err != nil {
			return err
		}
	}
	if err := r.copyAsInt8(); err != nil {
		return err
	}
	r.products.catalog = r.gpu.catalog()
	for _, shape := range r.products.shapes {
		shape.GraphRows = r.graphRows(shape.applied[device.PerToken] > 0)
		shape.Buckets = r.products.catalog.DefaultBuckets(shape.Shape, shape.maxRows)
	}
	if o := r.gpu.options; canTune && !o.NoTuning && !o.NoTiming && !r.plan.Brief && !r.plan.Untuned {
		if err := r.tuneProducts(); err != nil {
			return err
		}
	}
	return r.reserveProductWorkspace()
}

func (r *runner) addToShape(call applyCall) error {
	l, ok := call.layer.(*linear)
	if !ok || l.runner != r {
		return errors.New("a linear layer is applied by a runner that did not load it")
	}
	if call.src.width != int(l.layer.cols) || call.dst.width != l.width() {
		return fmt.Errorf("a linear layer from %d to %d columns needs tensors of those widths, not of %d and %d",
			l.layer.cols, l.width(), call.src.width, call.dst.width)
	}
	if l.shape == nil {
		name := fmt.Sprintf("%s %dx%d activation=%d accumulate=%d types=%d,%d",
			l.profile, l.layer.channels, l.layer.cols, l.layer.activation, l.layer.accumulate, call.src.dtype, call.dst.dtype)
		index := slices.IndexFunc(r.products.shapes, func(s *productShape) bool { return s.Name == name })
		if index < 0 {
			index = len(r.products.shapes)
			shape := tuner.Shape{Name: name, Profile: l.profile, Channels: int(l.layer.padded_channels), Cols: int(l.layer.padded_cols)}
			r.products.shapes = append(r.products.shapes, &productShape{Table: tuner.Table{Shape: shape}, input: call.src.dtype, output: call.dst.dtype})
		}
		l.shape = r.products.shapes[index]
		l.shape.layers = append(l.shape.layers, l)
	}
	l.shape.maxRows = max(l.shape.maxRows, r.maxRows(call.src.extent), 1)
	l.shape.applied[call.src.extent]++
	return nil
}

// copyAsInt8 keeps a second form of the q4 layers that see many rows, if all of them fit.
func (r *runner) copyAsInt8() error {
	var layers []*linear
	var bytes int64
	for _, shape := range r.products.shapes {
		if shape.Profile == quant.Q4 && shape.maxRows > tuner.CopyRows {
			layers = append(layers, shape.layers...)
			bytes += int64(len(shape.layers)) * shape.layers[0].paddedWeights()
		}
	}
	if bytes == 0 || r.plan.Brief || r.gpu.options.NoInt8Copy {
		return nil
	}
	free, err := r.gpu.FreeBytes()
	if err != nil {
		return err
	}
	room := tuner.Room{
		Total: int64(r.gpu.card.total_bytes), Free: free, Generates: r.shape.Vocabulary > 0,
		Pool: int64(device.PagesFor(max(r.plan.MaxContext, r.gpu.options.KVTokens))) * r.plan.Attention.PageBytes(),
	}
	if bytes > room.Spare() {
		slog.Info("no room to keep q4 weights also as int8, which would speed up steps of many rows", "needed_mb", bytes/1e6, "spare_mb", room.Spare()/1e6)
		return nil
	}
	memory, err := r.allocateWeights(bytes)
	if err != nil {
		return err
	}
	slog.Info("q4 weights are also kept as int8, for steps of many rows; --no-int8-copy leaves that memory to the KV pool", "mb", bytes/1e6)
	offset := int64(0)
	for _, l := range layers {
		l.int8Copy, l.shape.HasCopy = unsafe.Add(memory, offset), true
		l.bytes, offset = l.bytes+l.paddedWeights(), offset+l.paddedWeights()
		if err := l.expand(l.int8Copy); err != nil {
			return err
		}
	}
	return nil
}

// tuneProducts tunes every shape, with the choices of earlier starts.
func (r *runner) tuneProducts() error {
	r.gpu.announceTuning()
	store, library := r.gpu.store(), r.gpu.products.libraryVersion()
	saved := store.Choices(library)
	choices := maps.Clone(saved)
	for _, shape := range r.products.shapes {
		err := shape.withBench(shape.maxRows, func(bench *productBench) error {
			return r.products.catalog.Tune(&shape.Table, bench, choices)
		})
		if errors.Is(err, device.ErrOutOfMemory) {
			slog.Warn("no room to tune a matrix product, which may be slow", "shape", shape.Name)
		} else if err != nil {
			return fmt.Errorf("tuning %s (--no-tuning starts without this): %w", shape.Name, err)
		}
	}
	if !maps.Equal(choices, saved) {
		if err := store.SaveChoices(library, choices); err != nil {
			slog.Warn("the matrix products will be tuned again at the next start", "error", err)
		}
	}
	return nil
}

func (r *runner) reserveProductWorkspace() error {
	var size tuner.Workspace
	for _, shape := range r.products.shapes {
		for i := range shape.Buckets {
			size.Cover(shape.Shape, shape.Buckets[i].Current())
		}
	}
	return r.products.workspace.grow(r.gpu, size, r.allocateWorkspace)
}

var _ device.Timed = (*runner)(nil)

// ProductTime adds up the tuner's times at the end of the bucket that holds so many rows.
func (r *runner) ProductTime(rows int) (total time.Duration) {
	for _, shape := range r.products.shapes {
		took, count := shape.Bucket(rows).Time, shape.applied[device.PerToken]
		if took == 0 && count > 0 {
			return 0
		}
		total += time.Duration(count) * took
	}
	return total
}

// productRows returns the end of the bucket that holds so many rows, at most the plan's.
func (r *runner) productRows(rows int) int { return tuner.BucketEnd(rows, r.plan.MaxRows) }
