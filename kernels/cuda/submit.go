//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// flight is the host's side of one submitted step. The device needs only one
// copy of a step and of its results, because the stream orders their transfers.
type flight struct {
	// pinned holds the packed step, and then its results or its scores.
	pinned
	packed  []byte
	results []step.Result
	scores  []float32
	// topCounts has an element for each output that Wait answers.
	topCounts []int
	tables    tableStaging
}

func (f *flight) open(shape *step.Shape) error {
	packedBytes, outputs := shape.Layout().Bytes, shape.Plan.MaxOutputs
	if err := f.pinned.open(packedBytes + max(outputs, 1)*max(C.sizeof_bora_result, 4*shape.Scores)); err != nil {
		return err
	}
	answers := addressOf(f.bytes[packedBytes:])
	f.packed = f.bytes[:packedBytes]
	f.results, f.scores = unsafe.Slice((*step.Result)(answers), outputs), unsafe.Slice((*float32)(answers), outputs*shape.Scores)
	f.topCounts = make([]int, 0, outputs)
	if shape.Vocabulary == 0 {
		return nil
	}
	return f.tables.grow()
}

func (f *flight) close() {
	f.pinned.close()
	f.tables.close()
}

func (r *runner) Submit(batch *device.Batch) error {
	switch {
	case r.packer == nil:
		return errors.New("a step is submitted before AllocatePages")
	case r.submitted-r.waited == device.MaxInFlight:
		return fmt.Errorf("%d steps are in flight already", device.MaxInFlight)
	}
	if err := r.validator.Accept(batch); err != nil {
		return err
	}
	f := &r.flights[r.submitted%device.MaxInFlight]
	packed := r.packer.Pack(f.packed, batch)
	f.topCounts = f.topCounts[:0]
	if r.shape.Vocabulary+r.shape.Scores > 0 {
		for i := range batch.Outputs {
			f.topCounts = append(f.topCounts, min(int(batch.Outputs[i].TopLogprobs), r.shape.Vocabulary))
		}
	}
	if err := r.enqueue(f, batch, packed); err != nil {
		r.packer.ForgetTables()
		return err
	}
	if batch.Held {
		return nil
	}
	return r.endStep()
}

func (r *runner) enqueue(f *flight, batch *device.Batch, packed step.Packed) error {
	stream := r.gpu.stream
	if err := r.gpu.enter(); err != nil {
		return err
	}
	if err := check("uploading a step", C.bora_upload(unsafe.Pointer(r.view.header), addressOf(f.packed), C.int64_t(packed.Bytes), stream)); err != nil {
		return err
	}
	f.tables.rewind()
	if err := r.uploadTables(packed.Rounds[0].Tables); err != nil {
		return err
	}
	if err := check("beginning a step", C.bora_begin_step(r.view, C.int(packed.Copies), C.int(packed.Rows), stream)); err != nil {
		return err
	}
	adapted, err := r.uploadAdapterTiles(batch)
	if err != nil {
		return err
	}
	return r.enqueueForward(packed, adapted, batch.Held)
}

// endStep queues the download of a step's results. Only then does the step count as submitted.
func (r *runner) endStep() error {
	f, stream := &r.flights[r.submitted%device.MaxInFlight], r.gpu.stream
	answers, source := asBytes(f.results[:len(f.topCounts)]), unsafe.Pointer(r.view.results)
	if r.reported != nil {
		answers, source = asBytes(f.scores[:len(f.topCounts)*r.shape.Scores]), r.reported.memory
	}
	if len(answers) > 0 {
		status := C.bora_download(addressOf(answers), source, C.int64_t(len(answers)), stream)
		if err := check("downloading a step's results", status); err != nil {
			return err
		}
	}
	r.submitted++
	return f.release(stream)
}

func (r *runner) Wait() ([]device.Sample, error) {
	if r.waited == r.submitted {
		return nil, errors.New("no step is in flight")
	}
	f := &r.flights[r.waited%device.MaxInFlight]
	r.waited++
	if err := f.await(); err != nil {
		return nil, err
	}
	r.samples = r.samples[:0]
	for i, count := range f.topCounts {
		sample := device.Sample{TokenLogprob: f.results[i].Chosen, Top: f.results[i].Top[:count:count]}
		if width := r.shape.Scores; width > 0 {
			sample = device.Sample{Scores: f.scores[i*width:][:width:width]}
		}
		r.samples = append(r.samples, sample)
	}
	return r.samples, nil
}
